"""One element of an op's result, as a kernel node."""

from __future__ import annotations

from collections.abc import Callable

from ...ir.graph import Operation, Value
from ...ir.ops import OPS
from ..kernel_ir import kernel as k
from ..kernel_ir.kernel import Indices, Node
from ..rounding.contraction import is_contracted
from .index_maps import Access


def element(
    op: Operation,
    at: Indices,
    access: Access,
    node: Callable[[Value, Indices], Node],
    lookups: Callable[[Indices], k.Bindings],
) -> Node:
    """`node` gives the elements of the operands, and `lookups` the values of those in indices."""
    if op.name in ("iota", "size"):
        return k.index_value(at[0] if at else op["value"], lookups(at))
    pairs = zip(op.operands, access.operands, strict=True)
    if op.name == "gather" or OPS[op.name].view:
        return node(*next(pairs))
    operands = [node(x, indices) for x, indices in pairs]
    if op.name == "cast":
        return k.cast(operands[0], op["dtype"])
    if any(map(is_contracted, op.operands)):
        return _contracted(op, *operands)
    if op.name == "map":
        return k.apply(op["fn"], *operands)
    if op.name == "matmul":
        return k.reduce("sum", access.axes, k.apply("multiply", *operands), dot=True)
    return k.reduce(op["fn"], access.axes, operands[0])


def _contracted(op: Operation, x: Node, y: Node) -> Node:
    """`x + y` or `x - y`, one of which is a product that must not be rounded."""

    def signed(z: Node) -> Node:
        return z if op["fn"] == "add" else k.apply("negative", z)

    if is_contracted(op.operands[0]):
        a, b = x.operands
        return k.multiply_add(a, b, signed(y))
    a, b = y.operands
    return k.multiply_add(signed(a), b, x)
