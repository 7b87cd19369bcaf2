"""NumPy's order statistics. Rows are partitioned at the ranks that are wanted, and not sorted."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from ...ir import dtypes
from ...ir.dtypes import I64
from ...ir.expr import product
from ...ir.sizes import lt
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, common_dtype, converted, operand, tensor
from ..core.predication import require_all
from ..functions import elementwise as e
from ..functions import sorting
from ..functions.indexing import take
from ..functions.manipulation import concat, expand_dims, moveaxis, reshape, squeeze
from .statistics import any, as_rows, mean, sum
from .table import FUNCTIONS


class _Rows:
    """The elements of each result, along a last axis."""

    def __init__(self, a: Any, axis: Any, skips_nan: bool) -> None:
        x = tensor(a)
        if x.dtype.kind == "c":
            raise TypeError(f"{dtypes.name(x.dtype)} has no order; use its real or imaginary part")
        axes, self.skips_nan = as_axes(axis, x.ndim), skips_nan and x.dtype.kind not in "biu"
        self.x = x if axes == (x.ndim - 1,) else squeeze(as_rows(x, axis), axes)
        self._reduced = [n - x.ndim for n in axes]
        #: The elements that count: one number, or a column of them.
        self.count: Any = (
            sum(~e.isnan(self.x), -1, keepdims=True) if self.skips_nan else self.x.shape[-1]
        )

    def partitioned(self, *ranks: Any) -> Array:
        """Each row at the ranks of all."""
        return sorting.arranged(self.x, concat(list(map(tensor, ranks)), None))

    def finished(self, result: Array, keepdims: bool) -> Array:
        """`result` ends in the axes of the rows. It becomes NaN for each with a NaN that counts."""
        if self.x.dtype.kind not in "biu" and not self.skips_nan:
            result = e.where(any(e.isnan(self.x), -1), math.nan, result)
        return expand_dims(result, self._reduced) if keepdims else result


def _median(
    skips_nan: bool, a: Any, axis: Any = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    rows = _Rows(a, axis, skips_nan)
    low, high = (rows.count - 1) // 2, rows.count // 2
    ordered = rows.partitioned(low, high)
    if not rows.skips_nan:
        return rows.finished(mean(ordered[..., low : high + 1], -1, out=out), keepdims)
    places = backend_of(ordered).iota(ordered._shape[-1])
    middle = (places >= low) & (places <= high)
    return rows.finished(mean(ordered, -1, where=middle, out=out), keepdims)


def _quantile(skips_nan: bool, a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Array:
    rows, share = _Rows(a, axis, skips_nan), operand(q)
    dtype, share = common_dtype([rows.x, share, 0.0]), tensor(share)
    require_all((share >= 0) & (share <= 1), "a quantile is from 0 to 1, a percentile to 100")
    if skips_nan and share.ndim:  # NumPy would drop the axes of `q`.
        text = "several quantiles that skip NaN need a tensor with elements"
        backend_of(rows.x).require(lt(0, product(rows.x._shape)), ValueError, text)
    shares, last = (
        reshape(share, -1),
        e.maximum(rows.count - 1, 0) if rows.skips_nan else rows.count - 1,
    )

    def at(*places: Array) -> list[Array]:
        ranks = [e.minimum(x, last) for x in places]
        ordered = rows.partitioned(*ranks)
        if rows.skips_nan:
            return [sorting.taken(ordered, x) for x in ranks]
        return [take(ordered, x, -1) for x in ranks]

    if share.dtype.kind in "biu":  # The ends need no interpolation, and keep their dtype.
        (result,) = at(converted(shares, I64) * last)
    else:
        place = shares * (converted(last, share.dtype) if rows.skips_nan else last)
        below, t = e.floor(place).astype(I64), place - e.floor(place)
        low, high = at(below, below + 1)
        gap = high - low
        from_low, from_high = low + gap * converted(t, dtype), high - gap * converted(1 - t, dtype)
        result = e.where(t >= 0.5, from_high, from_low)
    result = reshape(moveaxis(result, -1, 0), share._shape + result._shape[:-1])
    return rows.finished(result, keepdims)


def _percentile(skips_nan: bool, a: Any, q: Any, axis: Any = None, keepdims: bool = False) -> Array:
    return _quantile(skips_nan, a, operand(q) / 100, axis, keepdims)


FUNCTIONS.update(
    (prefix + function.__name__.lstrip("_"), partial(function, prefix == "nan"))
    for function in (_median, _quantile, _percentile)
    for prefix in ("", "nan")
)
