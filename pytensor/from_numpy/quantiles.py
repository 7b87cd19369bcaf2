"""NumPy's order statistics."""

from __future__ import annotations

import math
from typing import Any

from ...ir.dtypes import I64
from ..core.array import Array
from ..core.operands import as_axes, common_dtype, converted, operand, tensor
from ..core.predication import require_all
from ..functions import elementwise as e
from ..functions import sorting
from ..functions.indexing import take
from ..functions.manipulation import moveaxis, reshape, squeeze
from .statistics import any, as_rows, mean
from .table import implements


def _finished(result: Array, rows: Array, axis: Any, keepdims: bool) -> Array:
    """NaN for each row that has one."""
    if rows.dtype.kind not in "biu":
        result = e.where(any(e.isnan(rows[..., -1:]), -1), math.nan, result)
    rank = rows.ndim - 1
    return result if keepdims else squeeze(result, [n - rank for n in as_axes(axis, rank)])


@implements("median")
def _median(a: Any, axis: Any = None, keepdims: bool = False, out: Array | None = None) -> Array:
    rows = sorting.sort(as_rows(tensor(a), axis))
    n = rows.shape[-1]
    middle = rows[..., (n - 1) // 2 : n // 2 + 1]
    return _finished(mean(middle, -1, out=out), rows, axis, keepdims)


@implements("quantile")
def _quantile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Array:
    rows, share = sorting.sort(as_rows(tensor(a), axis)), operand(q)
    dtype = common_dtype([rows, share, 0.0])
    share, last = tensor(share), rows.shape[-1] - 1
    require_all((share >= 0) & (share <= 1), "a quantile is from 0 to 1, a percentile to 100")

    def at(places: Array) -> Array:
        found = take(rows, e.minimum(places, last), -1)
        return moveaxis(found, range(-share.ndim, 0), range(share.ndim))

    if share.dtype.kind in "biu":  # The ends need no interpolation, and keep their dtype.
        return _finished(at(converted(share, I64) * last), rows, axis, keepdims)
    place = share * last
    below = e.floor(place).astype(I64)
    low, high = at(below), at(below + 1)
    t = reshape(place - e.floor(place), share._shape + (1,) * (rows.ndim - 1))
    gap = high - low
    from_low, from_high = low + gap * converted(t, dtype), high - gap * converted(1 - t, dtype)
    return _finished(e.where(t >= 0.5, from_high, from_low), rows, axis, keepdims)


@implements("percentile")
def _percentile(a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _quantile(a, operand(q) / 100, axis, keepdims)
