"""One element of an op's result, as a kernel node."""

from __future__ import annotations

from ...ir.dtypes import BOOL
from ...ir.graph import Operation
from ...ir.sizes import all_of, le, lt
from ...ir.slices import slides_of
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Indices, Node
from ..rounding.contraction import is_contracted
from .index_maps import Access
from .kinds import Scope
from .powers import power


def position(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    return k.index_value(at[0], scope.lookups(at))


def size(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    return k.index_value(scope.size(op["value"]), {})


def first_operand(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    """The index map has done all the work."""
    return scope.node(op.operands[0], access.operands[0])


def tap(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    x, *fill = scope.operands(op, access)
    source = op.operands[0].type.shape
    inside = all_of(
        *(
            all_of(le(0, i := slide.position(at[slide.axis], n)), lt(i, source[slide.axis]))
            for slide, n in zip(slides_of(op.attributes), at[len(source) :], strict=True)
            if slide.is_padded
        )
    )
    if isinstance(inside, int):
        return x if inside else fill[0]
    return k.apply("where", k.cast(k.index_value(inside, scope.lookups(at)), BOOL), x, *fill)


def conversion(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    return k.cast(first_operand(op, at, access, scope), op["dtype"], op.name)


def scalar_op(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    operands = scope.operands(op, access)
    # A product from before a write, a loop or a branch has been stored, and so rounded.
    if any(
        is_contracted(x) and k.is_real_product(y)
        for x, y in zip(op.operands, operands, strict=True)
    ):
        return _contracted(op, *operands)
    return power(*operands) if op["fn"] == "pow" else k.apply(op["fn"], *operands)


def _contracted(op: Operation, x: Node, y: Node) -> Node:
    """`x + y` or `x - y`, one of which is a product that must not be rounded."""

    def signed(z: Node) -> Node:
        return z if op["fn"] == "add" else k.apply("negative", z)

    if is_contracted(op.operands[0]):
        a, b = x.operands
        return k.multiply_add(a, b, signed(y))
    a, b = y.operands
    return k.multiply_add(signed(a), b, x)
