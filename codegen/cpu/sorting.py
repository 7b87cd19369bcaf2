"""The tasks of sorting and searching. They are scalar code, so one copy serves every level."""

from __future__ import annotations

from collections.abc import Callable

from ...ir import dtypes
from ...ir.dtypes import DType
from .. import abi
from ..llvm import I64, VOID, Function, Module, Type, Value, pointer
from ..ordering import Encoding, place_of

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
#: For each byte of a key, the elements of a row that insertion sorts sooner than a radix pass.
_INSERTED = 12

Body = Callable[[Function, list[Value], Type, Encoding], None]


def task(module: Module, body: Body, dtype: DType) -> Function:
    """`sort_rows` or `search` for a dtype, as a task whose data is the context and six words."""
    name = f"{body.__name__}.{dtypes.name(dtype)}"
    if name not in module.functions:
        b = module.function(name, VOID, abi.TASK_PARAMETERS)
        words = [b.arguments[0].pointing_to(I64)[n] for n in range(1, 7)]
        body(b, words, Type("uint", 8 * dtype.itemsize), Encoding.of(dtype))
    return module.functions[name]


def sort_rows(b: Function, data: list[Value], word: Type, encoding: Encoding) -> None:
    """`data` is the buffers of a `Sort`, the number of rows, and their length."""
    all_keys, all_orders, spare_keys, spare_order = (
        x.to(pointer(type)) for x, type in zip(data, [word, I64] * 2, strict=False)
    )
    rows, size = data[4:]
    begin, end = abi.share(rows, *b.arguments[1:])
    countdown = abi.Countdown(b)
    with b.loop(end, start=begin) as row:
        keys, order = all_keys + row * size, all_orders + row * size
        first, varying = encoding.key(keys[0]), b.variable(0, word)
        with countdown.loop(size) as i:
            keys[i] = key = encoding.key(keys[i])
            order[i] = i
            varying.value |= key ^ first
        with b.if_(size <= _INSERTED * word.size):
            _insertion_sort(b, keys, order, size)
        with b.else_():
            spares = spare_keys + begin * size, spare_order + begin * size
            _radix_sort(countdown, (keys, order), spares, size, varying.value)


def _insertion_sort(b: Function, keys: Value, order: Value, size: Value) -> None:
    with b.loop(size, start=1) as i:
        key, hole = keys[i], b.variable(i)
        with b.while_(lambda: (hole.value > 0) & (keys[b.max(hole.value - 1, 0)] > key)):
            keys[hole.value], order[hole.value] = keys[hole.value - 1], order[hole.value - 1]
            hole.value -= 1
        keys[hole.value], order[hole.value] = key, i


def _radix_sort(
    countdown: abi.Countdown,
    row: tuple[Value, Value],
    spare: tuple[Value, Value],
    size: Value,
    varying: Value,
) -> None:
    """From the lowest digit up, skipping any that has none of the `varying` bits."""
    b = size.b
    source, target = (list(map(b.variable, pair)) for pair in (row, spare))
    starts = b.array(I64, _DIGITS)
    with b.loop(varying.type.bits, step=_DIGIT_BITS) as shift:

        def digit(key: Value) -> Value:
            return (key >> shift.to(key.type)).to(I64) & (_DIGITS - 1)

        with b.if_(digit(varying).ne(0)):
            keys, order, new_keys, new_order = (x.value for x in (*source, *target))
            with b.loop(_DIGITS) as d:
                starts[d] = 0
            with countdown.loop(size) as i:
                starts[digit(keys[i])] += 1
            total = b.variable(0)
            with b.loop(_DIGITS) as d:
                starts[d], total.value = total.value, total.value + starts[d]
            with countdown.loop(size) as i:
                start = starts + digit(key := keys[i])
                start.store((place := start.load()) + 1)
                new_keys[place], new_order[place] = key, order[i]
            for old, new in zip(source, target, strict=True):
                old.value, new.value = new.value, old.value
    with b.if_(source[1].value.ne(row[1])):
        b.libc("memcpy", row[1], source[1].value, size * I64.size)


def search(b: Function, data: list[Value], word: Type, encoding: Encoding) -> None:
    """`data` is the fields of a `Search`, the size of its table, and the number of queries."""
    table, queries, places = (
        x.to(pointer(type)) for x, type in zip(data, [word, word, I64], strict=False)
    )
    right, size, count = data[3:]
    begin, end = abi.share(count, *b.arguments[1:])
    with abi.Countdown(b).loop(end, start=begin) as i:
        places[i] = place_of(queries[i], table.__getitem__, size, encoding, right)
