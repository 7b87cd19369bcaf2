"""Eager reductions and products of f16 and bf16, which widen to f32."""

from __future__ import annotations

from ...ir.dtypes import F32, DType, is_half
from ..core.array import Array
from .primitives import EagerPrimitives, wrap
from .strides import unbroadcast


class EagerWithHalves(EagerPrimitives):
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
        wide = super().matmul(self._widened(left), self._widened(right))
        return self._rounded(wide, left.dtype)

    def _widened(self, x: Array) -> Array:
        return self.expand(wrap(self._cast(unbroadcast(self._data(x)), F32)), x._shape)

    def _rounded(self, result: Array, dtype: DType) -> Array:
        return self.cast(result, dtype) if result.dtype == F32 else result
