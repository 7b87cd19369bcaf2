"""How one kernel's loops are run: which goes across lanes, and which are shared among threads."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, assert_never

from ....ir.expr import Size, Symbol, bounds, product
from ....ir.sizes import le, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import bounding_axes, lane_stride, node_cost, row_depth, typical
from ...kernel_ir.kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter, Store
from ...kernel_ir.nodes import Load, Loop, Node, Reduce, limit
from ..levels import Level, shared_tiles
from . import columns, cost, loop_schedule
from .prefetching import prefetches
from .vectors import SCALAR, Widths, reduction_widths, widths

#: A window that slides stays in L1, so its sums only need enough registers to hide their latency.
_SLIDING_REGISTERS = 8
#: A row this short is not worth sharing among threads.
_SHORT_ROW = 4096
#: Saving a value in the output row pays if it costs more than this to compute again.
_WORTH_SAVING = 8
#: Shorter rows would have too much in their tails, which are streamed element by element.
_LONG_RUN = 128
#: The most lanes that share a row of a scan.
_SCAN_LANES = 16
#: Those of a selection's fill, which looks up each mask in a table.
FILL_LANES = 8
#: Memory is faster by a third or more when it is read in several places at once.
_STREAMS = 4


class RowBuffer(NamedTuple):
    """Several passes over a row need `node`. The first spills it to `store`'s place."""

    node: Node
    store: Store


@dataclass(frozen=True)
class Schedule:
    """Every choice for one kernel at one level. Only `widths` and `streams` differ among levels."""

    level: Level
    #: With its axes in the order of the loops, and perhaps unrolled and jammed.
    kernel: Kernel
    vector_axis: Symbol | None
    #: Threads share the points of this many leading axes.
    shared_axes: int
    widths: Widths = SCALAR
    #: The axis that takes the lanes in each reduction, where its result is a scalar.
    reduction_axes: Mapping[Reduce, Symbol | None] = field(default_factory=dict)
    #: Whether its reductions go down a band of columns, a few rows at a time.
    is_banded: Size = 0
    #: The bytes that it writes, if its stores should be nontemporal once those outgrow the cache.
    streams: Size = 0
    row_buffer: RowBuffer | None = None
    prefetches: Mapping[Node, list[Load]] = field(default_factory=dict)
    #: The lanes that share one row of a scan.
    scan_lanes: int = 1
    #: Whether a recurrence may take each step for a whole band of columns.
    steps_across_columns: bool = False

    def vector_loops(self) -> list[tuple[Symbol, Widths]]:
        """Lanes go along an axis of each reduction that lacks the vector axis, and along that."""
        loops = [
            (axis, reduction_widths([node], axis, self.level))
            for node, axis in self.reduction_axes.items()
            if axis and self.vector_axis not in node.variables
        ]
        if self.vector_axis:
            loops.append((self.vector_axis, self.widths))
        elif self.scan_lanes > 1:
            loops.append((self.kernel.axes[-1], Widths(self.scan_lanes, self.scan_lanes)))
        return loops

    def lines(self) -> Iterator[str]:
        for axis, lanes in dict.fromkeys(self.vector_loops()):
            yield f"vectorise {axis} by {', then '.join(map(str, lanes.each))}"
        if self.shared_axes:
            yield f"threads share {', '.join(map(str, self.kernel.axes[: self.shared_axes]))}"
        if self.row_buffer:
            yield f"keep a value between passes in {self.row_buffer.store.buffer.name}"
        if fetched := {x.buffer.name: 0 for loads in self.prefetches.values() for x in loads}:
            yield f"prefetch {', '.join(fetched)}"
        if self.is_banded != 0:
            yield "reduce many rows for a band of columns at a time"
        if self.steps_across_columns:
            yield "take each step for a band of columns"
        if self.streams != 0:
            yield "nontemporal stores if this CPU gains by them at this size"


