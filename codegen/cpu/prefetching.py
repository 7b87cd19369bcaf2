"""Which loads fetch ahead, where the hardware cannot see what is coming or is left idle."""

from __future__ import annotations

from ...ir.expr import Symbol, product
from ...ir.sizes import le, minimum
from .. import kernel as k
from ..analysis import lane_stride
from ..kernel import Kernel, Load, Node, Reduce, limit
from . import cost

#: How many rows ahead to fetch, where each point gathers just one.
_ROWS_AHEAD = 8
#: A pass over a row that costs this much for each element has time to fetch the next row.
_BUSY = 12
_PATCH_BYTES = 8192


def prefetches(kernel: Kernel, lanes: Symbol | None) -> dict[Node, Load]:
    """For a load, the same one at a later point."""
    found: dict[Node, Load] = {}
    outermost = k.reductions(k.outside_reductions(kernel.roots))
    for reduction in [None, *k.reductions(k.walk(kernel.roots))]:
        nodes = list(k.outside_reductions([reduction.body] if reduction else kernel.roots))
        is_busy = reduction in outermost and _is_busy(reduction, nodes, lanes)
        for node in (x for x in nodes if isinstance(x, Load) and not k.reductions(k.walk([x]))):
            axes = [axis for axis in kernel.axes if axis in node.variables]
            inner = reduction.axes if reduction else ()
            if node.lookups:
                later = _next_gathered(node, axes, lanes, 1 if reduction else _ROWS_AHEAD)
            elif is_busy:
                later = _next_row(node, [axis for axis in axes if axis not in inner])
            else:
                later = _next_patch(node, kernel, inner)
            if isinstance(later, Load):
                found.setdefault(node, later)
    return found


def _is_busy(reduction: Reduce, nodes: list[Node], lanes: Symbol | None) -> bool:
    inside = (x for x in nodes if not x.variables.isdisjoint(reduction.axes))
    return lanes not in reduction.variables and sum(map(cost.node_cost, inside)) >= _BUSY


def _next_gathered(node: Load, axes: list[Symbol], lanes: Symbol | None, step: int) -> Node | None:
    """The indices are really loaded, so they must stay within their tensor."""
    rows = [axis for axis in axes if any(axis in x.variables for x in node.operands)]
    if not rows or not lanes or lane_stride(node, lanes) != 1:
        return None
    return k.substitution({rows[-1]: minimum(rows[-1] + step, limit(rows[-1]) - 1)})(node)


def _next_row(node: Load, axes: list[Symbol]) -> Node | None:
    return k.substitution({axes[-1]: axes[-1] + 1})(node) if axes else None


def _next_patch(node: Load, kernel: Kernel, inner: tuple[Symbol, ...]) -> Node | None:
    """A crop is small patches with gaps between them, at each of which the hardware starts anew."""
    axes = [*(axis for axis in kernel.axes if axis not in inner), *inner]
    if len(axes) < 3 or node.variables != set(axes) or k.loop_variables(*map(limit, axes)):
        return None
    is_small = le(product(map(limit, axes[-2:])) * node.dtype.itemsize, _PATCH_BYTES)
    return None if is_small == 0 else k.substitution({axes[-3]: axes[-3] + is_small})(node)
