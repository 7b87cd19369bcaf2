"""Stable sorts of rows of keys.

Short rows are ranked by vector comparisons, and others go through a radix sort. Threads share the
rows, or each pass over a row if those are few and long.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from ....ir import dtypes
from ....ir.dtypes import DType
from ....ir.expr import Size, product
from ... import abi
from ...kernel_ir.nodes import dense_buffer
from ...kernel_ir.plan import Execution
from ...llvm import I64, VOID, Function, Module, Type, Value, pointer
from ...scalar.ordering import Encoding
from ..levels import Level
from ..tasks import Number, Numbers, describe_threads, tasks_for_keys
from .calls import CpuCall, Runner

_MANY_ROWS, _LONG_ROW = 8, 1 << 16
_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
#: For each lane of a vector and byte of a key, the elements that are sooner ranked than sorted.
_RANKED = 5
#: The most tasks that share a pass over one row. The host has a table of digits for each.
_PARTS, _PART_LENGTH = 32, _LONG_ROW // 4
_TABLES = dense_buffer("tables", "temporary", dtypes.I64, (_PARTS, _DIGITS))


class Sort(CpuCall):
    def run(self, host: Runner) -> None:
        b, n, dtype = host.b, host.numbers, self.inputs[0].dtype
        rows, size = self._sizes(n)
        buffers = list(map(host.pointer, self.buffers()))
        with b.if_(_shares_rows(rows, size)):
            host.run_best(
                lambda module, _, level: _rows_task(module, dtype, level),
                [*buffers, rows, size],
                n.min(tasks_for_keys(rows * size, n), rows),
            )
        with b.else_():
            tables = host.allocate(_TABLES)
            _sort_long_rows(host, buffers, tables, rows, size, dtype)
            host.release(_TABLES)

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        rows, length = self._sizes(n := Numbers(size))
        if _shares_rows(rows, length):
            tasks, parts = min(tasks_for_keys(rows * length, n), max(rows, 2)), rows
        else:
            tasks = parts = _parts(length, n)
        lanes, ranked = _ranking(self.inputs[0].dtype, self.level)
        vectors = f"vector width {lanes if length <= ranked else 1}"
        return Execution(vectors, describe_threads(threads, tasks, parts))

    def _sizes(self, n: Numbers) -> tuple[Number, Number]:
        """The number of rows, and their length."""
        *outer, length = self.inputs[0].shape
        return n.size(product(outer)), n.size(length)


def _shares_rows(rows: Number, length: Number) -> Number:
    return (rows >= _MANY_ROWS) | (length < _LONG_ROW)


def _parts(length: Number, n: Numbers) -> Number:
    return n.min(length // _PART_LENGTH, _PARTS)


class _Row(NamedTuple):
    keys: Value
    order: Value

    def at(self, start: Value) -> _Row:
        return _Row(self.keys + start, self.order + start)


def _rows(words: Sequence[Value], dtype: DType) -> tuple[_Row, _Row]:
    """The buffers of the call."""
    types = Type("uint", 8 * dtype.itemsize), I64
    keys, order, *spares = (x.to(pointer(t)) for x, t in zip(words, types * 2, strict=True))
    return _Row(keys, order), _Row(*spares)


def _words(b: Function, count: int) -> list[Value]:
    return [b.arguments[0].pointing_to(I64)[1 + n] for n in range(count)]


def _ranking(dtype: DType, level: Level) -> tuple[int, int]:
    """The lanes that rank a short row, and the longest such row."""
    lanes = min(level.vector_bits // (8 * max(dtype.itemsize, 4)), 16)
    return lanes, _RANKED * lanes * dtype.itemsize


def _rows_task(module: Module, dtype: DType, level: Level) -> Function:
    """A task whose data is the context, the buffers of the call, its rows, and their length."""
    if (name := f"sort_rows.{dtypes.name(dtype)}.{level.name}") in module.functions:
        return module.functions[name]
    b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=level.name)
    *buffers, rows, size = _words(b, 6)
    (everything, spare), countdown = _rows(buffers, dtype), abi.Countdown(b)
    begin, end = abi.share(rows, *b.arguments[1:])
    lanes, longest = _ranking(dtype, level)
    with b.loop(end, start=begin) as n:
        row = everything.at(n * size)
        varying = _encode(countdown, row, b.const(I64, 0), size, dtype)
        with b.if_(size <= longest):
            _rank(row, size, lanes, longest)
        with b.else_():
            starts = b.array(I64, _DIGITS)
            with _passes(row, spare.at(begin * size), size, varying) as (source, target, shift):
                _count(countdown, source, size.like(0), size, shift, starts)
                _to_starts(starts, size.like(1))
                _distribute(countdown, source, target, size.like(0), size, shift, starts)
    return b


def _sort_long_rows(
    host: Runner,
    buffers: list[Value],
    tables: Value,
    rows: Value,
    size: Value,
    dtype: DType,
) -> None:
    """This is host code. Threads share each pass."""
    b, (everything, spare) = size.b, _rows(buffers, dtype)
    parts, tables = _parts(size, host.numbers), tables.pointing_to(I64)
    encode, count, distribute = (b.address(_part_task(b.module, dtype, n)) for n in range(3))
    with b.loop(rows) as n:
        row, varying = everything.at(n * size), b.variable(0)
        host.run_tasks(encode, [*row, *spare, size, size.like(0), tables], parts)
        with b.loop(parts) as part:
            differs = row.keys[abi.share(size, part, parts)[0]] ^ row.keys[0]
            varying.value |= tables[part * _DIGITS] | differs.to(I64)
        with _passes(row, spare, size, varying.value.to(row.keys.pointee)) as (
            source,
            target,
            shift,
        ):
            words = [*source, *target, size, shift, tables]
            host.run_tasks(count, words, parts)
            _to_starts(tables, parts)
            host.run_tasks(distribute, words, parts)


def _part_task(module: Module, dtype: DType, phase: int) -> Function:
    """Encodes, counts or distributes one part of a row."""
    if (name := f"sort_part.{dtypes.name(dtype)}.{phase}") in module.functions:
        return module.functions[name]
    b = module.function(name, VOID, abi.TASK_PARAMETERS)
    *buffers, size, shift, tables = _words(b, 7)
    (source, target), countdown = _rows(buffers, dtype), abi.Countdown(b)
    part, table = (
        abi.share(size, *b.arguments[1:]),
        tables.to(pointer(I64)) + b.arguments[1] * _DIGITS,
    )
    if phase == 0:
        table[0] = _encode(countdown, source, *part, dtype).to(I64)
    elif phase == 1:
        _count(countdown, source, *part, shift, table)
    else:
        _distribute(countdown, source, target, *part, shift, table)
    return b


def _encode(countdown: abi.Countdown, row: _Row, begin: Value, end: Value, dtype: DType) -> Value:
    """Turn elements into keys and number them. Returns the bits in which the keys differ."""
    b, encoding = end.b, Encoding.of(dtype)
    first = encoding.key(row.keys[begin])
    varying, done = b.variable(first.like(0)), b.variable(begin)
    for width in (8, 1):
        start, bits = done.value, b.variable(first.like(0).splat(width))
        with countdown.loop((end - start) // width) as step:
            i = start + step * width
            (row.keys + i).store(keys := encoding.key((row.keys + i).load(width)))
            (row.order + i).store(i + b.vector(I64, range(width)))
            bits.value |= keys ^ first
            done.value = i + width
        for lane in range(width):
            varying.value |= bits.value.lane(lane)
    return varying.value


def _rank(row: _Row, size: Value, lanes: int, longest: int) -> None:
    """An element's place is the number of smaller keys, and of equal ones before it."""
    b, word = size.b, Type("int", max(row.keys.pointee.bits, 32))
    keys = b.array(word, longest + lanes)
    with b.loop(size) as i:
        keys[i] = row.keys[i].to(word) ^ (1 << word.bits - 1)  # x86 compares only signed lanes.
    (keys + size).store(b.const(word.vector(lanes), 0))
    with b.loop(size, step=lanes) as start:
        ours, ranks = (keys + start).load(lanes), b.variable(0, word.vector(lanes))
        end = b.min(start + lanes, size)
        with b.loop(start) as j:
            ranks.value -= (keys[j] > ours).to(word)
        ranks.value += start.to(word)
        with b.loop(end, start=start) as j:
            is_before = (j - start).to(word) < b.vector(word, range(lanes))
            ranks.value += ((keys[j] < ours) | (is_before & keys[j].eq(ours))).to(word)
        with b.loop(size, start=end) as j:
            ranks.value += (keys[j] < ours).to(word)
        places = b.array(word, lanes)
        places.store(ranks.value)
        with b.loop(end, start=start) as j:
            row.order[places[j - start]] = j


