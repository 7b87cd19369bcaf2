"""What a kernel becomes when its arguments are known to lie in some way."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import Size, Symbol, bounds, product, total
from ....ir.shapes import dense_strides
from ....ir.sizes import all_of, any_of, eq, le, lt, maximum, minimum, select, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import bounding_axes, row_depth
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Buffer, Index, Node, Reduce, limit

#: Vectors gain nothing from a dense axis that is shorter.
_SHORTEST_COLUMN = 8
#: The test for any order of axes grows with the square of the rank.
_HIGHEST_PERMUTED_RANK = 4


class Version(NamedTuple):
    condition: Size
    kernel: Kernel


def strided_arguments(kernel: Kernel) -> list[Buffer]:
    """Those that it steps through along their last axis, whatever the stride of that."""
    used = kernel.symbols()
    return [x for x in kernel.buffers() if x.kind == "argument" and {*x.strides[-1:]} & {*used}]


def row_major(kernel: Kernel, arguments: Iterable[Buffer] | None = None) -> Version:
    """For when the last axis is dense: that of each argument, or of those that are given."""
    strides = (
        x.strides[-1] for x in (strided_arguments(kernel) if arguments is None else arguments)
    )
    return _assuming(kernel, {x: 1 for x in strides if isinstance(x, Symbol)})


def column_major(kernel: Kernel) -> Version | None:
    """For matrices with dense columns, and for more axes in Fortran order. Loops follow memory."""
    arguments, used = strided_arguments(kernel), kernel.symbols()
    tensors = [x for x in arguments if sum(stride in used for stride in x.strides) > 1]
    if not tensors or not kernel.is_parallel:
        return None
    known: dict[Size, Size] = {x.strides[-1]: 1 for x in arguments}
    for x in tensors:
        del known[x.strides[-1]]
        steps = dense_strides(x.shape[::-1])[::-1] if len(x.shape) > 2 else (1,)
        known |= dict(zip(x.strides, steps, strict=False))
    condition, kernel = _assuming(kernel, {x: known[x] for x in used if x in known})
    are_long = (le(_SHORTEST_COLUMN, x.shape[0]) for x in tensors)
    return Version(all_of(condition, *are_long), _in_memory_order(kernel, tensors))


def flat(kernel: Kernel) -> Version | None:
    """For a kernel that takes elements in any order, such as a sum of all or an update of each.

    One loop serves all arguments that fill their memory alike, however their axes are permuted or
    reversed.
    """
    if not (arguments := strided_arguments(kernel)) or not kernel.is_parallel:
        return None
    first, collapsed = arguments[0], transforms.collapse(transforms.assume_dense(kernel)[1])
    axis, *others = {*collapsed.variables()} or [None]
    if not axis or others or limit(axis) != product(first.shape):
        return None
    if len(first.shape) > _HIGHEST_PERMUTED_RANK or any(x.shape != first.shape for x in arguments):
        return None
    if any(_sees_order(x) for x in k.walk(collapsed.roots)):
        return None
    moving = [(x, at) for x, at in collapsed.places() if k.loop_variables(at)]
    if any(x not in arguments or at != axis for x, at in moving):
        return None
    pairs = (pair for x in arguments[1:] for pair in zip(x.strides, first.strides, strict=True))
    lowest = total(minimum(0, s) * (n - 1) for s, n in zip(first.strides, first.shape, strict=True))

    def moved(at: Size) -> Size:
        return at + lowest if at is axis else at

    def move(node: Node) -> Node:
        return k.rebuilt(node, (), moved(node.index)) if isinstance(node, k.Load) else node

    condition = all_of(_fills_memory(first), *(eq(x, y) for x, y in pairs))
    return Version(condition, collapsed.rewritten(k.rewriting(move), moved))


def _assuming(kernel: Kernel, strides: Mapping[Symbol, Size]) -> Version:
    return Version(all_of(*map(eq, strides, strides.values())), kernel.substituted(strides))


def _sees_order(node: Node) -> bool:
    if isinstance(node, Reduce):
        return node.sees_order
    if isinstance(node, k.Indexed) and node.lookups:
        return True
    return isinstance(node, Index) and bool(node.variables)


def _fills_memory(x: Buffer) -> Size:
    """Each stride is the product of the sizes that have smaller ones. The later axis wins a tie."""
    axes = [(maximum(s, -s), n) for s, n in zip(x.strides, x.shape, strict=True) if n != 1]

    def inside(axis: int) -> Size:
        return product(
            select((le if other > axis else lt)(step, axes[axis][0]), size, 1)
            for other, (step, size) in enumerate(axes)
            if other != axis
        )

    return all_of(*(any_of(eq(s, inside(n)), eq(size, 1)) for n, (s, size) in enumerate(axes)))


def _in_memory_order(kernel: Kernel, tensors: Sequence[Buffer]) -> Kernel:
    """Interchanges loops, so that a smaller stride in one of `tensors` is further in."""
    offsets = [at for x, at in kernel.places() if x in tensors]

    def outwardness(axis: Symbol) -> float:
        """In Fortran order, each stride has one factor more than that of the axis before."""
        strides = [x for at in offsets if (x := stride_of(at, axis)) is not None and x != 0]
        return min((max(map(abs, bounds(x))) for x in strides), default=math.inf)

    def ordered(axes: Sequence[Symbol]) -> tuple[Symbol, ...]:
        return tuple(sorted(axes, key=outwardness, reverse=True))

    def interchange(node: Node) -> Node:
        if not isinstance(node, Reduce) or _sees_order(node):
            return node
        return k.reduce(node.fn, ordered(node.axes), node.body, node.dot)

    if bounding_axes(kernel):
        return kernel
    kernel = kernel.rewritten(k.rewriting(interchange))
    rows = row_depth(kernel)
    return replace(kernel, axes=(*ordered(kernel.axes[:rows]), *ordered(kernel.axes[rows:])))
