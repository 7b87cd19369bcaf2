"""Cuts long reductions and scans into chunks, whose partial results a further kernel joins."""

from __future__ import annotations

from ....ir.expr import Size, Symbol, product
from ....ir.sizes import all_of, ceildiv, eq, lt, maximum, select
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import lane_stride, longest, typical
from ...kernel_ir.kernel import Kernel, Scan
from ...kernel_ir.nodes import Load, limit
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from ..tasks import MAX_TASKS
from . import columns, cost
from .searching import split_search

#: The fewest elements that are worth a chunk of their own.
_CHUNK_ELEMENTS = 16384
#: The rows in a chunk of a column reduction: few enough for the prefetcher to follow them all.
_CHUNK_ROWS = 32
#: With fewer results than this, threads must share each reduction.
_FEW_RESULTS = 32
#: A scan of fewer and longer rows than these is worth reading twice.
_FEW_ROWS, _LONG_SCAN = 4, 1 << 17


def split_reductions(plan: Plan) -> Plan:
    return plan.with_kernels(_reduction, in_threads=False)


def split_scans(plan: Plan) -> Plan:
    return plan.with_kernels(_scan)


def _reduction(kernel: Kernel) -> list[Step]:
    """Lanes hold one ordered product each. For a single one, they do better to load its factors."""
    if not kernel.is_parallel or kernel.joins_partials:
        return [Launch(kernel)]
    is_ordered = any(x.is_ordered for x in k.reductions(k.walk(kernel.roots)))
    across = cost.best_axis(kernel)[1] if is_ordered else None
    if across is None or (is_single := eq(limit(across), 1)) == 0:
        return _split(kernel)
    return branch(is_single, _split(transforms.at_zero(kernel, across)), _split(kernel))


def _split(kernel: Kernel) -> list[Step]:
    """Only where that feeds the threads, or streams memory in order."""
    whole = transforms.splittable(kernel)
    if not whole or not whole[0].axes:
        return [Launch(kernel)]
    axis = max(whole[0].axes, key=lambda axis: typical(limit(axis)))
    results = product(map(limit, kernel.axes))
    across = cost.best_axis(kernel)[1]
    beside = product(limit(other) for other in whole[0].axes if other is not axis)
    if within := k.reductions(k.outside_reductions(x.body for x in whole)):
        beside *= product(longest(limit(other)) for other in within[0].axes)
    chunk: Size
    if across and _reads_columns(kernel, whole, across):
        rows = select(columns.is_banded(kernel, across), columns.ROWS_IN_GROUP, _CHUNK_ROWS)
        chunk = maximum(rows, ceildiv(_CHUNK_ELEMENTS, maximum(results * beside, 1)))
        condition = lt(2 * chunk, limit(axis))
    elif whole[0].dot and kernel.axes:
        return [Launch(kernel)]
    else:
        least = ceildiv(_CHUNK_ELEMENTS, maximum(beside, 1))
        chunk = maximum(least, ceildiv(limit(axis), 64 * MAX_TASKS) * 64)
        few = lt(results, _FEW_RESULTS * (8 if across else 1))
        condition = all_of(few, lt(chunk, limit(axis)))
    if condition == 0:
        return [Launch(kernel)]
    if not across and all(x.is_search for x in whole):
        return branch(condition, split_search(kernel, axis, chunk), [Launch(kernel)])
    partials, *stages = transforms.split(kernel, axis, chunk)
    return branch(condition, with_scratch(partials, map(Launch, stages)), [Launch(kernel)])


def _reads_columns(kernel: Kernel, whole: list[k.Reduce], across: Symbol) -> bool:
    """Whether the reduction walks down the columns of a tensor that it reads just once."""
    everything = {*kernel.axes, *whole[0].axes}
    return any(
        isinstance(node, Load)
        and not node.lookups
        and node.variables == everything
        and lane_stride(node, across) == 1
        and not columns.slides(node, across)
        for node in k.outside_reductions(r.body for r in whole)
    )


def _scan(kernel: Kernel) -> list[Step]:
    """Threads share a few long rows by summing their chunks first.

    Not of floats: at a chunk's edge, rounding could make a sum of positive terms step down.
    """
    if not isinstance(scan := kernel.kind, Scan):
        return [Launch(kernel)]
    axis = scan.axis
    rows = product(limit(other) for other in kernel.axes if other is not axis)
    pays = all_of(lt(rows, _FEW_ROWS), lt(_LONG_SCAN, limit(axis)))
    if pays == 0 or axis is not kernel.axes[-1] or kernel.stores[0].value.dtype.kind not in "iu":
        return [Launch(kernel)]
    buffers, *stages = transforms.split_scan(kernel, scan, _CHUNK_ELEMENTS)
    return branch(pays, with_scratch(buffers, map(Launch, stages)), [Launch(kernel)])
