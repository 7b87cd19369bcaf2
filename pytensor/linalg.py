"""Matrix products."""

from __future__ import annotations

from typing import Any

from ..ir import shapes
from .array import Array
from .backend import backend_of
from .manipulation import broadcast_to, expand_dims, moveaxis, squeeze
from .operands import common_dtype, converted, tensor


def matmul(x1: Any, x2: Any, /) -> Array:
    """`x1 @ x2`. Leading axes broadcast, and a 1-D operand acts as a row or as a column."""
    x, y = tensor(x1), tensor(x2)
    if not x.ndim or not y.ndim:
        raise ValueError("matmul does not take 0-d tensors; use *")
    backend, dtype = backend_of(x, y), common_dtype([x, y])
    left, right = expand_dims(x, 0) if x.ndim == 1 else x, expand_dims(y, 1) if y.ndim == 1 else y
    batch = shapes.broadcast(backend.require, [left._shape[:-2], right._shape[:-2]])
    left, right = (broadcast_to(converted(z, dtype), batch + z._shape[-2:]) for z in (left, right))
    added = [axis for axis, z in ((-2, x), (-1, y)) if z.ndim == 1]
    return squeeze(backend.matmul(left, right), added)


def matrix_transpose(x: Any, /) -> Array:
    """Swap the last two axes."""
    x = tensor(x)
    if x.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, got shape {shapes.show(x._shape)}")
    return moveaxis(x, -1, -2)
