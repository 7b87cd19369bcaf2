"""Kernels that stage tiles in shared memory: transposes, and matmuls with their epilogues."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.expr import Size, Symbol, product
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import extent, matmul_axes, typical
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Node, Reduce, limit
from .emitter import Emitter
from .geometry import BLOCK, adjacent_loads, is_adjacent
from .source import in_memory
from .writer import literal

#: The side of a transposed tile. Its rows are one longer, so a column spans all memory banks.
_SIDE = 32
_MOST_TILES = 4
_SHARED_BYTES = 48 << 10
#: A block computes a square of a matmul's results, and each thread a smaller square of that.
_OUTPUT, _OWN, _DEPTH = 64, 4, 16
_PITCH = _OUTPUT + _OWN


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
    return crossing[: min(_MOST_TILES, _SHARED_BYTES // (_SIDE * (_SIDE + 1) * widest))]


def transpose(e: Emitter, row: Symbol) -> Size:
    """Transposed loads go through a tile, so that both they and the stores are coalesced."""
    w, column, pitch = e.w, e.kernel.axes[-1], _SIDE + 1
    tiles = {x: _shared(e, x.dtype, _SIDE * pitch) for x in _transposed(e.kernel, row)}
    with _block_at_tile(e, row, column, _SIDE) as (top, left, blocks):
        fast, first = w.let("fast", f"thread() & {_SIDE - 1}"), f"quotient(thread(), {_SIDE})"
        with w.loop("slow", _SIDE, first, BLOCK // _SIDE) as slow:
            with _clamped(e, row, f"{top} + {fast}"), _clamped(e, column, f"{left} + {slow}"):
                for x, tile in tiles.items():
                    w.line(f"{tile}[{slow} * {pitch} + {fast}] = {_staged(x.dtype, e.value(x))}")
        w.line("barrier()")
        with w.loop("slow", _SIDE, first, BLOCK // _SIDE) as slow:
            with _if_inside(e, row, f"{top} + {slow}", column, f"{left} + {fast}", width=1):
                for x, tile in tiles.items():
                    e.values[x] = w.let(
                        "x", f"{dtypes.name(x.dtype)}({tile}[{fast} * {pitch} + {slow}])"
                    )
                e.store_all()
    return blocks


def tiled_axes(kernel: Kernel) -> tuple[Symbol, Symbol] | None:
    """The rows and the columns of a kernel of matmuls whose tiles fit in shared memory."""
    dots = k.reductions(k.outside_reductions(kernel.roots))
    fits = sum(2 * _DEPTH * _PITCH * dot.dtype.itemsize for dot in dots) <= _SHARED_BYTES
    is_plain = all(len(dot.axes) == 1 for dot in dots) and not k.reductions(
        k.walk(dot.body for dot in dots)
    )
    return matmul_axes(kernel) if fits and is_plain else None


def matmul(e: Emitter, row: Symbol, column: Symbol) -> Size:
    w, across = e.w, _OUTPUT // _OWN
    with _block_at_tile(e, row, column, _OUTPUT) as (top, left, blocks):
        down = w.let("down", f"quotient(thread(), {across}) * {_OWN}")
        right = w.let("right", f"(thread() & {across - 1}) * {_OWN}")
        sides = [(row, top, down), (column, left, right)]
        sums = {
            dot: _product(e, dot, sides)
            for dot in k.reductions(k.outside_reductions(e.kernel.roots))
        }
        with w.loop("r", _OWN) as r:
            with _if_inside(e, row, f"{top} + {down} + {r}", column, f"{left} + {right}", _OWN):
                for dot, name in sums.items():
                    e.values[dot] = w.let("dot", f"row_of({name}, {r}, {_OWN})")
                e.store_all()
    return blocks


def _product(e: Emitter, dot: Reduce, sides: list[tuple[Symbol, str, str]]) -> str:
    """This thread's square of `dot`. A side is an axis, the tile's start, and our place in it."""
    w, (inner,), zero = e.w, dot.axes, literal(dot.dtype, 0)
    operands = sorted(dot.body.operands, key=lambda x: sides[0][0] not in x.variables)
    tiles = [_shared(e, dot.dtype, _DEPTH * _PITCH) for _ in sides]
    sums, size = w.let("sums", f"repeat({zero}, {_OWN * _OWN})"), e.index(limit(inner))
    with w.loop("start", size, step=_DEPTH) as start:
        with w.loop("n", _DEPTH * _OUTPUT, "thread()", BLOCK) as n:
            for x, tile, (axis, corner, _) in zip(operands, tiles, sides, strict=True):
                # Neighbouring threads follow whichever axis is adjacent in memory.
                run = _DEPTH if adjacent_loads([x], inner) else _OUTPUT
                fast, slow = (
                    w.let("fast", f"{n} & {run - 1}"),
                    w.let("slow", f"quotient({n}, {run})"),
                )
                depth, place = (fast, slow) if run == _DEPTH else (slow, fast)
                with (
                    _clamped(e, axis, f"{corner} + {place}"),
                    _clamped(e, inner, f"{start} + {depth}"),
                ):
                    value = f"where({start} + {depth} < {size}, {e.evaluate([x])[0]}, {zero})"
                w.line(f"{tile}[{depth} * {_PITCH} + {place}] = {_staged(dot.dtype, value)}")
        w.line("barrier()")
        with w.loop("k", _DEPTH * _PITCH, step=_PITCH) as line:
            vectors = (
                f"{dtypes.name(dot.dtype)}(load_aligned({tile}, {line} + {own}, {_OWN}))"
                for tile, (_, _, own) in zip(tiles, sides, strict=True)
            )
            w.line(f"{sums} = add_outer({sums}, {', '.join(vectors)})")
        w.line("barrier()")
    return sums


@contextmanager
def _block_at_tile(
    e: Emitter, row: Symbol, column: Symbol, side: int
) -> Iterator[tuple[str, str, Size]]:
    """Binds the other axes, and yields the tile's corner and the number of blocks."""
    others = [axis for axis in e.kernel.axes if axis not in (row, column)]
    extents = [*map(limit, others), extent(row, side), extent(column, side)]
    *indices, down, across = e.unravel("block()", extents)
    with ExitStack() as nest:
        for axis, index in zip(others, indices, strict=True):
            nest.enter_context(e.at(axis, index))
        yield (
            e.w.let("top", f"{down} * {side}"),
            e.w.let("left", f"{across} * {side}"),
            product(extents),
        )


@contextmanager
def _clamped(e: Emitter, axis: Symbol, position: str) -> Iterator[None]:
    with e.at(axis, e.w.let("i", f"minimum({position}, {e.index(limit(axis) - 1)})")):
        yield


@contextmanager
def _if_inside(
    e: Emitter, row: Symbol, i: str, column: Symbol, j: str, width: int
) -> Iterator[None]:
    i, j = e.w.let("i", i), e.w.let("j", j)
    with e.w.suite(f"if {i} < {e.index(limit(row))} and {j} < {e.index(limit(column))}"):
        with e.at(row, i), e.vector_at(column, j, width):
            yield


def _shared(e: Emitter, dtype: DType, length: int) -> str:
    return e.w.let("tile", f"shared({literal(in_memory(dtype), 0)}, {length})")


def _staged(dtype: DType, value: str) -> str:
    return value if in_memory(dtype) == dtype else f"u8({value})"
