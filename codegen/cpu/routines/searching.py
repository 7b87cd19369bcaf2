"""The routine of `searchsorted`.

The least and the greatest of a block of queries bound the part of the table that they need, which
is short if they are in order. Vectors count through a short part. In a longer one, all the block's
binary searches take each step together, so that no load waits for another.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir import dtypes
from ....ir.dtypes import DType
from ....ir.expr import Size, product
from ... import abi
from ...kernel_ir.plan import Execution
from ...llvm import I64, VOID, Function, Module, Type, Value, pointer
from ...scalar.ordering import Encoding, bisect
from ..levels import Level
from ..tasks import Numbers, describe_threads, tasks_for_keys
from .calls import CpuCall, Runner
from .strips import Extremes, choose, lanes_of, strips

#: The most queries in a block, and the fewest that gain from being one.
_BLOCK, _FEW_QUERIES = 512, 4
#: The registers of queries that are counted at once, and the longest part that they go through.
_UNROLL, _SHORT_PART = 4, 24


class Search(CpuCall):
    def run(self, host: Runner) -> None:
        table, queries = self.inputs
        sizes = (*table.shape, product(queries.shape))
        words = [*map(host.pointer, self.buffers()), *map(host.numbers.size, sizes)]
        task = partial(_task, dtype=queries.dtype, right=bool(self.options["right"]))
        host.run_best(task, words, tasks_for_keys(words[-1], host.numbers))

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        tasks = tasks_for_keys(size(product(self.inputs[1].shape)), Numbers(size))
        vectors = f"vector width {self.level.vector_bits // I64.bits}"
        return Execution(vectors, describe_threads(threads, tasks, tasks))


def _task(module: Module, _: str, level: Level, dtype: DType, right: bool) -> Function:
    """Its data is the context, the buffers, and the sizes of the table and of the queries."""
    name = f"search.{dtypes.name(dtype)}.{'right' if right else 'left'}.{level.name}"
    if name in module.functions:
        return module.functions[name]
    b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=level.name)
    *buffers, size, count = (b.arguments[0].pointing_to(I64)[n] for n in range(1, 6))
    word, encoding = Type("uint", 8 * dtype.itemsize), Encoding.of(dtype)
    elements, queries, places = (
        x.to(pointer(t)) for x, t in zip(buffers, [word, word, I64], strict=True)
    )
    table, countdown = _Table(elements, size, encoding, right), abi.Countdown(b)
    with b.if_(count < _FEW_QUERIES):
        with b.loop(count) as i:
            places[i] = table.place(encoding.key(queries[i]))
        b.return_()
    (begin, end), keys = abi.share(count, *b.arguments[1:]), b.array(word, _BLOCK)
    with b.loop(end, start=begin, step=_BLOCK) as start:
        length, width = b.min(end - start, _BLOCK), lanes_of(b, word)
        extremes = Extremes(encoding.key(queries[start]), width)
        for strip in strips(0, length, width):
            strip.store(keys, key := encoding.key(strip.load(queries + start)))
            extremes.add(strip, key)
        least, greatest = extremes.result()
        first, last = table.place(least), table.place(greatest)
        with b.if_(last - first <= _SHORT_PART):
            table.count(first, last, keys, places + start, length)
        with b.else_():
            table.halve(first, last, queries + start, places + start, length)
            # If any query is NaN, that is the greatest.
            for strip in strips(0, length, lanes_of(b, I64)) if dtype.kind == "f" else ():
                found = strip.load(places + start)
                strip.store(places + start, b.select(strip.load(keys).eq(greatest), last, found))
        countdown.spend(length)
    return b


class _Table:
    def __init__(self, elements: Value, size: Value, encoding: Encoding, right: bool) -> None:
        self.elements, self.size, self.encoding, self.right = elements, size, encoding, right

    def key(self, at: Value) -> Value:
        return self.encoding.key(self.elements[at])

    def comparable(self, word: Value) -> Value:
        """A float that the CPU can compare is sooner taken as it is than made a key."""
        is_native = self.encoding.infinity and word.type.bits >= 32
        return word.bitcast(Type("float", word.type.bits)) if is_native else self.encoding.key(word)

    def precedes(self, own: Value, key: Value) -> Value:
        return own <= key if self.right else own < key

    def place(self, key: Value) -> Value:
        size = self.size
        return bisect(size.b, size.like(0), size, lambda at: self.precedes(self.key(at), key))

    def count(self, first: Value, last: Value, keys: Value, places: Value, length: Value) -> None:
        b, word, width = first.b, keys.pointee, _UNROLL * lanes_of(first.b, I64)
        part = b.array(word, _SHORT_PART)
        with b.loop(last - first) as n:
            part[n] = self.key(first + n)
        for strip in strips(0, length, width):
            key, before = strip.load(keys), b.variable(0, word.vector(width))
            with b.loop(last - first) as n:
                before.value += self.precedes(part[n], key).to(word)
            strip.store(places, first + before.value.to(I64))

    def halve(
        self, first: Value, last: Value, queries: Value, places: Value, length: Value
    ) -> None:
        """Each query has `choices` of place left, from the one that it holds. A NaN stays first."""
        b, width, choices = first.b, lanes_of(first.b, I64), first.b.variable(last - first + 1)
        for strip in strips(0, length, width):
            strip.store(places, first.splat(width))
        with b.while_(lambda: choices.value > 1):
            half = choices.value >> 1
            with b.loop(length) as i:
                beyond = (place := places[i]) + half
                own, query = map(self.comparable, (self.elements[beyond - 1], queries[i]))
                places[i] = choose(self.precedes(own, query), beyond, place)
            choices.value -= half
