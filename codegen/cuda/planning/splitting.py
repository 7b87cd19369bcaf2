"""Cuts long reductions and scans into chunks, where their results are too few to fill a GPU."""

from __future__ import annotations

from ....ir.expr import Size, product
from ....ir.sizes import all_of, any_of, ceildiv, lt, maximum, minimum
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import bounding_axes, typical
from ...kernel_ir.kernel import Kernel, Scan
from ...kernel_ir.nodes import Loop, Reduce, limit
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from ..scheduling import is_by_rows
from .rewriting import stored_first, with_unscheduled

#: Rows, each with its own block, and columns, each with a lane of a thread, that fill a large GPU.
_ENOUGH_ROWS, _ENOUGH_COLUMNS = 1 << 10, 1 << 19
_MOST_PARTS = 1 << 12
_SHORTEST_ROW, _SHORTEST_COLUMN = 1 << 12, 16


def split_reductions_and_scans(plan: Plan) -> Plan:
    return with_unscheduled(plan, _planned)


def _planned(kernel: Kernel) -> list[Step]:
    pays, steps = _split(kernel)
    if not steps:
        pays, steps = _in_stages(kernel)
    return branch(pays, steps, [Launch(kernel)])


def _split(kernel: Kernel) -> tuple[Size, list[Step]]:
    """When that pays, and the steps, which are right at any sizes. There may be none."""
    kind = kernel.kind
    if isinstance(kind, Scan) and not kind.is_ordered:
        axis, by_rows = kind.axis, kind.axis is kernel.axes[-1]
    elif not kernel.joins_partials and (whole := transforms.splittable(kernel)):
        axis, by_rows = max(whole[0].axes, key=lambda a: typical(limit(a))), is_by_rows(kernel)
    else:
        return 0, []
    results = product(limit(other) for other in kernel.axes if other is not axis)
    enough, shortest = (
        (_ENOUGH_ROWS, _SHORTEST_ROW) if by_rows else (_ENOUGH_COLUMNS, _SHORTEST_COLUMN)
    )
    parts = minimum(ceildiv(enough, maximum(results, 1)), _MOST_PARTS)
    # Whole multiples of the shortest chunk keep the chunks as well aligned as the axis is.
    chunk = maximum(ceildiv(limit(axis), parts * shortest), 1) * shortest
    if (pays := all_of(lt(results, enough // 4), lt(4 * shortest, limit(axis)))) == 0:
        return 0, [Launch(kernel)]
    if isinstance(kind, Scan):
        scratch, *stages = transforms.split_scan(kernel, kind, chunk)
    else:
        scratch, *stages = transforms.split(kernel, axis, chunk)
    return pays, with_scratch(scratch, map(Launch, stages))


def _in_stages(kernel: Kernel) -> tuple[Size, list[Step]]:
    """Stores each reduction that is broadcast back, so that it can be split as any other."""
    nodes = [*k.walk(kernel.roots)]
    if not kernel.is_parallel or bounding_axes(kernel) or any(isinstance(x, Loop) for x in nodes):
        return 0, []
    stages, rest = list[Kernel](), kernel
    while not transforms.splittable(rest) and (alike := _innermost_broadcast(rest)):
        stage, rest = stored_first(rest, alike)
        stages.append(stage)
    if not stages:
        return 0, []
    splits = [(*_split(x), x) for x in (*stages, rest)]
    # Where a loop is empty, what lies inside it may not be safe to compute.
    axes = [*kernel.axes, *(axis for x in k.reductions(nodes) for axis in x.axes)]
    pays = all_of(any_of(*(x for x, _, _ in splits)), *(lt(0, limit(axis)) for axis in axes))
    buffers = [store.buffer for stage in stages for store in stage.stores]
    return pays, with_scratch(buffers, (y for _, steps, x in splits for y in steps or [Launch(x)]))


def _innermost_broadcast(kernel: Kernel) -> list[Reduce]:
    """Reductions with the same loops, each of whose values serves many points or many terms."""
    outermost, axes = k.reductions(k.outside_reductions(kernel.roots)), frozenset(kernel.axes)
    nested = k.reductions(k.walk(x.body for x in outermost))
    found = [x for x in outermost if x.variables < axes]
    found += [x for x in nested if x.variables <= axes - {y for z in outermost for y in z.axes}]
    ready = [x for x in dict.fromkeys(found) if set(k.walk([x.body])).isdisjoint(found)]
    return [x for x in ready if (x.axes, x.variables) == (ready[0].axes, ready[0].variables)]
