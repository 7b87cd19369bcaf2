"""A size as a kernel's expression, where some of its symbols stand for the values of nodes."""

from __future__ import annotations

from collections.abc import Mapping
from functools import reduce

from ...ir.dtypes import BOOL, I64
from ...ir.expr import Call, Size, Symbol, polynomial, symbols_of, terms
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Node

_SCALAR_OPS = {
    "min": "minimum",
    "max": "maximum",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "lt": "less",
    "le": "less_equal",
    "eq": "equal",
}


def size_node(x: Size, values: Mapping[Symbol, Node]) -> Node:
    """An i64, which wraps where the size would overflow."""
    if isinstance(x, int):
        return k.const(I64, (x + 2**63) % 2**64 - 2**63)
    if x.symbols.isdisjoint(values):
        return k.index_value(x, {})
    if isinstance(x, Symbol):
        return k.cast(values[x], I64)
    if isinstance(x, Call):
        return _call(x, values)
    known = {atoms: n for atoms, n in terms(x).items() if symbols_of(*atoms).isdisjoint(values)}
    products: list[list[Size]] = [[polynomial(known)]] * bool(known)
    products[:0] = (
        [*atoms, *[n] * (n != 1)] for atoms, n in terms(x).items() if atoms not in known
    )
    return _folded(
        "add", [_folded("multiply", [size_node(y, values) for y in p]) for p in products]
    )


def truth(x: Node) -> Node:
    is_widened = isinstance(x, k.Apply) and x.fn == "cast" and x.operands[0].dtype == BOOL
    return x.operands[0] if is_widened else k.cast(x, BOOL)


def _call(x: Call, values: Mapping[Symbol, Node]) -> Node:
    first, *others = (size_node(argument, values) for argument in x.arguments)
    match x.function, x.arguments[1]:
        case "select", _:
            return k.apply("where", truth(first), *others)
        case "floordiv", int(n) if n > 0 and n.bit_count() == 1:
            return k.apply("bitwise_right_shift", first, k.const(I64, n.bit_length() - 1))
        case "mod", int(n) if n > 0 and n.bit_count() == 1:
            return k.apply("bitwise_and", first, k.const(I64, n - 1))
    return k.cast(_folded(_SCALAR_OPS[x.function], [first, *others]), I64)


def _folded(fn: str, nodes: list[Node]) -> Node:
    return reduce(lambda x, y: k.apply(fn, x, y), nodes)