def schedules(kernel: Kernel, levels: Sequence[Level]) -> list[Schedule]:
    """One for each level."""
    match kind := kernel.kind:
        case Parallel():
            made = _parallel(kernel, levels)
        case Recurrence(loop):
            made = _recurrence(kernel, loop, levels)
        case Scan():
            made = [_scan(kernel, kind, level) for level in levels]
        case Scatter(first=first, end=end):
            made = [_along_last(kernel, kernel.axes[end:], first, level) for level in levels]
        case Count():
            made = [_along_last(kernel, kernel.axes, len(kernel.axes), level) for level in levels]
        case Fill():
            last, lanes = (kernel.axes or [None])[-1], Widths(FILL_LANES, FILL_LANES)
            made = [Schedule(level, kernel, last, len(kernel.axes), lanes) for level in levels]
        case _:
            assert_never(kind)
    axes = {x: cost.best_reduction_axis(x)[1] for x in k.reductions(k.walk(made[0].kernel.roots))}
    return [replace(schedule, reduction_axes=axes) for schedule in made]


def _parallel(kernel: Kernel, levels: Sequence[Level]) -> list[Schedule]:
    _, axis = cost.best_axis(kernel)
    if axis and (tile := _jammed_axis(kernel, axis, shared_tiles(levels).jammed_rows)):
        kernel = transforms.jam(kernel, *tile)
    elif not axis and _is_matrix_by_vector(kernel):
        kernel = transforms.jam(kernel, kernel.axes[-1], _STREAMS)
    rows = row_depth(kernel)
    shared = min(rows, kernel.axes.index(axis) + 1) if axis else rows
    if shared > 1 and not k.reductions(k.walk(kernel.roots)):
        shared -= bounds(limit(kernel.axes[shared - 1]))[1] <= _SHORT_ROW
    row = kernel.axes[rows:]
    updates = not {x.buffer for x in kernel.loads()}.isdisjoint(x.buffer for x in kernel.stores)
    buffer = _row_buffer(kernel, row, axis) if not updates else None
    fetched, banded = prefetches(kernel, axis), columns.is_banded(kernel, axis) if axis else 0
    slides = axis is not None and columns.has_sliding_window(kernel, axis)

    def at(level: Level) -> Schedule:
        main, tail, _ = widths(kernel.roots, axis, level) if axis else SCALAR
        # In joining partial results there is little to do, so short code matters more.
        lanes = Widths(
            tail if kernel.joins_partials else main, tail, tail * _SLIDING_REGISTERS * slides
        )
        streams = _streams(kernel, axis, level) if axis and not buffer and not updates else 0
        return Schedule(
            level,
            kernel,
            axis,
            shared,
            lanes,
            is_banded=banded,
            streams=streams,
            row_buffer=buffer,
            prefetches=fetched,
        )

    return list(map(at, levels))


def _recurrence(kernel: Kernel, loop: Loop, levels: Sequence[Level]) -> list[Schedule]:
    shared = len(kernel.axes)
    if not (axis := loop_schedule.vector_axis(kernel)):
        return [Schedule(level, kernel, None, shared) for level in levels]
    steps_across_columns = loop_schedule.goes_down_rows(kernel, loop, axis)
    return [
        Schedule(
            level,
            kernel,
            axis,
            shared,
            loop_schedule.loop_widths(kernel, loop, axis, level),
            streams=_streams_steps(kernel, loop, axis, level),
            steps_across_columns=steps_across_columns,
        )
        for level in levels
    ]


def _along_last(kernel: Kernel, axes: Sequence[Symbol], shared: int, level: Level) -> Schedule:
    if not axes:
        return Schedule(level, kernel, None, shared)
    return Schedule(level, kernel, axes[-1], shared, widths(kernel.roots, axes[-1], level))


def _scan(kernel: Kernel, scan: Scan, level: Level) -> Schedule:
    """The scanned axis goes innermost and runs in order. If it was not last, the last has lanes."""
    others = tuple(axis for axis in kernel.axes if axis is not scan.axis)
    if scan.axis is not kernel.axes[-1]:
        return _along_last(replace(kernel, axes=(*others, scan.axis)), others, len(others), level)
    # A partial product of floats could overflow where the running one is 0.
    kind = kernel.stores[0].value.dtype.kind
    may_regroup = kind in "iu" or (kind == "f" and scan.fn == "sum")
    lanes = min(widths(kernel.roots, scan.axis, level).tail, _SCAN_LANES) if may_regroup else 1
    return Schedule(level, kernel, None, len(others), scan_lanes=lanes)


