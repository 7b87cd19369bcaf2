"""The operands of a product, and the narrow values that they are widened from."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from ...ir import dtypes
from ...ir.dtypes import F32, I32, DType
from ...ir.expr import Symbol
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Apply, Const, Node, Reduce


class Factors(NamedTuple):
    """A dot's two operands as they are staged, and the dtype of its running sums."""

    rows: Node
    columns: Node
    sums: DType

    @staticmethod
    def of(dot: Reduce, row: Symbol) -> Factors:
        x, y = sorted(dot.body.operands, key=lambda x: row not in x.variables)
        first, second = narrow_dtype(x), narrow_dtype(y)
        if first is None or second is None:
            return Factors(x, y, dot.dtype)
        if dot.dtype == F32 and first == second:
            return Factors(narrowed(x, first), narrowed(y, second), F32)
        if dot.dtype.kind in "iu" and dot.dtype.itemsize <= I32.itemsize:  # They wrap alike.
            return Factors(narrowed(x, first), narrowed(y, second), I32)
        return Factors(x, y, dot.dtype)

    @property
    def are_narrow(self) -> bool:
        """Whether tensor cores take them."""
        return self.sums != self.rows.dtype

    @property
    def are_bytes(self) -> bool:
        return self.are_narrow and self.sums == I32


def narrow_dtype(node: Node) -> DType | None:
    """A half float or a byte that holds all of its values, if that can be seen."""
    leaves = _leaves(node)
    sources = {_source(x).dtype for x in leaves if not isinstance(x, Const)}
    if len(sources) != 1:
        return None
    (dtype,) = sources
    is_exact = node.dtype in (dtype, F32) if dtypes.is_half(dtype) else node.dtype.kind in "iu"
    if not is_exact or not (dtypes.is_half(dtype) or _is_byte(dtype)):
        return None
    with np.errstate(all="ignore"):
        constants = [np.array(x.value, x.dtype) for x in leaves if isinstance(x, Const)]
        return dtype if all(x.astype(dtype).astype(x.dtype) == x for x in constants) else None


def narrowed(node: Node, dtype: DType) -> Node:
    """`dtype` is its `narrow_dtype`."""

    @cache
    def narrow(node: Node) -> Node:
        if isinstance(node, Const):
            return k.const(dtype, np.array(node.value, node.dtype).astype(dtype).item())
        if is_choice(node):
            return k.apply("where", node.operands[0], *map(narrow, node.operands[1:]))
        return _source(node)

    return narrow(node)


def is_choice(node: Node) -> bool:
    return isinstance(node, Apply) and node.fn == "where"


def _leaves(node: Node) -> list[Node]:
    """What it chooses among."""
    found = [node]
    for x in found:
        found += [y for y in {*x.operands[1:]} if y not in found] if is_choice(x) else []
    return [x for x in found if not is_choice(x)]


def _source(node: Node) -> Node:
    """What it is widened from, or else itself."""
    if not isinstance(node, Apply) or node.fn != "cast":
        return node
    return min(node, node.operands[0], key=lambda x: x.dtype.itemsize)


def _is_byte(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1
