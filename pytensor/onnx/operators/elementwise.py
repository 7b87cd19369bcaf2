"""Arithmetic, comparisons, casts and activations."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from ....ir.dtypes import I64
from ...core.array import Array
from ...core.operands import converted
from ...functions import elementwise as e
from ...functions.creation import bitcast, ones_like
from .. import known
from ..broadcasting import stretched
from ..tensors import dtype_of
from .axes import along, widened
from .table import chosen, operator

_SAME: dict[str, Callable[..., Array]] = {
    "Abs": e.abs,
    "Acos": e.acos,
    "Acosh": e.acosh,
    "Add": e.add,
    "And": e.logical_and,
    "Asin": e.asin,
    "Asinh": e.asinh,
    "Atan": e.atan,
    "Atanh": e.atanh,
    "BitwiseAnd": e.bitwise_and,
    "BitwiseNot": e.bitwise_invert,
    "BitwiseOr": e.bitwise_or,
    "BitwiseXor": e.bitwise_xor,
    "Ceil": e.ceil,
    "Cos": e.cos,
    "Cosh": e.cosh,
    "Equal": e.equal,
    "Erf": e.erf,
    "Exp": e.exp,
    "Expm1": e.expm1,
    "Floor": e.floor,
    "Gelu": e.gelu,
    "Greater": e.greater,
    "GreaterOrEqual": e.greater_equal,
    "IsNaN": e.isnan,
    "Less": e.less,
    "LessOrEqual": e.less_equal,
    "Log": e.log,
    "Log1p": e.log1p,
    "Mul": e.multiply,
    "Neg": e.negative,
    "Not": e.logical_not,
    "Or": e.logical_or,
    "Reciprocal": e.reciprocal,
    "Round": e.round,
    "Sigmoid": e.sigmoid,
    "Sign": e.sign,
    "Sin": e.sin,
    "Sinh": e.sinh,
    "Sqrt": e.sqrt,
    "Sub": e.subtract,
    "Tan": e.tan,
    "Tanh": e.tanh,
    "Where": e.where,
    "Xor": e.logical_xor,
}
for _name, _function in _SAME.items():
    operator(_name, broadcasts=True)(_function)


@operator("Identity", "OptionalGetElement")
def _identity(x: Any) -> Any:
    return x


@operator("OptionalHasElement")
def _has_element(x: Any = None) -> Array:
    return known.vector([int(x is not None)])[0]


@operator("Cast", widens=True)
def _cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "") -> Array:
    """The last two concern only float8."""
    return converted(x, dtype_of(to))


@operator("CastLike")
def _cast_like(x: Array, like: Array, *, saturate: int = 1, round_mode: str = "") -> Array:
    return converted(x, like.dtype)


@operator("BitCast")
def _bit_cast(x: Array, *, to: int) -> Array:
    dtype = dtype_of(to)
    return converted(x, dtype) if "b" in (x.dtype.kind, dtype.kind) else bitcast(x, dtype)


def _is_rounded_away(x: Array, y: Array) -> Array:
    """Whether flooring the quotient of two integers is not truncating it."""
    return (x % y != 0) & ((x < 0) != (y < 0))


@operator("Div", broadcasts=True)
def _div(x: Array, y: Array) -> Array:
    return x // y + _is_rounded_away(x, y) if x.dtype.kind in "iu" else x / y


@operator("Mod", broadcasts=True)
def _mod(x: Array, y: Array, *, fmod: int) -> Array:
    if not fmod:
        return x % y
    if x.dtype.kind in "iu":
        return x % y - y * _is_rounded_away(x, y)
    return e.copysign(abs(x) % abs(y), x)


@operator("Pow", broadcasts=True)
def _pow(x: Array, y: Array) -> Array:
    exponent = known.constant(y)
    is_single = exponent is not None and exponent.size == 1 and y.ndim <= x.ndim
    for power in (2, 3) if is_single else ():  # These are multiplications.
        if exponent == power:
            return e.pow(x, power)
    return e.pow(x, converted(y, I64) if y.dtype.kind == "u" else y)


@operator("BitShift", broadcasts=True)
def _bit_shift(x: Array, y: Array, *, direction: str) -> Array:
    shifts = {"LEFT": e.bitwise_left_shift, "RIGHT": e.bitwise_right_shift}
    return chosen("direction", direction, shifts)(x, y)


@operator("Max", broadcasts=True)
def _max(*xs: Array) -> Array:
    return reduce(e.maximum, xs)


@operator("Min", broadcasts=True)
def _min(*xs: Array) -> Array:
    return reduce(e.minimum, xs)


@operator("Sum", broadcasts=True)
def _sum(*xs: Array) -> Array:
    return reduce(e.add, map(widened, xs))


@operator("Mean", broadcasts=True)
def _mean(*xs: Array) -> Array:
    return _sum(*xs) / len(xs)


@operator("IsInf")
def _is_inf(x: Array, *, detect_negative: int, detect_positive: int) -> Array:
    return ((x == np.inf) & bool(detect_positive)) | ((x == -np.inf) & bool(detect_negative))


@operator("Clip")
def _clip(x: Array, min: Any = None, max: Any = None) -> Array:
    return e.clip(x, min, max)


@operator("Dropout")
def _dropout(
    x: Array, ratio: Any = 0.5, training: Array | None = None, *, seed: int = 0
) -> tuple[Array, Array]:
    is_training = training is not None and known.required(training, "training_mode").any()
    if is_training and (not isinstance(ratio, Array) or known.required(ratio, "ratio").any()):
        raise NotImplementedError("in training mode it draws random numbers")
    return x, ones_like(x, bool)


@operator("Relu")
def relu(x: Array) -> Array:
    return e.maximum(x, 0)


@operator("LeakyRelu")
def leaky_relu(x: Array, *, alpha: float) -> Array:
    return e.where(x < 0, x * alpha, x)


@operator("PRelu")
def _p_relu(x: Array, slope: Array, *, version: int) -> Array:
    """Before opset 7, a vector has a slope for each channel."""
    if version < 7 and slope.ndim == 1 < x.ndim:
        slope = along(slope, 1, x.ndim)
    return e.where(x < 0, x * stretched(slope, x._shape), x)


@operator("ThresholdedRelu")
def thresholded_relu(x: Array, *, alpha: float) -> Array:
    return e.where(x > alpha, x, 0)


@operator("Elu")
def elu(x: Array, *, alpha: float) -> Array:
    return e.where(x < 0, alpha * e.expm1(widened(x)), x)


@operator("Selu")
def _selu(x: Array, *, alpha: float, gamma: float) -> Array:
    return gamma * elu(x, alpha=alpha)


@operator("HardSigmoid")
def hard_sigmoid(x: Array, *, alpha: float, beta: float) -> Array:
    return e.clip(alpha * widened(x) + beta, 0, 1)


@operator("Softplus")
def softplus(x: Array) -> Array:
    return e.logaddexp(x, 0)


@operator("Softsign")
def softsign(x: Array) -> Array:
    return x / (1 + abs(widened(x)))
