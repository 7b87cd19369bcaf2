"""Operators that make a tensor from attributes, sizes or positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir.dtypes import F32, F64, I64
from ....ir.expr import product
from ....ir.sizes import maximum
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axis, as_number, converted, tensor
from ...functions import elementwise as e
from ...functions import ranges
from ...functions.manipulation import broadcast_to, expand_dims, reshape
from .. import known
from .axes import positions, widened
from .table import operator


@operator("Constant")
def _constant(
    *,
    value: Any = None,
    value_int: int | None = None,
    value_ints: Sequence[int] | None = None,
    value_float: float | None = None,
    value_floats: Sequence[float] | None = None,
) -> Any:
    numbers = (value_int, I64), (value_ints, I64), (value_float, F32), (value_floats, F32)
    return next((tensor(np.array(x, dtype)) for x, dtype in numbers if x is not None), value)


@operator("ConstantOfShape")
def _constant_of_shape(shape: Array, *, value: Any = None) -> Array:
    element = tensor(np.float32(0)) if value is None else reshape(value, ())
    return broadcast_to(element, known.sizes(shape))


@operator("Shape")
def _shape(x: Array, *, start: int = 0, end: int | None = None) -> Array:
    return known.vector(x._shape[start:end])


@operator("Size")
def _size(x: Array) -> Array:
    return current().size(product(x._shape))


@operator("Range")
def _range(start: Array, limit: Array, delta: Array, *, stash_type: int = 1) -> Array:
    if start.dtype.kind == "i":
        return ranges.arange(*(as_number(known.size(x)) for x in (start, limit, delta)))
    first, end, step = (converted(reshape(x, ()), F64) for x in (start, limit, delta))
    count = maximum(known.size(converted(e.ceil((end - first) / step), I64)), 0)
    return widened(start) + converted(current().iota(count), widened(start).dtype) * delta


@operator("EyeLike")
def _eye_like(x: Array, *, k: int, dtype: int = 0) -> Array:
    return ranges.eye(x.shape[0], x.shape[1], k=k, dtype=bool)


@operator("Trilu")
def _trilu(x: Array, k: Array | None = None, *, upper: int) -> Array:
    return (ranges.triu if upper else ranges.tril)(x, 0 if k is None else reshape(k, ()))


@operator("OneHot")
def _one_hot(indices: Array, depth: Array, values: Array, *, axis: int, version: int) -> Array:
    count, rank = known.size(converted(depth, I64)), indices.ndim + 1
    picks = expand_dims(converted(indices, I64), as_axis(axis, rank))
    picks = e.where(picks < 0, picks + as_number(count), picks) if version >= 11 else picks
    return e.where(picks == positions(count, axis, rank), values[1], values[0])
