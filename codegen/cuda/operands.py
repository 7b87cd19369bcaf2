"""The operands of a product, and the narrow values that they are widened from."""

from __future__ import annotations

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
        if (
            first is not None
            and second is not None
            and dot.dtype == F32
            and dtypes.is_half(first)
            and first == second
        ):
            return Factors(narrowed(x, first), narrowed(y, second), F32)
        is_word = dot.dtype.kind in "iu" and dot.dtype.itemsize <= I32.itemsize
        if (
            first is not None
            and second is not None
            and is_word
            and _is_byte(first)
            and _is_byte(second)
        ):
            return Factors(narrowed(x, first), narrowed(y, second), I32)  # Both wrap alike.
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
    if isinstance(node, Const):
        return k.const(dtype, np.array(node.value, node.dtype).astype(dtype).item())
    if is_choice(node):
        condition, x, y = node.operands
        return k.apply("where", condition, narrowed(x, dtype), narrowed(y, dtype))
    return _source(node)


def is_choice(node: Node) -> bool:
    return isinstance(node, Apply) and node.fn == "where"


def _leaves(node: Node) -> list[Node]:
    return [y for x in node.operands[1:] for y in _leaves(x)] if is_choice(node) else [node]


def _source(node: Node) -> Node:
    is_cast = isinstance(node, Apply) and node.fn == "cast"
    return (
        node.operands[0]
        if is_cast and node.operands[0].dtype.itemsize < node.dtype.itemsize
        else node
    )


def _is_byte(dtype: DType) -> bool:
    return dtype.kind in "iu" and dtype.itemsize == 1
