"""How a block brings an operand of a product into shared memory, a tile at a time."""

from __future__ import annotations

import math
from contextlib import nullcontext
from typing import NamedTuple

from ...ir.dtypes import DType
from ...ir.expr import Call, Symbol
from ..kernel_ir.analysis import lane_stride
from ..kernel_ir.nodes import Const, Load, Node, limit
from .device_tiles import DEPTH_BYTES
from .emitter import Emitter
from .geometry import ACCESS_BYTES, BLOCK, adjacent_loads
from .operands import is_choice
from .source import in_memory
from .writer import literal


class Side(NamedTuple):
    """A block's `size` rows or columns, from `corner` on."""

    axis: Symbol
    corner: str
    size: int


class _Chunk(NamedTuple):
    """The 16 bytes of each tile that one thread brings: which they are, and where they lie."""

    number: str
    own: str
    depth: str
    place: str
    #: `own` if that is inside its axis, and the parts of indices that depend on nothing else.
    inside: str
    calls: dict[Call, str]


def tile_bytes(size: int) -> int:
    """Each line has 16 bytes to spare, so that eight of them span all the banks."""
    return size * (DEPTH_BYTES + ACCESS_BYTES)


def depth_of(dtype: DType) -> int:
    return DEPTH_BYTES // dtype.itemsize


def carved(e: Emitter, memory: str, start: object, dtype: DType) -> str:
    return e.w.let("tile", f"carve({memory}, {start}, {literal(in_memory(dtype), 0)})")


class Staged:
    def __init__(
        self, e: Emitter, node: Node, side: Side, sums_over: tuple[Symbol, ...], must_be_deep: bool
    ) -> None:
        """Neighbouring threads follow whichever axis is adjacent in memory, and so do its lines."""
        self._e, self.node, self.side, self._inner = e, node, side, sums_over[-1]
        along_depth, along_own = (adjacent_loads([node], x) for x in (self._inner, side.axis))
        self._is_deep = must_be_deep or len(along_depth) >= len(along_own)
        self._width = ACCESS_BYTES // node.dtype.itemsize
        length = depth_of(node.dtype) if self._is_deep else side.size
        self._pitch, self._count = length + self._width, side.size * DEPTH_BYTES // ACCESS_BYTES
        self._chunks = [self._chunk(n, length, sums_over) for n in range(0, self._count, BLOCK)]

    def _chunk(self, first: int, length: int, sums_over: tuple[Symbol, ...]) -> _Chunk:
        e, w, (axis, corner, _), in_line = self._e, self._e.w, self.side, length // self._width
        number = w.let("chunk", f"thread() + {first}")
        line = w.let("line", f"quotient({number}, {in_line})")
        along = w.let("along", f"({number} & {in_line - 1}) * {self._width}")
        own, depth = (line, along) if self._is_deep else (along, line)
        own = w.let("own", f"{corner} + {own}")
        inside = e.inside(axis, own)
        with e.at(axis, inside):
            calls = e.invariant_calls(self.node, sums_over) if self._is_deep else {}
        place = w.let("place", f"{line} * {self._pitch} + {along}")
        return _Chunk(number, own, depth, place, inside, calls)

    def arguments(self, tile: str) -> str:
        """For `multiply_tiles`."""
        return f"{tile}, {int(self._is_deep)}, {self._pitch}"

    def stage(self, tile: str, start: str) -> None:
        """From `start` along the depth. Zeros lie beyond its end."""
        e, w, axis, inner = self._e, self._e.w, self.side.axis, self._inner
        for chunk in self._chunks:
            is_spare = self._count < BLOCK
            with w.suite(f"if {chunk.number} < {self._count}") if is_spare else nullcontext():
                depth, size = w.let("depth", f"{start} + {chunk.depth}"), e.index(limit(inner))
                left = f"{size} - {depth}"
                if not self._is_deep:
                    left = f"where({depth} < {size}, {e.index(limit(axis))} - {chunk.own}, 0)"
                left, inside = w.let("left", left), e.inside(inner, depth)
                with e.at(axis, chunk.inside), e.at(inner, inside), e.knowing(chunk.calls):
                    self._bring(f"{tile}, {chunk.place}", left)

    def _bring(self, target: str, left: str) -> None:
        e, fast = self._e, self._inner if self._is_deep else self.side.axis
        mask, load = _masked(self.node, fast)
        if (
            isinstance(load, Load)
            and fast in load.variables
            and (stride := lane_stride(load, fast)) is not None
        ):
            left = f"where({e.value(mask)}, {left}, 0)" if mask else left
            with e.looking_up(load):
                source = f"{e.parameter(load.buffer)}, {e.index(load.index)}, {e.index(stride)}"
                e.w.line(f"fetch({target}, {source}, {left})")
            return
        with e.vector_at(fast, e.symbols[fast], self._width):
            e.w.line(f"put({target}, {e.evaluate([self.node])[0]}, {left}, {self._width})")


def _masked(node: Node, fast: Symbol) -> tuple[Node | None, Node]:
    """A condition that holds for a whole chunk, and what the node is there if it is 0 elsewhere."""
    if is_choice(node):
        mask, x, y = node.operands
        is_zero = isinstance(y, Const) and y.value == 0 and math.copysign(1, y.value.real) > 0
        if is_zero and fast not in mask.variables:
            return mask, x
    return None, node