def _streams(kernel: Kernel, axis: Symbol, level: Level) -> Size:
    """The size of the results, if little work writes them in long runs."""
    if axis is not kernel.axes[-1]:
        return 0
    point = sum(store.buffer.dtype.itemsize for store in kernel.stores)
    if sum(node_cost(x) for x in k.walk(kernel.roots) if axis in x.variables) > 3 * point:
        return 0  # Such stores would hold up the arithmetic, which hides the reading anyway.
    points = product(map(limit, kernel.axes)) if kernel.tile_of == 0 else kernel.tile_of
    return _if_big(point * points, level) * le(_LONG_RUN, limit(axis))


def _streams_steps(kernel: Kernel, loop: Loop, axis: Symbol, level: Level) -> Size:
    """The same for what a loop stores at each step."""
    if not (point := sum(store.buffer.dtype.itemsize for store in kernel.stores_at_steps())):
        return 0
    points = product(map(limit, (*kernel.axes, loop.axis)))
    return _if_big(point * points, level) * le(2 * _LONG_RUN, limit(axis))


def _if_big(size: Size, level: Level) -> Size:
    return size if bounds(size)[1] >= level.caches.least_streamed_bytes else 0


def _jammed_axis(kernel: Kernel, axis: Symbol, most: int) -> tuple[Symbol, int] | None:
    """For a matmul outside `Blocks`: an axis to unroll and jam, and by how much."""
    nodes = list(k.walk(kernel.roots))
    fixed = (a for a in reversed(kernel.axes) if a not in (axis, *bounding_axes(kernel)))
    others = [a for a in fixed if typical(limit(a)) >= 4]
    reductions = k.reductions(nodes)
    if any(k.loop_variables(*map(limit, r.axes)) for r in reductions) or len(nodes) > 64:
        return None
    operands = [x for r in reductions if r.dot for x in r.body.operands]
    for other in others:
        if any(axis in x.variables and other not in x.variables for x in operands):
            return other, min(most, typical(limit(other)))
    return None


def _is_matrix_by_vector(kernel: Kernel) -> bool:
    """With dense rows that may be long, and little else to do."""
    nodes = list(k.walk(kernel.roots))
    dots = k.reductions(nodes)
    if len(kernel.axes) != 1 or [x.dot for x in dots] != [True] or len(nodes) > 16:
        return False
    (row,), along = kernel.axes, cost.best_reduction_axis(dots[0])[1]
    if not along or k.loop_variables(*map(limit, dots[0].axes)):
        return False
    matrices = [x for x in nodes if isinstance(x, Load) and {row, along} <= x.variables]
    is_big = typical(limit(row)) >= _STREAMS and typical(limit(along)) >= _LONG_RUN
    return is_big and [lane_stride(x, along) for x in matrices] == [1]


def _row_buffer(kernel: Kernel, row: tuple[Symbol, ...], lanes: Symbol | None) -> RowBuffer | None:
    passes = k.reductions(k.walk(kernel.roots))
    # A search may end before it has saved the whole row.
    if not row or any(r.axes != row or r.is_search for r in passes):
        return None
    dense = row[-1] if lanes is None or lanes in row else lanes
    if any(dense not in {*r.variables, *r.axes} for r in passes):
        return None
    in_passes = set(k.outside_reductions(r.body for r in passes))

    def saving(node: Node) -> int:
        behind = k.outside_reductions([node])
        return sum(node_cost(x) for x in behind if not x.variables.isdisjoint(row))

    candidates = [
        RowBuffer(node, store)
        for node in k.outside_reductions(kernel.roots)
        if node in in_passes and node.variables >= {*row, dense} and not isinstance(node, Reduce)
        for store in kernel.stores
        if store.buffer.dtype == node.dtype and stride_of(store.offset, dense) == 1
    ]
    best = max(candidates, key=lambda candidate: saving(candidate.node), default=None)
    return best if best and saving(best.node) > _WORTH_SAVING else None
