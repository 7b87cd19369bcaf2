"""Which loads prefetch, where the hardware cannot see what is coming or is left idle."""

from __future__ import annotations

from ....ir.expr import Size, Symbol, product, symbols_of
from ....ir.sizes import le, minimum, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride, node_cost
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, Node, Reduce, limit

#: How many rows ahead to fetch, where each point gathers just one, and in a tile.
_ROWS_AHEAD, _TILE_ROWS_AHEAD = 8, 4
#: A pass over a row with an op that costs this much has time to fetch the next row.
_BUSY = 12
_PATCH_BYTES = 8192
#: More loads of one tensor are a window, most of which the last point has read.
_MOST_PATCHES = 4
_COLUMNS_AHEAD, _WINDOWS_AHEAD = 128, 2
#: Stands for the sizes that are not known, in finding which taps overlap.
_ANY_SIZE = 1000


def prefetches(kernel: Kernel, lanes: Symbol | None) -> dict[Node, list[Load]]:
    """For a node, the loads of a later point whose lines should be fetched when it is computed."""
    found: dict[Node, list[Node | None]] = {}
    outermost = k.reductions(k.outside_reductions(kernel.roots))
    for reduction in [None, *k.reductions(k.walk(kernel.roots))]:
        nodes = list(k.outside_reductions([reduction.body] if reduction else kernel.roots))
        loads = [x for x in nodes if isinstance(x, Load) and not k.reductions(k.walk([x]))]
        for x in loads:
            if x.lookups:
                later = _next_gathered(x, kernel, lanes, 1 if reduction else _ROWS_AHEAD)
            elif kernel.tile_of != 0:
                later = _further_down(x, kernel)
            elif len(window := [y for y in loads if y.buffer is x.buffer]) > _MOST_PATCHES:
                later = _next_window(x, window, kernel)
            else:
                later = _next_patch(x, kernel, reduction.axes if reduction else ())
            found.setdefault(x, [later])
        if reduction in outermost and lanes not in reduction.variables:
            inside = [x for x in nodes if not x.variables.isdisjoint(reduction.axes)]
            busiest = max(inside, key=node_cost, default=reduction)
            if node_cost(busiest) >= _BUSY:
                rows: list[Node] = [x for x in loads if x in inside and not x.lookups]
                rows += (k.load(store.buffer, store.offset, {}) for store in kernel.stores)
                found[busiest] = [_next_row(x, kernel, reduction) for x in rows]
    if lanes and outermost and kernel.axes[-2:] == (lanes, *outermost[-1].axes):
        found |= _next_strip(kernel, lanes, outermost[-1])
    return {node: [x for x in later if isinstance(x, Load)] for node, later in found.items()}


def _next_gathered(node: Load, kernel: Kernel, lanes: Symbol | None, step: int) -> Node | None:
    """The indices are really loaded, so they must stay within their tensor."""
    rows = [axis for axis in kernel.axes if any(axis in x.variables for x in node.operands)]
    if not rows or not lanes or lane_stride(node, lanes) != 1:
        return None
    return k.substitution({rows[-1]: minimum(rows[-1] + step, limit(rows[-1]) - 1)})(node)


def _next_row(node: Node, kernel: Kernel, reduction: Reduce) -> Node | None:
    rows = [axis for axis in kernel.axes if axis in node.variables & reduction.variables]
    if not rows or not node.variables <= {*reduction.variables, *reduction.axes}:
        return None
    return k.substitution({rows[-1]: rows[-1] + 1})(node)


def _next_strip(kernel: Kernel, lanes: Symbol, last: Reduce) -> dict[Node, list[Node | None]]:
    """The last pass down a strip of columns fetches what a later strip will read and write."""
    nodes = (x for x in k.outside_reductions([last.body]) if x.variables >= {lanes, *last.axes})
    loads: list[Node] = [x for x in nodes if isinstance(x, Load) and not x.lookups]
    stores = [k.load(store.buffer, store.offset, {}) for store in kernel.stores]
    later = k.substitution({lanes: lanes + _COLUMNS_AHEAD})
    return {first: [*map(later, loads + stores)] for first in loads[:1]}


def _further_down(node: Load, kernel: Kernel) -> Node | None:
    """The rows of a tile are too short for the hardware to follow."""
    row = kernel.axes[0]
    return k.substitution({row: row + _TILE_ROWS_AHEAD})(node) if row in node.variables else None


def _next_window(node: Load, window: list[Load], kernel: Kernel) -> Node | None:
    """Only a tap that reaches new pixels. Lanes step across those, which hides their order."""
    if len(kernel.axes) < 3 or node.variables != {*kernel.axes} or any(x.lookups for x in window):
        return None
    *_, row, pixel, _ = kernel.axes
    inside: dict[Symbol, Size] = dict.fromkeys(symbols_of(*(x.index for x in window)), _ANY_SIZE)
    inside |= dict.fromkeys(kernel.axes, 1)
    seen = {substitute(x.index, inside | {axis: 0}) for x in window for axis in (row, pixel)}
    is_new = substitute(node.index, inside) not in seen
    return k.substitution({pixel: pixel + _WINDOWS_AHEAD})(node) if is_new else None


def _next_patch(node: Load, kernel: Kernel, inner: tuple[Symbol, ...]) -> Node | None:
    """A crop is small patches with gaps between them, at each of which the hardware starts anew."""
    axes = [*(axis for axis in kernel.axes if axis not in inner), *inner]
    if len(axes) < 3 or node.variables != set(axes) or k.loop_variables(*map(limit, axes)):
        return None
    is_small = le(product(map(limit, axes[-2:])) * node.dtype.itemsize, _PATCH_BYTES)
    return None if is_small == 0 else k.substitution({axes[-3]: axes[-3] + is_small})(node)
