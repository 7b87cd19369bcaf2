"""A rough model of what a kernel costs, which picks vector axes and says when threads pay.

It is the same for every instruction-set level, so all levels share one host plan.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from ...ir.expr import Size, Symbol
from ...ir.scalar import SCALAR_OPS
from ...ir.sizes import stride_of
from .. import kernel as k
from ..analysis import bounding_axes, lane_stride, longest, typical
from ..kernel import Apply, Const, Kernel, Load, Node, Reduce, limit
from .memory import can_shuffle

#: The work in one task, in additions: about ten microseconds, which dwarfs handing it over.
GRAIN = 1 << 17
#: The elements to sort, or to search for, that are about as much work.
KEYS_PER_TASK = 1 << 11
_LANES = 8
_HORIZONTAL_COST = 8


def node_cost(node: Node) -> int:
    """For one scalar, or one dense vector."""
    if isinstance(node, Apply) and node.fn in SCALAR_OPS:
        return SCALAR_OPS[node.fn].cost
    return 0 if isinstance(node, Const) else 1


def best_axis(kernel: Kernel) -> tuple[float, Symbol | None]:
    """The parallel axis to run across lanes, or None to leave the lanes to the reductions."""
    bounding = bounding_axes(kernel)
    choices = [None, *(axis for axis in reversed(kernel.axes) if axis not in bounding)]

    def estimate(axis: Symbol | None) -> float:
        strides = [stride_of(store.offset, axis) if axis else 1 for store in kernel.stores]
        stores = sum(1 if stride == 1 else 2 * _LANES for stride in strides)
        return _estimate(kernel.roots, axis) + stores * _steps(kernel.axes, axis)

    return min(((estimate(axis), axis) for axis in choices), key=lambda choice: choice[0])


@lru_cache(maxsize=1024)
def best_reduction_axis(node: Reduce) -> tuple[float, Symbol | None]:
    """The same choice for a reduction whose result is a scalar."""

    def estimate(axis: Symbol | None) -> float:
        horizontal = _HORIZONTAL_COST * _steps(node.variables, None) if axis else 0
        return _reduction_estimate(node, axis) + horizontal

    choices = [*reversed(node.axes), None]
    return min(((estimate(axis), axis) for axis in choices), key=lambda choice: choice[0])


def _estimate(roots: Iterable[Node], axis: Symbol | None, within: Reduce | None = None) -> float:
    total = 0.0
    for node in k.outside_reductions(roots):
        across, loops = axis in node.variables, node.variables
        if within and not loops.isdisjoint(within.axes):
            loops |= within.variables  # It cannot leave the reduction, and is repeated with it.
        if isinstance(node, Reduce):
            total += _reduction_estimate(node, axis) if across else best_reduction_axis(node)[0]
        elif axis and across and isinstance(node, Load):
            total += _load_cost(lane_stride(node, axis)) * _steps(loops, axis)
        else:
            total += node_cost(node) * _steps(loops, axis)
    return total


@lru_cache(maxsize=1024)
def _reduction_estimate(node: Reduce, axis: Symbol | None) -> float:
    return _estimate([node.body], axis, node) + _steps({*node.variables, *node.axes}, axis)


def _load_cost(stride: Size | None) -> float:
    if isinstance(stride, int) and can_shuffle(stride):
        return 1 if stride == 1 else 2 * abs(stride)
    return 1.5 * _LANES


def _steps(variables: Iterable[Symbol], axis: Symbol | None) -> float:
    sizes = ((typical(limit(v)), v is axis) for v in variables)
    return math.prod(float(math.ceil(size / _LANES) if across else size) for size, across in sizes)


def work(kernel: Kernel) -> Counter[tuple[Size, ...]]:
    """The run-time cost in additions: a weight for the product of each tuple of sizes."""

    def sizes(variables: Iterable[Symbol]) -> tuple[Size, ...]:
        return tuple(longest(limit(v)) for v in sorted(variables, key=str))

    weights = Counter({sizes(kernel.axes): 1 + len(kernel.stores)})
    for node in k.walk(kernel.roots):
        inner = node.axes if isinstance(node, Reduce) else ()
        weights[sizes({*node.variables, *inner})] += node_cost(node) * max(
            node.dtype.itemsize // 4, 1
        )
    return +weights
