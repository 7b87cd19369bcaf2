"""Questions about a kernel's loops and accesses that every back end asks."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.expr import Size, Symbol, bounds, product, symbols_of
from ...ir.scalar import SCALAR_OPS
from ...ir.sizes import ceildiv, stride_of, substitute
from . import nodes as k
from .kernel import Kernel
from .nodes import Apply, Buffer, Const, Indexed, Node, limit

#: What we take a size to be when we know nothing about it.
_TYPICAL_SIZE = 1000
#: The scalar ops of `divmod`. For integers they are a few products, and cost so many additions.
DIVISIONS, _INTEGER_DIVISION = ("floor_divide", "remainder"), 10
#: The results along an axis of up to this many can share the loops of their reductions.
JAMMED = 8
#: The scalar ops by which a product applies a zero point and a scale to narrow weights.
WIDENING_STEPS = ("add", "subtract", "multiply")


def node_cost(node: Node) -> int:
    """In additions, for one scalar or one dense vector."""
    if isinstance(node, Apply) and node.fn in DIVISIONS and node.dtype.kind in "iu":
        return _INTEGER_DIVISION
    if isinstance(node, Apply) and node.fn in SCALAR_OPS:
        return SCALAR_OPS[node.fn].cost
    if isinstance(node, Apply) and node.fn == "multiply_add":
        return 2
    return 0 if isinstance(node, Const) else 1


def typical(size: Size) -> int:
    return size if isinstance(size, int) else max(min(bounds(size)[1], _TYPICAL_SIZE), 1)


def is_short(axis: Symbol, most: int) -> bool:
    """Whether its length is known, and from 1 to `most`."""
    return isinstance(size := limit(axis), int) and 0 < size <= most


def longest(size: Size) -> Size:
    """The size of the first chunk of a split axis, where the last may be shorter."""
    return substitute(size, dict.fromkeys(k.loop_variables(size), 0))


def extent(axis: Symbol, step: int) -> Size:
    return ceildiv(limit(axis), step)


def point_count(axes: Sequence[Symbol], width: int) -> Size:
    """The points of `axes`, where one point covers `width` elements along the last."""
    return product([*map(limit, axes[:-1]), *(extent(axis, width) for axis in axes[-1:])])


def lane_stride(node: Indexed, axis: Symbol) -> Size | None:
    """The distance between neighbours along `axis`, or None if it varies."""
    looked_up = any(axis in operand.variables for operand in node.operands)
    return None if looked_up else stride_of(node.index, axis)


def is_along_rows(stride: Size, buffer: Buffer) -> bool:
    """Whether it is a known number of elements of a row."""
    return symbols_of(stride) <= symbols_of(*buffer.strides[-1:])


def bounding_axes(kernel: Kernel) -> frozenset[Symbol]:
    """The axes that some loop's length depends on. They cannot go across vector lanes."""
    inside = k.reductions(k.walk(kernel.roots))
    return k.loop_variables(*map(limit, [*kernel.axes, *(axis for r in inside for axis in r.axes)]))


def matmul_axes(kernel: Kernel) -> tuple[Symbol, Symbol] | None:
    """The rows and the columns, if all the kernel's reductions are products of two matrices."""
    dots = k.reductions(k.outside_reductions(kernel.roots))
    if not dots or not all(dot.dot and len(dot.body.operands) == 2 for dot in dots):
        return None
    found: set[tuple[Symbol, ...]] = set()
    for dot in dots:
        x, y = (operand.variables for operand in dot.body.operands)
        own = [[axis for axis in kernel.axes if axis in only][-1:] for only in (x - y, y - x)]
        found.add(tuple(sorted(own[0] + own[1], key=kernel.axes.index)))
    axes = found.pop()
    return (axes[0], axes[1]) if len(axes) == 2 and not found else None


def row_depth(kernel: Kernel) -> int:
    """How many axes lie outside every reduction. Splitting the others would repeat a reduction."""
    depths = (
        max((kernel.axes.index(v) + 1 for v in r.variables), default=0)
        for r in k.reductions(k.outside_reductions(kernel.roots))
    )
    return min(depths, default=len(kernel.axes))
