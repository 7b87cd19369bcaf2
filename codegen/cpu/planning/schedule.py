"""How one kernel's loops are run: which goes across lanes, and which are shared among threads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from ....ir.dtypes import F32, F64, DType, is_half
from ....ir.expr import Size, Symbol, bounds, product
from ....ir.sizes import all_of, le, stride_of
from ...kernel_ir import kernel as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import bounding_axes, lane_stride, row_depth, typical
from ...kernel_ir.kernel import Kernel, Load, Node, Reduce, Store, limit
from ..levels import Level
from ..memory import can_shuffle
from . import cost
from .loop_schedule import loop_vector_axis
from .prefetching import prefetches

#: Rows of a matmul's register tile. With two vectors a row, 12 of AVX2's 16 registers accumulate.
_DOT_ROWS = 6
#: The lanes of a reduction down columns. Memory is much faster in long runs, spills and all.
_SWEEP, _COMPLEX_SWEEP = 128, 16
#: The costs of loop bodies that gain by a sweep, and by four vectors at once.
_LIGHT, _MODERATE = 12, 48
#: A row this short is not worth sharing among threads.
_SHORT_ROW = 4096
#: Saving a value in the output row pays if it costs more than this to compute again.
_WORTH_SAVING = 8
#: From this size on, results are stored past the cache, which saves reading each line first.
_STREAMED_BYTES = 12 << 20
#: Shorter rows would have too much in their tails, which are streamed element by element.
_LONG_RUN = 128


class RowBuffer(NamedTuple):
    """`node` is needed by several passes over a row. The first leaves it in `store`'s place."""

    node: Node
    store: Store


class Schedule(NamedTuple):
    kernel: Kernel
    vector_axis: Symbol | None
    #: Threads share the points of this many leading axes.
    shared_axes: int
    row_buffer: RowBuffer | None = None
    prefetches: Mapping[Node, list[Load]] = {}
    #: The condition that its stores should go past the cache.
    streams: Size = 0
    #: For `Widths.wide`.
    sweep: int = 0


class Widths(NamedTuple):
    """The lanes of a vector loop. `main` spans several registers, which hides their latency."""

    main: int
    tail: int
    #: If not 0, the lanes of an even wider loop that runs first.
    wide: int = 0


def schedule(kernel: Kernel) -> Schedule:
    if kernel.loop:
        axis = loop_vector_axis(kernel)
        return Schedule(kernel, axis, len(kernel.axes), streams=_streams_steps(kernel, axis))
    if kernel.selection:
        return Schedule(kernel, kernel.axes[-1] if kernel.axes else None, len(kernel.axes))
    if kernel.scatter:
        inner = kernel.axes[kernel.scatter.end :]
        return Schedule(kernel, inner[-1] if inner else None, kernel.scatter.first)
    if kernel.scan:
        return _scan_schedule(kernel, kernel.scan.axis)
    _, axis = cost.best_axis(kernel)
    if axis and (tile := _tile(kernel, axis)):
        kernel = transforms.jam(kernel, *tile)
    rows = row_depth(kernel)
    shared = min(rows, kernel.axes.index(axis) + 1) if axis else rows
    if shared > 1 and not k.reductions(k.walk(kernel.roots)):
        shared -= bounds(limit(kernel.axes[shared - 1]))[1] <= _SHORT_ROW
    row = kernel.axes[rows:]
    buffer = _row_buffer(kernel, row) if axis in (None, *row) else None
    streams = _streams(kernel, axis) if axis and not buffer else 0
    sweep = _sweep(kernel, axis) if axis else 0
    return Schedule(kernel, axis, shared, buffer, prefetches(kernel, axis), streams, sweep)


def _streams(kernel: Kernel, axis: Symbol) -> Size:
    """The results are too big for the cache to keep, and are written in long runs."""
    if axis is not kernel.axes[-1]:
        return 0
    point = sum(store.buffer.dtype.itemsize for store in kernel.stores)
    if sum(cost.node_cost(x) for x in k.walk(kernel.roots) if axis in x.variables) > 3 * point:
        return 0  # Such stores would hold up the arithmetic, which hides the reading anyway.
    return all_of(_outgrows_cache(point, kernel.axes), le(_LONG_RUN, limit(axis)))


def _streams_steps(kernel: Kernel, axis: Symbol | None) -> Size:
    """The same for what a loop stores at each step."""
    point = sum(store.buffer.dtype.itemsize for store in kernel.stores_at_steps())
    if not (point and axis and kernel.loop):
        return 0
    is_big = _outgrows_cache(point, (*kernel.axes, kernel.loop.axis))
    return all_of(is_big, le(2 * _LONG_RUN, limit(axis)))


