"""Unrolls short axes, so that vectors can run along a long one."""

from __future__ import annotations

from dataclasses import replace

from ....ir import dtypes
from ....ir.dtypes import I64
from ....ir.expr import Symbol
from ....ir.scalar import REDUCTIONS
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import JAMMED, bounding_axes, is_short, lane_stride, node_cost, typical
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, Node, Reduce, limit
from . import cost
from .matmul import find_product
from .unflattening import unflatten

_LONGEST = 16
#: The most work, in additions, to which unrolling a parallel axis may bring one point.
_HEAVIEST = 600


def simplified(kernel: Kernel) -> Kernel:
    """With its axes cut, merged and unrolled as suits vectors best."""
    keeps_sums = (found := find_product(kernel)) and found.keeps_short_sums(_LONGEST)
    kernel = transforms.simplify(unflatten(kernel), 1 if keeps_sums else _LONGEST)
    kernel = kernel.rewritten(k.rewriting(_unrolled_search))
    nodes = list(k.walk(kernel.roots))
    if not kernel.is_parallel or len(kernel.axes) < 2:
        return kernel
    if reductions := k.reductions(nodes):
        return _jammed(kernel, reductions)
    loads = [x for x in nodes if isinstance(x, Load)]
    for axis in reversed(kernel.axes):
        is_inner = axis is kernel.axes[-1] or any(lane_stride(x, axis) == 1 for x in loads)
        if is_inner and (flat := _unrolled(kernel, axis)):
            return flat
    return kernel


def _jammed(kernel: Kernel, reductions: list[Reduce]) -> Kernel:
    """The components of a force, say, come from one loop, which computes each distance once."""
    axis = kernel.axes[-1]
    if not is_short(axis, JAMMED) or axis in bounding_axes(kernel):
        return kernel
    along = [x for x in reductions if axis in x.variables]
    inside = ((r, x) for r in along for x in k.walk([r.body]) if not isinstance(x, Load))
    shares = any(axis not in x.variables and x.variables & {*r.axes} for r, x in inside)
    return _copies_along(kernel, axis) if shares else kernel


def _unrolled(kernel: Kernel, axis: Symbol) -> Kernel | None:
    """At equal cost this wins, as it takes all that a line holds in one visit."""
    if not is_short(axis, _LONGEST) or axis in bounding_axes(kernel):
        return None
    flat = _copies_along(kernel, axis)
    is_light = sum(map(node_cost, k.walk(flat.roots))) <= _HEAVIEST
    return (
        flat if is_light and cost.best_axis(flat)[0] <= 1.01 * cost.best_axis(kernel)[0] else None
    )


def _copies_along(kernel: Kernel, axis: Symbol) -> Kernel:
    copies = (kernel.substituted({axis: n}) for n in range(typical(limit(axis))))
    stores = tuple(store for copy in copies for store in copy.stores)
    axes = tuple(other for other in kernel.axes if other is not axis)
    return transforms.collapse(replace(kernel, axes=axes, stores=stores))


def _unrolled_search(node: Node) -> Node:
    """A short argmax or argmin, as a chain of choices. The first extreme, or NaN, wins."""
    if not isinstance(node, Reduce) or not REDUCTIONS[node.fn].gives_index or len(node.axes) != 1:
        return node
    (axis,), size = node.axes, limit(node.axes[0])
    if not isinstance(size, int) or not 0 < size <= _LONGEST or node.body.dtype.kind == "c":
        return node
    if size * sum(map(node_cost, k.walk([node.body]))) > _HEAVIEST:
        return node
    best, *others = (k.substitution({axis: n})(node.body) for n in range(size))
    # As narrow as the values, so as to share their masks.
    at = k.const(I64 if best.dtype.itemsize == 8 else dtypes.parse("i32"), 0)
    for n, x in enumerate(others, 1):
        pair = (x, best) if node.fn == "argmax" else (best, x)
        stays = k.apply(
            "bitwise_or", k.apply("less_equal", *pair), k.apply("not_equal", best, best)
        )
        best, at = (
            k.apply("where", stays, best, x),
            k.apply("where", stays, at, k.const(at.dtype, n)),
        )
    return k.cast(at, I64)
