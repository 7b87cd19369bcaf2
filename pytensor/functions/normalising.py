"""Softmax, layer norm and the like. Compiled over the last axes, each is one kernel."""

from __future__ import annotations

from typing import Any

from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, converted, tensor
from ..core.replaying import replay_exports
from .elementwise import exp, isfinite, log, sqrt, where
from .manipulation import squeeze
from .reductions import inexact_dtypes, mean, reduce, sum

__all__ = ["layer_norm", "log_softmax", "logsumexp", "softmax"]


def softmax(x: Any, /, axis: Any = -1) -> Array:
    """`exp(x)`, scaled to sum to 1 along `axis`, without overflow on the way."""
    x, dtype = _widened(x)
    if _is_empty(x, axis):
        return backend_of(x).cast(x, dtype)
    weights = exp(x - _greatest(x, axis))
    return converted(weights / sum(weights, axis, keepdims=True), dtype)


def log_softmax(x: Any, /, axis: Any = -1) -> Array:
    """The logarithm of `softmax`, which stays finite where that would round to 0."""
    x, dtype = _widened(x)
    if _is_empty(x, axis):
        return backend_of(x).cast(x, dtype)
    shifted = x - _greatest(x, axis)
    return converted(shifted - log(sum(exp(shifted), axis, keepdims=True)), dtype)


def logsumexp(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, without overflow on the way, and -inf for no elements."""
    x, dtype = _widened(x)
    greatest = _greatest(x, axis)
    shift = where(isfinite(greatest), greatest, 0)
    result = converted(log(sum(exp(x - shift), axis, keepdims=True)) + shift, dtype)
    return result if keepdims else squeeze(result, as_axes(axis, x.ndim))._as_scalar()


def layer_norm(
    x: Any, /, weight: Any = None, bias: Any = None, eps: Any = 1e-5, *, axis: Any = -1
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with statistics along `axis`."""
    x, dtype = _widened(x)
    if _is_empty(x, axis):
        result = backend_of(x).cast(x, dtype)
    else:
        centred = x - mean(x, axis, keepdims=True)
        variance = mean(centred * centred, axis, keepdims=True)
        result = converted(centred / sqrt(variance + eps), dtype)
    result = result if weight is None else result * weight
    return result if bias is None else result + bias


def _greatest(x: Array, axis: Any) -> Array:
    """What to shift by. No result depends on that, so no gradient need pass through it."""
    return backend_of(x).with_gradient(reduce("max", x, axis, keepdims=True), None)


def _is_empty(x: Array, axis: Any) -> bool:
    """If the rows are, there may be too many to keep a statistic for each."""
    return any(x._shape[n] == 0 for n in as_axes(axis, x.ndim))


def _widened(x: Any) -> tuple[Array, Any]:
    """`x` in the dtype to compute in, and the dtype of the result."""
    x = tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(f"expected real numbers, got {x.dtype}")
    working, result = inexact_dtypes(x.dtype)
    return converted(x, working), result


replay_exports(globals())