@contextmanager
def _passes(
    row: _Row, spare: _Row, size: Value, varying: Value
) -> Iterator[tuple[_Row, _Row, Value]]:
    """A loop from the lowest digit up, which skips any that has none of the `varying` bits."""
    b = size.b
    source, target = (list(map(b.variable, pair)) for pair in (row, spare))
    with b.loop(varying.type.bits, step=_DIGIT_BITS) as shift, b.if_(_digit(varying, shift).ne(0)):
        yield _Row(*(x.value for x in source)), _Row(*(x.value for x in target)), shift
        for old, new in zip(source, target, strict=True):
            old.value, new.value = new.value, old.value
    with b.if_(source[1].value.ne(row.order)):
        b.libc("memcpy", row.order, source[1].value, size * I64.size)


def _digit(key: Value, shift: Value) -> Value:
    return (key >> shift.to(key.type)).to(I64) & (_DIGITS - 1)


def _count(
    countdown: abi.Countdown, row: _Row, begin: Value, end: Value, shift: Value, table: Value
) -> None:
    end.b.libc("memset", table, 0, _DIGITS * I64.size)
    with countdown.loop(end, start=begin) as i:
        table[_digit(row.keys[i], shift)] += 1


def _to_starts(tables: Value, parts: Value) -> None:
    """Turn each part's count of each digit into the place where those elements start."""
    b, total = parts.b, parts.b.variable(0)
    with b.loop(_DIGITS) as digit, b.loop(parts) as part:
        entry = tables + (part * _DIGITS + digit)
        count = entry.load()
        entry.store(total.value)
        total.value += count


def _distribute(
    countdown: abi.Countdown,
    source: _Row,
    target: _Row,
    begin: Value,
    end: Value,
    shift: Value,
    starts: Value,
) -> None:
    with countdown.loop(end, start=begin) as i:
        start = starts + _digit(key := source.keys[i], shift)
        start.store((place := start.load()) + 1)
        target.keys[place], target.order[place] = key, source.order[i]
