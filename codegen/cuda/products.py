"""Matmuls and convolutions, with their epilogues.

A block has a tile of the results. It stages the operands through a ring of buffers, so that the
later tiles are on their way while it multiplies one. The sums then pass through shared memory, a
band at a time, so that the epilogue has vectors along whole rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

from ...ir import dtypes
from ...ir.dtypes import U8, DType
from ...ir.expr import Size, Symbol, product
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import extent, matmul_axes
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Reduce, limit
from .device_tiles import BAND, STRIP
from .emitter import Emitter
from .geometry import BLOCK
from .operands import Factors
from .staging import Side, Staged, carved, depth_of, tile_bytes
from .tiles import block_at_tile, if_inside, shared, tile_count
from .writer import literal

#: The sums that a thread takes from a band at once.
VECTOR = 4


class Tiling(NamedTuple):
    rows: int
    columns: int
    #: The buffers in the ring: a power of two.
    stages: int

    @property
    def stage_bytes(self) -> int:
        return tile_bytes(self.rows) + tile_bytes(self.columns)

    @property
    def pitch(self) -> int:
        """Of a band. The lanes of a warp then write to different banks."""
        return self.columns + 8

    def band_bytes(self, dtype: DType) -> int:
        return BAND * self.pitch * dtype.itemsize

    def shared_bytes(self, dots: Sequence[Reduce]) -> int:
        """The bands reuse the ring."""
        return max(self.stages * self.stage_bytes, sum(self.band_bytes(x.dtype) for x in dots))

    def zeros(self, e: Emitter, dtype: DType) -> str:
        count = 4 * (self.rows // BAND) * (self.columns // STRIP)
        return e.w.let("sums", f"repeat({literal(dtype, 0)}, {count})")


def dots_of(kernel: Kernel) -> list[Reduce]:
    return [x for x in k.reductions(k.outside_reductions(kernel.roots)) if x.dot]


def axes_of_dots(kernel: Kernel) -> tuple[Symbol, Symbol] | None:
    """Their rows and their columns, whatever other reductions it has."""
    stores = tuple(kernel.stores[0]._replace(value=dot) for dot in dots_of(kernel))
    return matmul_axes(Kernel(kernel.axes, stores))


def matmul(e: Emitter, row: Symbol, column: Symbol, tiling: Tiling) -> Size:
    dots, lengths = dots_of(e.kernel), {row: tiling.rows, column: tiling.columns}
    ring = shared(e, U8, tiling.shared_bytes(dots))
    with block_at_tile(e, lengths) as (top, left):
        sides = Side(row, top, tiling.rows), Side(column, left, tiling.columns)
        sums = {dot: tile_of(e, dot, sides, tiling, ring) for dot in dots}
        epilogue(e, sums, sides, tiling, ring)
    return tile_count(e.kernel, lengths)


def tile_of(e: Emitter, dot: Reduce, sides: Sequence[Side], tiling: Tiling, ring: str) -> str:
    """This thread's sums. Only the last of the dot's axes is tiled."""
    w, factors, (*outer, inner) = e.w, Factors.of(dot, sides[0].axis), dot.axes
    sums, depth = tiling.zeros(e, factors.sums), depth_of(factors.rows.dtype)
    operands = [
        Staged(e, x, side, dot.axes, must_be_deep=factors.are_bytes)  # `ldmatrix` turns no bytes.
        for x, side in zip(factors[:2], sides, strict=True)
    ]

    def tiles(slot: str) -> list[str]:
        starts = slot, f"{slot} + {tile_bytes(tiling.rows)}"
        return [carved(e, ring, n, x.node.dtype) for n, x in zip(starts, operands, strict=True)]

    def stage(step: str, slot: str) -> None:
        with _at_step(e, step, outer, extent(inner, depth)) as number:
            start = w.let("start", f"{number} * {depth}")
            for x, tile in zip(operands, tiles(slot), strict=True):
                x.stage(tile, start)

    def multiply(step: str, slot: str) -> None:
        both = (x.arguments(tile) for x, tile in zip(operands, tiles(slot), strict=True))
        w.line(f"{sums} = multiply_tiles({sums}, {tiling.rows // BAND}, {', '.join(both)})")

    steps = e.index(product([*map(limit, outer), extent(inner, depth)]))
    pipeline(e, w.let("steps", steps), tiling, stage, multiply)
    return sums


@contextmanager
def _at_step(e: Emitter, step: str, outer: Sequence[Symbol], count: Size) -> Iterator[str]:
    """Binds the `outer` axes, and yields which of `count` tiles of the last one it is."""
    *positions, number = e.unravel(step, [*map(limit, outer), count])
    with ExitStack() as nest:
        for axis, position in zip(outer, positions, strict=True):
            nest.enter_context(e.at(axis, position))
        yield number


def pipeline(
    e: Emitter,
    steps: str,
    tiling: Tiling,
    stage: Callable[[str, str], None],
    multiply: Callable[[str, str], None],
) -> None:
    """Each of the two takes a step, and where its buffer starts. The ring is free afterwards."""
    w, ahead = e.w, tiling.stages - 1

    def slot(step: str) -> str:
        return w.let("slot", f"({step} & {ahead}) * {tiling.stage_bytes}")

    with w.loop("step", steps, start=-ahead) as step:
        w.line(f"await_fetches({ahead - 1})")
        later = w.let("later", f"{step} + {ahead}")
        with w.suite(f"if {later} < {steps}"):
            stage(later, slot(later))
        w.line("commit_fetches()")
        with w.suite(f"if {step} >= 0"):
            multiply(step, slot(step))
    w.line("barrier()")


def epilogue(
    e: Emitter,
    sums: Mapping[Reduce, str],
    sides: Sequence[Side],
    tiling: Tiling,
    memory: str,
    of_rows: Mapping[Reduce, str] = {},
) -> None:
    """`of_rows` has other reductions, each in shared memory for the rows of a lone band."""
    w, ((row, top, _), (column, left, _)), bands, used = e.w, sides, {}, 0
    for dot in sums:
        bands[dot], used = carved(e, memory, used, dot.dtype), used + tiling.band_bytes(dot.dtype)
    down, in_row = tiling.rows // BAND, tiling.columns // VECTOR
    with w.loop("band", down) as number:
        for dot, band in bands.items():
            w.line(f"spill({band}, {tiling.pitch}, {sums[dot]}, {down}, {number})")
        w.line("barrier()")
        with w.loop("n", BAND * in_row, "thread()", BLOCK) as n:
            i = w.let("i", f"quotient({n}, {in_row})")
            j = w.let("j", f"({n} & {in_row - 1}) * {VECTOR}")
            own = f"{top} + {number} * {BAND} + {i}"
            with if_inside(e, row, own, column, f"{left} + {j}", VECTOR):
                for dot, band in bands.items():
                    take(e, dot, band, f"{i} * {tiling.pitch} + {j}")
                for node, values in of_rows.items():
                    e.values[node] = w.let(node.fn, f"{dtypes.name(node.dtype)}({values}[{i}])")
                e.store_all()
        w.line("barrier()")


def take(e: Emitter, dot: Reduce, band: str, place: str) -> None:
    vector = f"load_aligned({band}, {place}, {VECTOR})"
    e.values[dot] = e.w.let("dot", f"{dtypes.name(dot.dtype)}({vector})")
