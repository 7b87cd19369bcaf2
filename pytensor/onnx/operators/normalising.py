"""Softmax, and the normalisations."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ....ir.dtypes import F64, is_half
from ....ir.expr import product
from ....ir.slices import Slide
from ...core.array import Array
from ...core.operands import as_axis, converted
from ...functions import elementwise as e
from ...functions.manipulation import reshape
from ...functions.normalising import layer_norm, softmax
from ...functions.reductions import reduce
from ...functions.sliding import windows
from ..broadcasting import stretched
from ..tensors import dtype_of
from .axes import along, positions, widened
from .table import check_choice, operator


def _over_rows(
    function: Callable[[Array, int], Array], x: Array, *, axis: int, version: int
) -> Array:
    """Before opset 13, a row is all the axes from `axis` on."""
    first = as_axis(axis, x.ndim)
    if version >= 13:
        return function(x, first)
    rows = reshape(x, (*x._shape[:first], product(x._shape[first:])))
    return reshape(function(rows, first), x._shape)


def _hardmax(x: Array, axis: int) -> Array:
    return x.argmax(axis, keepdims=True) == positions(x._shape[axis], axis, x.ndim)


def _softmax(x: Array, axis: int) -> Array:
    """As ONNX defines it, each step rounds to a half float, unless the sum would overflow that."""
    if not is_half(x.dtype):
        return softmax(x, axis)
    weights = e.exp(x - reduce("max", x, axis, keepdims=True))
    total = widened(weights).sum(axis, keepdims=True)
    return weights / e.where(e.isinf(rounded := converted(total, x.dtype)), total, rounded)


def _log_softmax(x: Array, axis: int) -> Array:
    """The greatest term is 1. Left out of the sum, it cannot round away a small log probability."""
    shifted = widened(x) - reduce("max", x, axis, keepdims=True)
    others = e.where(shifted == 0, 0, e.exp(shifted)).sum(axis, keepdims=True)
    ties = (shifted == 0).sum(axis, dtype=shifted.dtype, keepdims=True) - 1
    return shifted - e.log1p(others + ties)


operator("Softmax")(partial(_over_rows, _softmax))
operator("LogSoftmax")(partial(_over_rows, _log_softmax))
operator("Hardmax")(partial(_over_rows, _hardmax))


@operator("LayerNormalization")
def _layer_normalization(
    x: Array, scale: Array, bias: Array | None = None, *, axis: int, epsilon: float, stash_type: int
) -> tuple[Array, Array, Array]:
    axes = tuple(range(as_axis(axis, x.ndim), x.ndim))
    x = converted(x, F64) if dtype_of(stash_type) == F64 else widened(x)
    scale, bias = stretched(scale, x._shape), None if bias is None else stretched(bias, x._shape)
    mean, variance = x.mean(axes, keepdims=True), x.var(axes, keepdims=True)
    return layer_norm(x, scale, bias, epsilon, axis=axes), mean, 1 / e.sqrt(variance + epsilon)


@operator("InstanceNormalization")
def _instance_normalization(x: Array, scale: Array, bias: Array, *, epsilon: float) -> Array:
    scale, bias = (along(z, 1, x.ndim) for z in (scale, bias))
    return layer_norm(widened(x), scale, bias, epsilon, axis=tuple(range(2, x.ndim)))


@operator("BatchNormalization")
def _batch_normalization(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    variance: Array,
    *,
    epsilon: float,
    momentum: float,
    outputs: int,
    training_mode: int = 0,
    spatial: int = 1,
) -> tuple[Array, ...]:
    if not spatial or (outputs > 1 and not training_mode):
        raise NotImplementedError("opkiln lacks the training and non-spatial modes of old opsets")
    rows, running = widened(x if x.ndim > 1 else x[:, None]), list[Array]()
    if training_mode:
        axes = (0, *range(2, rows.ndim))
        pairs = (mean, mean := rows.mean(axes)), (variance, variance := rows.var(axes))
        running = [old * momentum + new * (1 - momentum) for old, new in pairs]
    gain = scale / e.sqrt(widened(variance) + epsilon)
    mean, gain, bias = (along(z, 1, rows.ndim) for z in (mean, gain, bias))
    return reshape((rows - mean) * gain + bias, x._shape), *running


@operator("LpNormalization")
def _lp_normalization(x: Array, *, axis: int, p: int) -> Array:
    check_choice("p", p, 1, 2)
    total = (abs(x) if p == 1 else e.square(widened(x))).sum(axis, keepdims=True)
    return e.where(total == 0, 0, x / (total if p == 1 else e.sqrt(total)))


@operator("LRN")
def _local_response(x: Array, *, size: int, alpha: float, beta: float, bias: float) -> Array:
    if size < 1:
        raise ValueError(f"size must be positive, got {size}")
    channels = Slide(as_axis(1, x.ndim), size, before=(size - 1) // 2, after=size // 2)
    total = windows(e.square(widened(x)), [channels], 0).sum(-1)
    return x / (bias + alpha / size * total) ** beta
