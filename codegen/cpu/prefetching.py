"""Which loads fetch ahead, where the hardware cannot see what is coming or is left idle."""

from __future__ import annotations

from collections import defaultdict

from ...ir.expr import Symbol
from ...ir.sizes import minimum
from .. import kernel as k
from ..analysis import lane_stride
from ..kernel import Kernel, Load, Node, Reduce, limit
from . import cost

#: How many rows ahead to fetch, where each point gathers just one.
_ROWS_AHEAD = 8
#: A pass over a row that costs this much for each element has time to fetch the next row.
_BUSY = 12


def prefetches(kernel: Kernel, lanes: Symbol | None) -> dict[Node, list[Load]]:
    found: defaultdict[Node, list[Load]] = defaultdict(list)
    outermost = k.reductions(k.outside_reductions(kernel.roots))
    for reduction in [None, *k.reductions(k.walk(kernel.roots))]:
        nodes = list(k.outside_reductions([reduction.body] if reduction else kernel.roots))
        loads = [x for x in nodes if isinstance(x, Load) and not k.reductions(k.walk([x]))]
        for node in loads:
            if lanes and node.lookups and lane_stride(node, lanes) == 1:
                rows = {axis for operand in node.operands for axis in operand.variables}
                found[node] += _later(kernel, node, rows, 1 if reduction else _ROWS_AHEAD)
        if reduction in outermost and _is_busy(reduction, nodes, lanes):
            for node in (x for x in loads if not x.lookups):
                found[node] += _later(kernel, node, set(node.variables & reduction.variables), 1)
    return dict(found)


def _is_busy(reduction: Reduce, nodes: list[Node], lanes: Symbol | None) -> bool:
    inside = (x for x in nodes if not x.variables.isdisjoint(reduction.axes))
    return lanes not in reduction.variables and sum(map(cost.node_cost, inside)) >= _BUSY


def _later(kernel: Kernel, node: Load, axes: set[Symbol], distance: int) -> list[Load]:
    """`node`, further along the innermost of `axes` that is parallel."""
    axis = next((axis for axis in reversed(kernel.axes) if axis in axes), None)
    if axis is None:
        return []
    # The indices of a gather are really loaded, so they must stay within their tensor.
    there = minimum(axis + distance, limit(axis) - 1) if node.lookups else axis + distance
    later = k.substitution({axis: there})(node)
    return [later] if isinstance(later, Load) else []
