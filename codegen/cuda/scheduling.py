"""The last pass for the GPU. It chooses each kernel's template, and writes the kernel from that."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import assert_never

from ...ir.dtypes import I64
from ...ir.expr import Symbol
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import bounding_axes, row_depth
from ..kernel_ir.kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Launch, Plan, RoutineCall, Step, Work
from . import scatters, selection, templates, tiles
from .geometry import adjacent_loads
from .launches import GpuCall, GridLaunch
from .loops.launch import DeviceLoop
from .reductions import shared_axis
from .sorting import Search, sort_rows


def schedule_grids(plan: Plan) -> Plan:
    counts = defaultdict[Symbol, Buffer](
        lambda: k.dense_buffer("counts", "temporary", I64, (selection.MOST_BLOCKS,))
    )

    def scheduled(step: Work) -> list[Step]:
        match step:
            case GridLaunch() | DeviceLoop() | GpuCall():
                return [step]
            case Launch(kernel):
                return [_launch(kernel, counts)]
            case RoutineCall("sort_rows", (keys,), (order,)):
                return sort_rows(keys, order)
            case RoutineCall("search"):
                return [Search(**vars(step))]
        raise AssertionError(f"the GPU cannot schedule a {type(step).__name__}")

    return plan.with_work(scheduled)


def _launch(kernel: Kernel, counts: Mapping[Symbol, Buffer]) -> GridLaunch:
    match kind := kernel.kind:
        case Parallel():
            if axis := tiles.transposed_axis(kernel):
                return GridLaunch.of(kernel, tiles.transpose, axis)
            return GridLaunch.of(kernel, templates.rows if is_by_rows(kernel) else templates.points)
        case Count() | Fill():
            half = selection.count if isinstance(kind, Count) else selection.fill
            table = counts[kind.position]
            return replace(GridLaunch.of(kernel, half, kind, table), scratch=(table,))
        case Scan():
            is_row = kind.axis is kernel.axes[-1]
            return GridLaunch.of(
                kernel, templates.row_scan if is_row else templates.column_scan, kind
            )
        case Scatter():
            return GridLaunch.of(kernel, scatters.serial_scatter, kind)
        case Recurrence(loop):
            return GridLaunch.of(kernel, templates.recurrence, loop)
    assert_never(kind)


def is_by_rows(kernel: Kernel) -> bool:
    """Whether a group of threads shares each reduction, or each thread does its own."""
    outermost = k.reductions(k.outside_reductions(kernel.roots))
    if not outermost or not kernel.axes or row_depth(kernel) < len(kernel.axes):
        return bool(outermost)
    # Joining partial results, there are few results and the input is in cache.
    if kernel.joins_partials or kernel.axes[-1] in bounding_axes(kernel):
        return True
    along = max(len(adjacent_loads([r.body], shared_axis(r)[0])) for r in outermost)
    bodies = [r.body for r in outermost]
    across = [
        x for x in adjacent_loads(bodies, kernel.axes[-1]) if not x.variables <= set(kernel.axes)
    ]
    return along > 0 and not across
