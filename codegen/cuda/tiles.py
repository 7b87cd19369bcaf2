"""A block for each tile of a kernel's points, and the transposes that need no more than that."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.expr import Size, Symbol, product
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import extent, typical
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Node, limit
from .emitter import Emitter
from .geometry import BLOCK, SHARED_BYTES, adjacent_loads, is_adjacent
from .source import in_memory
from .writer import literal

#: The side of a transposed tile. Its rows are one longer, so a column spans all memory banks.
_SIDE = 32
_MOST_TILES = 4


def transposed_axis(kernel: Kernel) -> Symbol | None:
    """An axis other than the last along which some load is adjacent, if both are long enough."""
    if k.reductions(k.walk(kernel.roots)):
        return None
    long = [axis for axis in kernel.axes if typical(limit(axis)) >= _SIDE // 2]
    if not long or long[-1] is not kernel.axes[-1]:
        return None
    return next((axis for axis in reversed(long[:-1]) if _transposed(kernel, axis)), None)


def _transposed(kernel: Kernel, axis: Symbol) -> list[Node]:
    last = kernel.axes[-1]
    loads = adjacent_loads(kernel.roots, axis)
    crossing = [x for x in loads if last in x.variables and not is_adjacent(x, last)]
    widest = max((x.dtype.itemsize for x in crossing), default=1)
    return crossing[: min(_MOST_TILES, SHARED_BYTES // (_SIDE * (_SIDE + 1) * widest))]


def transpose(e: Emitter, row: Symbol) -> Size:
    """Transposed loads go through a tile, so that both they and the stores are coalesced."""
    w, column, pitch = e.w, e.kernel.axes[-1], _SIDE + 1
    tiles = {x: shared(e, x.dtype, _SIDE * pitch) for x in _transposed(e.kernel, row)}
    with block_at_tile(e, sides := {row: _SIDE, column: _SIDE}) as (top, left):
        fast, first = w.let("fast", f"thread() & {_SIDE - 1}"), f"quotient(thread(), {_SIDE})"
        with w.loop("slow", _SIDE, first, BLOCK // _SIDE) as slow:
            with _clamped(e, row, f"{top} + {fast}"), _clamped(e, column, f"{left} + {slow}"):
                for x, tile in tiles.items():
                    w.line(f"{tile}[{slow} * {pitch} + {fast}] = {_staged(x.dtype, e.value(x))}")
        w.line("barrier()")
        with w.loop("slow", _SIDE, first, BLOCK // _SIDE) as slow:
            with if_inside(e, row, f"{top} + {slow}", column, f"{left} + {fast}", width=1):
                for x, tile in tiles.items():
                    e.values[x] = w.let(
                        "x", f"{dtypes.name(x.dtype)}({tile}[{fast} * {pitch} + {slow}])"
                    )
                e.store_all()
    return tile_count(e.kernel, sides)


def tile_count(kernel: Kernel, sides: Mapping[Symbol, int]) -> Size:
    return product(extent(axis, sides.get(axis, 1)) for axis in kernel.axes)


@contextmanager
def block_at_tile(e: Emitter, sides: Mapping[Symbol, int]) -> Iterator[list[str]]:
    """Binds the other axes, and yields the corner of a tile that is so long along these."""
    others = [axis for axis in e.kernel.axes if axis not in sides]
    indices = e.unravel("block()", [extent(x, sides.get(x, 1)) for x in (*others, *sides)])
    with ExitStack() as nest:
        for axis, index in zip(others, indices, strict=False):
            nest.enter_context(e.at(axis, index))
        own = zip(indices[len(others) :], sides.values(), strict=True)
        yield [e.w.let("corner", f"{index} * {side}") for index, side in own]


@contextmanager
def _clamped(e: Emitter, axis: Symbol, position: str) -> Iterator[None]:
    with e.at(axis, e.w.let("i", f"minimum({position}, {e.index(limit(axis) - 1)})")):
        yield


@contextmanager
def if_inside(
    e: Emitter, row: Symbol, i: str, column: Symbol, j: str, width: int
) -> Iterator[None]:
    i, j = e.w.let("i", i), e.w.let("j", j)
    with e.w.suite(f"if {i} < {e.index(limit(row))} and {j} < {e.index(limit(column))}"):
        with e.at(row, i), e.vector_at(column, j, width):
            yield


def shared(e: Emitter, dtype: DType, length: int) -> str:
    return e.w.let("tile", f"shared({literal(in_memory(dtype), 0)}, {length})")


def _staged(dtype: DType, value: str) -> str:
    return value if in_memory(dtype) == dtype else f"u8({value})"
