"""A product whose left operand comes of another product, and of reductions along its rows.

A block has a band of queries, and goes through the keys a tile at a time. It computes the scores
again for each pass that needs them: for a softmax, its maximum, its sum, and then the weights. So
no score reaches memory, and every value is rounded just as it is when they are stored.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir import dtypes
from ...ir.dtypes import F32, U8
from ...ir.expr import Size, Symbol
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import typical
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Reduce, limit
from .device_tiles import BAND
from .emitter import Emitter
from .geometry import ACCESS_BYTES, BLOCK
from .operands import Factors
from .products import VECTOR, Tiling, dots_of, epilogue, pipeline, take, tile_of
from .reductions import Running
from .source import in_memory
from .staging import Side, Staged, carved, depth_of
from .tiles import block_at_tile, shared, tile_count

_SCORES = Tiling(BAND, 64, stages=2)
#: The threads that share a row of the scores.
_GROUP = BLOCK // BAND
#: A wider result would need several blocks, each of which computes all the scores.
MOST_COLUMNS = 128


def _tiling(column: Symbol) -> Tiling:
    return _SCORES._replace(columns=64 if typical(limit(column)) <= 64 else MOST_COLUMNS)


def block_count(kernel: Kernel, row: Symbol, column: Symbol) -> Size:
    return tile_count(kernel, {row: BAND, column: _tiling(column).columns})


def attention(e: Emitter, row: Symbol, column: Symbol, score: Reduce) -> Size:
    w, (dot,), tiling = e.w, dots_of(e.kernel), _tiling(column)
    (key,), factors = dot.axes, Factors.of(dot, row)
    dtype, depth = factors.rows.dtype, depth_of(factors.rows.dtype)
    pitch = _SCORES.columns + ACCESS_BYTES // dtype.itemsize
    ring, weights = shared(e, U8, tiling.shared_bytes([dot])), shared(e, dtype, BAND * pitch)
    with block_at_tile(e, {row: BAND, column: tiling.columns}) as (top, left):
        sides = Side(row, top, BAND), Side(column, left, tiling.columns)
        scores = _Scores(e, score, sides[0], key, ring)
        with e.at(row, e.inside(row, w.let("row", f"{top} + {scores.row}"))):
            while reductions := _ready(e):
                scores.reduce(reductions)
            later = k.reductions(k.outside_reductions(e.kernel.roots))
            of_rows = {x: scores.share(x) for x in later if not x.dot}
            sums = tiling.zeros(e, F32)
            values = Staged(e, factors.columns, sides[1], dot.axes, must_be_deep=False)
            with scores.each_tile() as first:
                with scores.each_vector(first) as (j, keys_left):
                    (x,) = e.evaluate([factors.rows])
                    place = f"{scores.row} * {pitch} + {j}"
                    w.line(f"put({weights}, {place}, {x}, {keys_left}, {VECTOR})")

                def stage(step: str, slot: str) -> None:
                    values.stage(carved(e, ring, slot, dtype), f"{first} + {step} * {depth}")

                def multiply(step: str, slot: str) -> None:
                    own = f"advance({weights}, {step} * {depth}), 1, {pitch}"
                    theirs = values.arguments(carved(e, ring, slot, dtype))
                    w.line(f"{sums} = multiply_tiles({sums}, 1, {own}, {theirs})")

                pipeline(e, str(_SCORES.columns // depth), tiling, stage, multiply)
        epilogue(e, {dot: sums}, sides, tiling, ring, of_rows)
    return block_count(e.kernel, row, column)


def _ready(e: Emitter) -> list[Reduce]:
    """The reductions along a row that are still to do, and that need no other such."""
    left = [x for x in k.reductions(k.walk(e.kernel.roots)) if not x.dot and x not in e.values]
    return [x for x in left if set(k.walk([x.body])).isdisjoint(left)]


class _Scores:
    """A tile of them in shared memory, in which each thread has some vectors of one row."""

    def __init__(self, e: Emitter, score: Reduce, queries: Side, key: Symbol, ring: str) -> None:
        self._e, self._score, self._queries, self._key, self._ring = e, score, queries, key, ring
        self._band = shared(e, F32, BAND * _SCORES.pitch)
        self.row = e.w.let("row", f"quotient(thread(), {_GROUP})")

    @contextmanager
    def each_tile(self) -> Iterator[str]:
        """Yields its first key."""
        e, w = self._e, self._e.w
        with w.loop("first", e.index(limit(self._key)), step=_SCORES.columns) as first:
            sides = self._queries, Side(self._key, first, _SCORES.columns)
            sums = tile_of(e, self._score, sides, _SCORES, self._ring)
            w.line(f"spill({self._band}, {_SCORES.pitch}, {sums}, 1, 0)")
            w.line("barrier()")
            yield first

    @contextmanager
    def each_vector(self, first: str) -> Iterator[tuple[str, str]]:
        """Yields its place in the row, and how many keys there are from there on."""
        e, w, start = self._e, self._e.w, f"(thread() & {_GROUP - 1}) * {VECTOR}"
        with w.loop("j", _SCORES.columns, start, _GROUP * VECTOR) as j:
            position = w.let("key", f"{first} + {j}")
            left = w.let("left", f"{e.index(limit(self._key))} - {position}")
            with e.vector_at(self._key, e.inside(self._key, position), VECTOR):
                take(e, self._score, self._band, f"{self.row} * {_SCORES.pitch} + {j}")
                yield j, left

    def reduce(self, nodes: list[Reduce]) -> None:
        e, states = self._e, [Running(self._e, node, VECTOR) for node in nodes]
        with self.each_tile() as first, self.each_vector(first) as (_, left):
            assert e.lanes
            terms = e.evaluate([node.body for node in nodes])
            live = e.w.let("live", f"bitwise_and({left} > 0, live({e.lanes.name}))")
            for state, x in zip(states, terms, strict=True):
                state.step(f"where({live}, {x}, {state.identity})", self._key)
        for node, state in zip(nodes, states, strict=True):
            e.values[node] = state.result(str(_GROUP))

    def share(self, node: Reduce) -> str:
        """Puts each row's value in shared memory."""
        values = shared(self._e, node.dtype, BAND)
        value = f"{dtypes.name(in_memory(node.dtype))}({self._e.values[node]})"
        self._e.w.line(f"scatter({values}, {self.row}, {value}, (thread() & {_GROUP - 1}) == 0)")
        return values
