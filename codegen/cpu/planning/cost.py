"""A rough model of what a kernel costs, which picks vector axes and says when threads pay.

It is the same for every instruction-set level, so all levels share one host plan.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from ....ir.expr import Expr, Size, Symbol, bounds
from ....ir.scalar import REDUCTIONS
from ....ir.sizes import stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import (
    bounding_axes,
    is_along_rows,
    lane_stride,
    longest,
    node_cost,
    typical,
)
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Load, Node, Reduce, limit
from ..interleaving import neighbours, piece_lanes
from ..memory import can_shuffle
from ..tasks import Workload

_LANES = 8
_HORIZONTAL_COST = 8
#: Each step of an ordered product waits this long for the last, unless lanes hold several products.
_LATENCY = 4
#: To load or store one field of several, through shuffles.
_FIELD_COST = 4
#: An axis of unknown length that has no more elements than this gets no lanes.
FEW = 6


def best_axis(kernel: Kernel) -> tuple[float, Symbol | None]:
    """The parallel axis to run across lanes, or None to leave the lanes to the reductions."""
    bounding = bounding_axes(kernel)
    choices = [None, *(axis for axis in _long(kernel.axes) if axis not in bounding)]

    def estimate(axis: Symbol | None) -> float:
        fields = {x for run in store_runs(kernel.stores, axis) for x in run} if axis else ()
        stores = sum(
            1
            if not axis or stride_of(x.offset, axis) == 1
            else _FIELD_COST
            if x in fields
            else 2 * _LANES
            for x in kernel.stores
        )
        return _estimate(kernel.roots, axis) + stores * _steps(kernel.axes, axis)

    return min(((estimate(axis), axis) for axis in choices), key=lambda choice: choice[0])


@lru_cache(maxsize=1024)
def best_reduction_axis(node: Reduce) -> tuple[float, Symbol | None]:
    """The same choice for a reduction whose result is a scalar."""

    def estimate(axis: Symbol | None) -> float:
        folding = _HORIZONTAL_COST * (5 if REDUCTIONS[node.fn].gives_index else 1)
        horizontal = folding * _steps(node.variables, None) if axis else 0
        waiting = _LATENCY * _steps({*node.variables, *node.axes}, None) * node.is_ordered
        return _reduction_estimate(node, axis) + horizontal + waiting

    choices = [*_long(node.axes[-1:] if node.is_ordered else node.axes), None]
    return min(((estimate(axis), axis) for axis in choices), key=lambda choice: choice[0])


def _long(axes: Sequence[Symbol]) -> Iterator[Symbol]:
    """From the innermost out."""
    return (x for x in reversed(axes) if isinstance(limit(x), int) or bounds(limit(x))[1] > FEW)


def _estimate(roots: Iterable[Node], axis: Symbol | None, within: Reduce | None = None) -> float:
    total, nodes = 0.0, list(k.outside_reductions(roots))
    fields = {x for run in load_runs(nodes, axis) for x in run} if axis else ()
    for node in nodes:
        across, loops = axis in node.variables, node.variables
        if within and not loops.isdisjoint(within.axes):
            loops |= within.variables  # It cannot leave the reduction, and is repeated with it.
        if isinstance(node, Reduce):
            total += _reduction_estimate(node, axis) if across else best_reduction_axis(node)[0]
        elif axis and across and isinstance(node, Load):
            each = _FIELD_COST if node in fields else _load_cost(node, axis)
            total += each * _steps(loops, axis)
        else:
            total += node_cost(node) * _steps(loops, axis)
    return total


@lru_cache(maxsize=1024)
def _reduction_estimate(node: Reduce, axis: Symbol | None) -> float:
    return _estimate([node.body], axis, node) + _steps({*node.variables, *node.axes}, axis)


def load_runs(nodes: Iterable[Node], axis: Symbol) -> Iterator[list[Load]]:
    """The loads that `interleaving` can do together, with `axis` across the lanes."""
    loads = (x for x in nodes if isinstance(x, Load) and axis in x.variables and not x.lookups)
    apart = (x for x in loads if not can_shuffle(lane_stride(x, axis)))
    for buffer, run in neighbours((x.buffer, x.index, x) for x in apart):
        if 1 < piece_lanes(buffer.dtype.itemsize) <= len(run):
            yield run


def store_runs(stores: Iterable[Store], axis: Symbol) -> Iterator[list[Store]]:
    apart = (x for x in stores if stride_of(x.offset, axis) != 1)
    return (run for _, run in neighbours((x.buffer, x.offset, x) for x in apart) if len(run) > 1)


def _load_cost(node: Load, axis: Symbol) -> float:
    """Lanes that are picked from one row may well share lines."""
    stride = lane_stride(node, axis)
    if isinstance(stride, int) and can_shuffle(stride):
        return 1 if stride == 1 else 1 + abs(stride)
    is_near = isinstance(stride, Expr) and is_along_rows(stride, node.buffer)
    return _LANES if is_near else 1.5 * _LANES


def _steps(variables: Iterable[Symbol], axis: Symbol | None) -> float:
    sizes = ((typical(limit(v)), v is axis) for v in variables)
    return math.prod(float(math.ceil(size / _LANES) if across else size) for size, across in sizes)


def work(kernel: Kernel) -> Workload:
    def sizes(variables: Iterable[Symbol]) -> tuple[Size, ...]:
        return tuple(longest(limit(v)) for v in sorted(kernel.loops_over(variables), key=str))

    weights = Counter({sizes(kernel.axes): 1 + len(kernel.stores)})
    for node in k.walk(kernel.roots):
        inner = node.axes if isinstance(node, Reduce) else ()
        weights[sizes({*node.variables, *inner})] += node_cost(node) * max(
            node.dtype.itemsize // 4, 1
        )
    return +weights
