"""Applies a scalar op to operands of mixed dtypes, by NumPy 2's rules."""

from __future__ import annotations

import operator
from functools import lru_cache
from typing import Any

import numpy as np

from ...ir import dtypes
from ...ir.dtypes import BOOL, U64, DType
from ...ir.scalar import SCALAR_OPS
from .array import Array, Either
from .backend import backend_of
from .number import Number
from .operands import (
    Operand,
    as_dtype,
    common_dtype,
    converted,
    operand,
    promoted,
    promotes_as,
    tensor,
)

#: For an op whose reference is no ufunc, one that promotes in the same way.
_PROMOTES_LIKE = {
    "pow": np.power,
    "nextafter": np.nextafter,
    **dict.fromkeys(["erf", "sigmoid", "gelu", "gelu_tanh"], np.cbrt),
}
_RELATIONS = {
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
}


def apply(fn: str, *arguments: Any) -> Array:
    operands = [operand(x) for x in arguments]
    if len(operands) == 2:
        operands = _narrowed(*operands)
    return apply_as(fn, operands, [operand_dtype(fn, *map(promotes_as, operands))] * len(operands))


def _narrowed(x: Operand, y: Operand) -> list[Operand]:
    """A scalar from a join takes the dtype that each of its paths would be converted to here."""
    if isinstance(x, Array) and x._either:
        return [converted(x, _agreed(x._either, y) or x.dtype), y]
    if isinstance(y, Array) and y._either:
        return [x, converted(y, _agreed(y._either, x) or y.dtype)]
    return [x, y]


def _agreed(either: Either, other: Operand) -> DType | None:
    dtype = promoted([promotes_as(other), either.dtype])
    if isinstance(other, Array):
        return dtype if dtype == promoted([other.dtype, either.kind]) else None
    # A total would be converted at the first step that adds a tensor's element.
    is_total = isinstance(other, Number) and other.accumulates
    return dtype if is_total and (either.is_zero or dtype.kind not in "iu") else None


def apply_as(fn: str, operands: list[Operand], wanted: list[DType]) -> Array:
    backend = backend_of(*operands)
    tensors = [as_dtype(x, dtype, backend) for x, dtype in zip(operands, wanted, strict=True)]
    return backend.map(fn, tensors, wanted)


@lru_cache(maxsize=None, typed=True)
def operand_dtype(fn: str, *kinds: DType | type) -> DType:
    """The dtype that NumPy computes `fn` in."""
    ufunc: Any = _PROMOTES_LIKE.get(fn, SCALAR_OPS[fn].reference)
    names = " and ".join(k.__name__ if isinstance(k, type) else dtypes.name(k) for k in kinds)
    if all(isinstance(kind, type) for kind in kinds):
        kinds = tuple(map(np.dtype, kinds))
    try:
        return promoted(kinds, lambda kinds: ufunc.resolve_dtypes((*kinds, None))[0])
    except TypeError:
        raise TypeError(f"{fn} is not defined for {names}") from None


def compare(fn: str, left: Any, right: Any) -> Array:
    """Integers compare exactly, even where no dtype holds both."""
    x, y = _narrowed(operand(left), operand(right))
    if any(np.dtype(promotes_as(z)).kind not in "biu" for z in (x, y)):
        return apply_as(fn, [x, y], [common_dtype([x, y])] * 2)
    x, y = (tensor(z) if isinstance(z, Number) else z for z in (x, y))
    dtype = common_dtype([x, y])
    lo, hi = dtypes.integer_range(U64 if dtype.kind == "f" else dtype)
    if any(isinstance(z, int) and not lo <= z <= hi for z in (x, y)):
        # Every element is on the same side of such a number as 0 is.
        answer = _RELATIONS[fn](*(z if isinstance(z, int) else 0 for z in (x, y)))
        other = y if isinstance(x, int) else x
        other = other if isinstance(other, Array) else 0
        return compare("equal" if answer else "not_equal", other, other)
    if dtype.kind != "f":
        return apply_as(fn, [x, y], [dtype] * 2)
    signed, answer = (
        (x, _RELATIONS[fn](-1, 0)) if promotes_as(y) == U64 else (y, _RELATIONS[fn](0, -1))
    )
    choices: list[Operand] = [compare("less", signed, 0), answer, apply_as(fn, [x, y], [U64] * 2)]
    return apply_as("where", choices, [BOOL] * 3)
