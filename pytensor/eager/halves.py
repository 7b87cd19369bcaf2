"""Eager arithmetic on f16 and bf16, which mostly widens to f32."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.dtypes import F32, DType, is_half
from ..core.array import Array
from .primitives import EagerPrimitives
from .shards import HALF_OPS


class EagerWithHalves(EagerPrimitives):
    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        if fn in HALF_OPS or not is_half(dtypes[-1]):
            return super().map(fn, operands, dtypes)
        return self._rounded(super().map(fn, operands, [F32] * len(dtypes)), dtypes[-1])

    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        if not is_half(dtype):
            return super().reduce(fn, x, axes, dtype)
        x = x if x.dtype == dtype else self.cast(x, dtype)
        return self._rounded(super().reduce(fn, x, axes, F32), dtype)

    def cumulative(self, x: Array, *, fn: str, axis: int) -> Array:
        if not is_half(x.dtype):
            return super().cumulative(x, fn=fn, axis=axis)
        return self._rounded(super().cumulative(self.cast(x, F32), fn=fn, axis=axis), x.dtype)

    def matmul(self, left: Array, right: Array) -> Array:
        if not is_half(left.dtype):
            return super().matmul(left, right)
        wide = super().matmul(self.cast(left, F32), self.cast(right, F32))
        return self._rounded(wide, left.dtype)

    def _rounded(self, result: Array, dtype: DType) -> Array:
        return self.cast(result, dtype) if result.dtype == F32 else result
