"""Quantisation, and the products of quantised tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ....ir import dtypes
from ....ir.dtypes import F32, I32, U8, DType
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axis, converted
from ...functions import elementwise as e
from ...functions.convolution import conv
from ...functions.creation import ones
from ...functions.indexing import take
from ...functions.manipulation import reshape, squeeze
from ...functions.products import matmul
from ...functions.rearranging import pad, repeat
from ...functions.reductions import reduce
from .. import known
from ..broadcasting import aligned
from ..tensors import dtype_of
from .axes import along, widened
from .convolution import kernel_of, window_of
from .table import operator


def spread(parameter: Array, x: Array, axis: int, block_size: int = 0) -> Array:
    """A scale or a zero point: one for all of `x`, for each place on an axis, or for each block."""
    if parameter._shape in ((), (1,)):
        return reshape(parameter, ())
    if not block_size:
        return along(parameter, axis, x.ndim)
    blocks = current().iota(x._shape[as_axis(axis, x.ndim)]) // block_size
    return take(parameter, blocks, axis)


def _is_zero(point: Array) -> bool:
    return (values := known.constant(point)) is not None and not values.any()


def _saturated(x: Array, zero: Any, dtype: DType) -> Array:
    return converted(e.clip(e.round(widened(x)) + zero, *dtypes.integer_range(dtype)), dtype)


@operator("QuantizeLinear")
def _quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else U8
    working = dtype_of(precision) if precision else scale.dtype
    ratio = converted(x, working) / converted(spread(scale, x, axis, block_size), working)
    return _saturated(ratio, 0 if zero is None else spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear", widens=True)
def _dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = converted(x, F32)
    if zero is not None and not _is_zero(zero):
        steps = steps - converted(spread(zero, x, axis, block_size), F32)
    return steps * spread(scale, x, axis, block_size)


@operator("DynamicQuantizeLinear")
def _dynamic_quantize(x: Array) -> tuple[Array, Array, Array]:
    low = e.minimum(reduce("min", x, None, keepdims=False), 0)
    high = e.maximum(reduce("max", x, None, keepdims=False), 0)
    scale = e.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, 0, U8)
    return _saturated(x / scale, zero, U8), scale, zero


@operator("MatMulInteger")
def matmul_integer(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None
) -> Array:
    """The narrow operands are multiplied as they are. Their sums correct for the zero points."""
    left, right = aligned(a[None] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b, core=2)
    result = matmul(left, right, dtype=I32)
    rows = left.sum(-1, dtype=I32, keepdims=True)
    if a_zero is not None and not _is_zero(a_zero):
        offset = converted(_of_rows(a_zero), I32)
        result = result - offset * right.sum(-2, dtype=I32, keepdims=True)
        rows = rows - offset * left.shape[-1]
    if b_zero is not None and not _is_zero(b_zero):
        result = result - rows * converted(b_zero, I32)
    return squeeze(result, [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1])


def _of_rows(parameter: Array) -> Array:
    return parameter[:, None] if parameter.ndim == 1 else parameter


@operator("QLinearMatMul")
def _q_linear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
) -> Array:
    a_scale, b_scale, scale, zero = (
        reshape(x, ()) if x._shape == (1,) else x for x in (a_scale, b_scale, scale, zero)
    )
    gain = widened(_of_rows(a_scale)) * b_scale / _of_rows(scale)
    sums = converted(matmul_integer(a, b, a_zero, b_zero), F32)
    return _saturated(sums * gain, _of_rows(zero), zero.dtype)


@operator("ConvInteger")
def conv_integer(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] | None = None,
    **attributes: Any,
) -> Array:
    """As for MatMulInteger. The padding is the zero point, so that one correction fits all."""
    window = window_of(x._shape[2:], kernel_of(w, kernel_shape), **attributes)
    offset: Array | int = 0
    if x_zero is not None and not _is_zero(x_zero):
        offset = converted(zero := reshape(x_zero, ()), I32)
        x = pad(x, [(0, 0), (0, 0), *window.pads], constant_values=zero)
        window = window._replace(pads=[(0, 0)] * len(window.pads))

    def sums(image: Array, weights: Array) -> Array:
        return conv(converted(image, I32), converted(weights, I32), groups=group, **window.options)

    result = sums(x, w) - offset * along(w.sum(tuple(range(1, w.ndim)), dtype=I32), 1, x.ndim)
    if w_zero is None or _is_zero(w_zero):
        return result
    channels = reshape(x, (x._shape[0], group, w._shape[1], *x._shape[2:])).sum(2, dtype=I32)
    patches = sums(channels - offset * w.shape[1], ones((group, 1, *window.kernel), I32))
    patches = patches if group == 1 else repeat(patches, w.shape[0] // group, 1)
    return result - converted(spread(w_zero, x, 1), I32) * patches


@operator("QLinearConv")
def _q_linear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    **window: Any,
) -> Array:
    sums = conv_integer(x, w, x_zero, w_zero, **window)
    sums = sums if bias is None else sums + along(bias, 1, sums.ndim)
    gain = reshape(x_scale, ()) * spread(w_scale, sums, 1) / reshape(scale, ())
    return _saturated(converted(sums, F32) * gain, reshape(zero, ()), zero.dtype)
