"""Recognises light reductions whose lanes lie along dense rows, with a column for each."""

from __future__ import annotations

from ....ir.expr import Size, Symbol, bounds
from ....ir.sizes import all_of, le
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride, node_cost
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, Reduce, limit

#: The fewest rows and columns that are worth a band.
_FEWEST_ROWS, _FEWEST_COLUMNS = 16, 128
#: A pass across a band takes so many rows of a group.
ROWS_IN_PASS, ROWS_IN_GROUP = 8, 128
#: The cost of a loop's body up to which it waits for memory.
_LIGHT = 12


def is_banded(kernel: Kernel, across: Symbol) -> Size:
    """Whether to go in bands. Memory is much faster in long runs than down a narrow strip."""
    loads, passes = _dense_loads(kernel, across), reductions_along(kernel, across)
    if not loads or any(slides(x, across) for x in loads) or across is not kernel.axes[-1]:
        return 0
    if any(len(x.axes) > 1 or not x.variables <= {*kernel.axes} for x in passes):
        return 0
    heights = [limit(x.axes[0]) for x in passes]
    if across in k.loop_variables(*heights):
        return 0
    return all_of(le(_FEWEST_COLUMNS, limit(across)), *(le(_FEWEST_ROWS, n) for n in heights))


def has_sliding_window(kernel: Kernel, across: Symbol) -> bool:
    return any(slides(x, across) for x in _dense_loads(kernel, across))


def slides(load: Load, across: Symbol) -> bool:
    """Whether it reads a window, which has moved by one element from each lane to the next."""
    return sum(lane_stride(load, axis) in (1, -1) for axis in load.variables | {across}) > 1


def reductions_along(kernel: Kernel, across: Symbol) -> list[Reduce]:
    """Those with a result for each lane. Each comes after those that it needs."""
    return [x for x in k.reductions(k.walk(kernel.roots)) if across in x.variables]


def _dense_loads(kernel: Kernel, across: Symbol) -> list[Load]:
    nodes = [node for node in k.walk(kernel.roots) if across in node.variables]
    passes = k.reductions(nodes)
    # A further loop is for the usual dtypes, and for rows that cannot be chunked.
    pays = all(r.dtype.kind in "fc" or r.is_ordered for r in passes)
    if kernel.joins_partials or len(passes) > 2 or not pays:
        return []
    if sum(map(node_cost, nodes)) > _LIGHT or bounds(limit(across))[1] < _FEWEST_COLUMNS:
        return []
    return [
        x
        for r in passes
        for x in k.outside_reductions([r.body])
        if isinstance(x, Load)
        and lane_stride(x, across) == 1
        and x.variables >= {*r.variables, *r.axes}
    ]