def _outgrows_cache(bytes_at_point: int, axes: Iterable[Symbol]) -> Size:
    return le(_STREAMED_BYTES // bytes_at_point, product(map(limit, axes)))


def _scan_schedule(kernel: Kernel, along: Symbol) -> Schedule:
    """The scanned axis goes innermost and runs in order. If it was not last, the last has lanes."""
    others = tuple(axis for axis in kernel.axes if axis is not along)
    across = None if along is kernel.axes[-1] else others[-1]
    return Schedule(replace(kernel, axes=(*others, along)), across, len(others))


def widths(roots: Iterable[Node], axis: Symbol, level: Level) -> Widths:
    nodes = [node for node in k.walk(roots) if axis in node.variables]
    tail = level.vector_bits // (8 * max((_lane_bytes(node.dtype) for node in nodes), default=4))
    loads = [node for node in nodes if isinstance(node, Load)]
    weight = sum(map(cost.node_cost, nodes))
    heavy = weight > 200 or any(node.dtype.kind == "c" for node in nodes)
    if heavy or not all(can_shuffle(lane_stride(node, axis)) for node in loads):
        registers = 1
    elif len(k.reductions(nodes)) > 2:
        registers = max(level.vector_bits // 128, 2)
    else:
        registers = 4 if weight <= _MODERATE else 2
    return Widths(min(tail * registers, 64), tail)


def _sweep(kernel: Kernel, axis: Symbol) -> int:
    """The lanes for a reduction down the rows of something too big to take in narrow strips."""
    nodes = [node for node in k.walk(kernel.roots) if axis in node.variables]
    passes = k.reductions(nodes)
    # The loop's code is long, so it is for the usual dtypes, and for rows that cannot be chunked.
    pays = all(r.dtype in (F32, F64) or r.is_ordered for r in passes)
    lanes = _COMPLEX_SWEEP if any(r.dtype.kind == "c" for r in passes) else _SWEEP
    if kernel.joins_partials or len(passes) > 2 or not pays:
        return 0
    if sum(map(cost.node_cost, nodes)) > _LIGHT or bounds(limit(axis))[1] < lanes:
        return 0
    return lanes * any(
        isinstance(x, Load) and lane_stride(x, axis) == 1 and x.variables >= {*r.variables, *r.axes}
        for r in passes
        for x in k.outside_reductions([r.body])
    )


def _lane_bytes(dtype: DType) -> int:
    """Half floats are computed in f32, and complex numbers in a register for each part."""
    return 4 if is_half(dtype) else min(dtype.itemsize, 8)


def _tile(kernel: Kernel, axis: Symbol) -> tuple[Symbol, int] | None:
    """For a matmul that `Blocks` do not serve: an axis to do several points of, and how many."""
    nodes = list(k.walk(kernel.roots))
    fixed = (a for a in reversed(kernel.axes) if a not in (axis, *bounding_axes(kernel)))
    others = [a for a in fixed if typical(limit(a)) >= 4]
    reductions = k.reductions(nodes)
    if any(k.loop_variables(*map(limit, r.axes)) for r in reductions) or len(nodes) > 64:
        return None
    operands = [x for r in reductions if r.dot for x in r.body.operands]
    for other in others:
        if any(axis in x.variables and other not in x.variables for x in operands):
            return other, min(_DOT_ROWS, typical(limit(other)))
    return None


def _row_buffer(kernel: Kernel, row: tuple[Symbol, ...]) -> RowBuffer | None:
    passes = k.reductions(k.walk(kernel.roots))
    if not row or any(r.axes != row for r in passes):
        return None
    in_passes = set(k.outside_reductions(r.body for r in passes))

    def saving(node: Node) -> int:
        behind = k.outside_reductions([node])
        return sum(cost.node_cost(x) for x in behind if not x.variables.isdisjoint(row))

    candidates = [
        RowBuffer(node, store)
        for node in k.outside_reductions(kernel.roots)
        if node in in_passes and node.variables >= set(row) and not isinstance(node, Reduce)
        for store in kernel.stores
        if store.buffer.dtype == node.dtype and stride_of(store.offset, row[-1]) == 1
    ]
    best = max(candidates, key=lambda candidate: saving(candidate.node), default=None)
    return best if best and saving(best.node) > _WORTH_SAVING else None
