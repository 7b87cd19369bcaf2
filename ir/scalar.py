"""The scalar ops that `map` applies, and the reductions. Each is one record.

A scalar op's meaning is that of its NumPy reference, which also decides how the front end promotes
operands. Back ends look up their lowerings by name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from . import dtypes
from .dtypes import BOOL, F32, I64, U64, DType


class ScalarOp(NamedTuple):
    """All operands share one dtype, whose NumPy kind is among `kinds`."""

    name: str
    arity: int
    kinds: str
    reference: Callable[..., Any]
    #: Roughly how many additions it costs, which decides whether fusion may repeat it.
    cost: int = 1
    gives_bool: bool = False
    #: Whether a complex operand gives a real result.
    gives_real: bool = False
    #: The kinds for which every target gives the bits of `reference`, so that constants may fold.
    exact_kinds: str = ""
    #: `gradient(cotangent, result, *operands)` gives the share of its one operand, or a tuple of
    #: each one's, from `Term`s of real numbers. Ties and kinks are as in PyTorch.
    gradient: Callable[..., Any] | None = None

    def rounds_alike(self, dtype: DType) -> bool:
        return dtypes.kind(dtype) in self.exact_kinds

    def result(self, operands: Sequence[DType]) -> DType:
        if len(operands) != self.arity:
            raise TypeError(f"{self.name} takes {self.arity} operands, got {len(operands)}")
        if self.name == "where" and operands[0] != BOOL:
            raise TypeError(f"where needs a bool condition, got {dtypes.name(operands[0])}")
        first, *others = operands[1:] if self.name == "where" else operands
        if dtypes.kind(first) not in self.kinds or any(other != first for other in others):
            raise TypeError(
                f"{self.name} is not defined for {', '.join(map(dtypes.name, operands))}"
            )
        return BOOL if self.gives_bool else dtypes.real_part(first) if self.gives_real else first

    def evaluate(self, *arrays: Any) -> Any:
        """`reference`, with half floats computed in f32 and then rounded."""
        if not dtypes.is_half(arrays[-1].dtype) or self.name in ("where", "nextafter"):
            return self.reference(*arrays)
        result = self.reference(*(x.astype(F32) for x in arrays))
        return result if self.gives_bool else result.astype(arrays[-1].dtype)


def cast(x: Any, dtype: DType) -> Any:
    """The reference for casts. One to a real number drops the imaginary part without a warning."""
    return (x.real if x.dtype.kind == "c" and dtype.kind not in "bc" else x).astype(dtype)


def _integer_safe_power(x: Any, y: Any) -> Any:
    """The front end refuses a negative integer exponent, as NumPy does. Here it acts as 0."""
    return np.power(x, np.maximum(y, 0) if y.dtype.kind == "i" else y)


def _nextafter(x: Any, y: Any) -> Any:
    """Between the two zeros, NumPy's f16 loop alone stays at `x`."""
    return np.where(x == y, y, np.nextafter(x, y))


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, [x.dtype])(x)


def _in_f64(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda x: function(x.astype(np.float64)).astype(x.dtype)


def _sigmoid(x: Any) -> Any:
    decay = np.exp(-abs(x))
    return np.where(x < 0, decay, 1) / (1 + decay)


def _gelu(x: Any) -> Any:
    return np.vectorize(_gelu_of_float, [x.dtype])(x)


def _gelu_of_float(x: float) -> float:
    """`x * erfc(-x / sqrt(2)) / 2`, with all but `erfc` itself in 40 digits."""
    from decimal import Context, Decimal, localcontext  # Not at start-up: only tests come here.

    if math.isnan(x):
        return x
    if not 0 < abs(x) < 40:
        return -0.0 if x < 0 else x
    with localcontext(Context(prec=40)):
        wide = Decimal(x)
        if x < -37:  # Here erfc is about to underflow, and its asymptotic series is ample.
            series = sum(math.prod(range(1, 2 * k, 2)) / (-wide * wide) ** k for k in range(9))
            return float(-series * (-wide * wide / 2).exp() / Decimal(math.tau).sqrt())
        # erfc magnifies the rounding of its argument up to x**2 times, which its slope undoes.
        z = float(exact := -wide * Decimal("0.5").sqrt())
        slope = -2 / math.sqrt(math.pi) * math.exp(-z * z)
        return float(wide * (Decimal(math.erfc(z)) + Decimal(slope) * (exact - Decimal(z))) / 2)


def _gelu_tanh(x: Any) -> Any:
    return np.maximum(x, -40) * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


def _flat(*_: Any) -> tuple[()]:
    """The gradient of a step function."""
    return ()


def _of_extremes(g: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """For the greater of `a` and `b`. Equal ones get half each."""
    share = a.equals(b).where(g * 0.5, g)
    return (a < b).where(0, share), (b < a).where(0, share)


def _of_power(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    slope = b.equals(0).where(0, b * a.apply("pow", b - 1))
    return g * slope, g * (a.equals(0) & (b >= 0)).where(0, y * a.apply("log"))


def _of_atan2(g: Any, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    squares = a * a + b * b
    scaled = squares.equals(0).where(0, g / squares)
    return scaled * b, -scaled * a


def _of_gelu(g: Any, y: Any, x: Any) -> Any:
    density = (x * x * -0.5).apply("exp") * (1 / math.sqrt(math.tau))
    return g * (((x * math.sqrt(0.5)).apply("erf") + 1) * 0.5 + x * density)


def _of_gelu_tanh(g: Any, y: Any, x: Any) -> Any:
    scaled = x * math.sqrt(8 / math.pi)
    gate = (scaled * (x * x * 0.044715 + 1)).apply("sigmoid")
    return g * (gate + gate * (1 - gate) * scaled * (x * x * (3 * 0.044715) + 1))


def _root(x: Any) -> Any:
    return x.apply("sqrt")


_ANY, _NUMBER, _REAL, _INTEGER, _BITS = "biufc", "iufc", "iuf", "iu", "biu"
_INEXACT, _FLOAT, _COMPLEX = "fc", "f", "c"

#: These round alike on every target.
_EXACT = [
    ScalarOp(
        "where",
        3,
        _ANY,
        np.where,
        gradient=lambda g, y, c, a, b: (None, c.where(g, 0), c.where(0, g)),
    ),
    ScalarOp("add", 2, _ANY, np.add, gradient=lambda g, y, a, b: (g, g)),
    ScalarOp("subtract", 2, _NUMBER, np.subtract, gradient=lambda g, y, a, b: (g, -g)),
    ScalarOp("multiply", 2, _ANY, np.multiply, gradient=lambda g, y, a, b: (g * b, g * a)),
    ScalarOp(
        "divide", 2, _INEXACT, np.divide, cost=4, gradient=lambda g, y, a, b: (g / b, -(g / b) * y)
    ),
    ScalarOp("negative", 1, _NUMBER, np.negative, gradient=lambda g, y, x: -g),
    ScalarOp("real", 1, _COMPLEX, np.real, gives_real=True),
    ScalarOp("imag", 1, _COMPLEX, np.imag, gives_real=True),
    ScalarOp("conj", 1, _COMPLEX, np.conj),
    ScalarOp(
        "maximum", 2, _ANY, np.maximum, cost=2, gradient=lambda g, y, a, b: _of_extremes(g, a, b)
    ),
    ScalarOp(
        "minimum", 2, _ANY, np.minimum, cost=2, gradient=lambda g, y, a, b: _of_extremes(g, b, a)
    ),
    ScalarOp(
        "copysign",
        2,
        _FLOAT,
        np.copysign,
        gradient=lambda g, y, a, b: g * a.equals(0).where(0, y / a),
    ),
    ScalarOp("floor", 1, _FLOAT, np.floor, gradient=_flat),
    ScalarOp("ceil", 1, _FLOAT, np.ceil, gradient=_flat),
    ScalarOp("trunc", 1, _FLOAT, np.trunc, gradient=_flat),
    ScalarOp("round", 1, _INEXACT, np.rint, gradient=_flat),
    ScalarOp("bitwise_and", 2, _BITS, np.bitwise_and),
    ScalarOp("bitwise_or", 2, _BITS, np.bitwise_or),
    ScalarOp("bitwise_xor", 2, _BITS, np.bitwise_xor),
    ScalarOp("bitwise_invert", 1, _BITS, np.invert),
    ScalarOp("bitwise_left_shift", 2, _INTEGER, np.left_shift, cost=2),
    ScalarOp("bitwise_right_shift", 2, _INTEGER, np.right_shift, cost=2),
    ScalarOp("equal", 2, _ANY, np.equal, gives_bool=True),
    ScalarOp("not_equal", 2, _ANY, np.not_equal, gives_bool=True),
    ScalarOp("less", 2, _ANY, np.less, gives_bool=True),
    ScalarOp("less_equal", 2, _ANY, np.less_equal, gives_bool=True),
    ScalarOp("isnan", 1, _INEXACT, np.isnan, gives_bool=True),
    ScalarOp("isinf", 1, _INEXACT, np.isinf, gives_bool=True),
    ScalarOp("isfinite", 1, _INEXACT, np.isfinite, gives_bool=True),
    ScalarOp("signbit", 1, _FLOAT, np.signbit, gives_bool=True),
]
#: These do so only for real numbers.
_EXACT_IF_REAL = [
    ScalarOp(
        "abs",
        1,
        _ANY,
        np.absolute,
        gives_real=True,
        gradient=lambda g, y, x: g * x.apply("isnan").where(0, x.apply("sign")),
    ),
    ScalarOp("sign", 1, _NUMBER, np.sign, cost=3, gradient=_flat),
    ScalarOp("sqrt", 1, _INEXACT, np.sqrt, cost=5, gradient=lambda g, y, x: g / (y * 2)),
]
_OTHERS = [
    ScalarOp("floor_divide", 2, _REAL, np.floor_divide, cost=40, gradient=_flat),
    ScalarOp(
        "remainder",
        2,
        _REAL,
        np.remainder,
        cost=40,
        gradient=lambda g, y, a, b: (g, -g * a.apply("floor_divide", b)),
    ),
    ScalarOp("pow", 2, _NUMBER, _integer_safe_power, cost=60, gradient=_of_power),
    ScalarOp("nextafter", 2, _FLOAT, _nextafter, cost=6, gradient=lambda g, y, a, b: g),
    ScalarOp("exp", 1, _INEXACT, np.exp, cost=15, gradient=lambda g, y, x: g * y),
    ScalarOp("expm1", 1, _INEXACT, np.expm1, cost=20, gradient=lambda g, y, x: g * (y + 1)),
    ScalarOp("log", 1, _INEXACT, np.log, cost=20, gradient=lambda g, y, x: g / x),
    ScalarOp("log1p", 1, _INEXACT, np.log1p, cost=25, gradient=lambda g, y, x: g / (x + 1)),
    ScalarOp("log2", 1, _INEXACT, np.log2, cost=20, gradient=lambda g, y, x: g / (x * math.log(2))),
    ScalarOp(
        "log10", 1, _INEXACT, np.log10, cost=20, gradient=lambda g, y, x: g / (x * math.log(10))
    ),
    ScalarOp(
        "logaddexp",
        2,
        _FLOAT,
        np.logaddexp,
        cost=45,
        gradient=lambda g, y, a, b: (g * (a - b).apply("sigmoid"), g * (b - a).apply("sigmoid")),
    ),
    ScalarOp("sin", 1, _INEXACT, np.sin, cost=25, gradient=lambda g, y, x: g * x.apply("cos")),
    ScalarOp("cos", 1, _INEXACT, np.cos, cost=25, gradient=lambda g, y, x: -g * x.apply("sin")),
    ScalarOp("tan", 1, _INEXACT, np.tan, cost=35, gradient=lambda g, y, x: g * (y * y + 1)),
    ScalarOp(
        "asin", 1, _INEXACT, np.arcsin, cost=25, gradient=lambda g, y, x: g / _root(1 - x * x)
    ),
    ScalarOp(
        "acos", 1, _INEXACT, np.arccos, cost=25, gradient=lambda g, y, x: -g / _root(1 - x * x)
    ),
    ScalarOp("atan", 1, _INEXACT, np.arctan, cost=25, gradient=lambda g, y, x: g / (x * x + 1)),
    ScalarOp("atan2", 2, _FLOAT, np.arctan2, cost=35, gradient=_of_atan2),
    ScalarOp("sinh", 1, _INEXACT, np.sinh, cost=30, gradient=lambda g, y, x: g * x.apply("cosh")),
    ScalarOp("cosh", 1, _INEXACT, np.cosh, cost=25, gradient=lambda g, y, x: g * x.apply("sinh")),
    ScalarOp("tanh", 1, _INEXACT, np.tanh, cost=25, gradient=lambda g, y, x: g * (1 - y * y)),
    ScalarOp(
        "asinh", 1, _INEXACT, np.arcsinh, cost=40, gradient=lambda g, y, x: g / x.apply("hypot", 1)
    ),
    ScalarOp(
        "acosh", 1, _INEXACT, np.arccosh, cost=40, gradient=lambda g, y, x: g / _root(x * x - 1)
    ),
    ScalarOp("atanh", 1, _INEXACT, np.arctanh, cost=35, gradient=lambda g, y, x: g / (1 - x * x)),
    ScalarOp(
        "hypot",
        2,
        _FLOAT,
        np.hypot,
        cost=15,
        gradient=lambda g, y, a, b: (g * (a / y), g * (b / y)),
    ),
    ScalarOp(
        "erf",
        1,
        _FLOAT,
        _erf,
        cost=30,
        gradient=lambda g, y, x: g * (-x * x).apply("exp") * (2 / math.sqrt(math.pi)),
    ),
    ScalarOp(
        "sigmoid", 1, _FLOAT, _in_f64(_sigmoid), cost=22, gradient=lambda g, y, x: g * (y * (1 - y))
    ),
    ScalarOp("gelu", 1, _FLOAT, _in_f64(_gelu), cost=35, gradient=_of_gelu),
    ScalarOp("gelu_tanh", 1, _FLOAT, _in_f64(_gelu_tanh), cost=28, gradient=_of_gelu_tanh),
]
SCALAR_OPS = {
    op.name: op._replace(exact_kinds=kinds)
    for ops, kinds in ((_EXACT, _ANY), (_EXACT_IF_REAL, "biuf"), (_OTHERS, ""))
    for op in ops
}


class Reduction(NamedTuple):
    name: str
    #: The scalar op that joins two partial values.
    combine: str
    reference: Callable[..., Any]
    #: Gives the position of the first extreme along one axis, not the extreme itself.
    gives_index: bool = False

    def result(self, operand: DType) -> DType:
        return I64 if self.gives_index else operand

    def is_ordered(self, dtype: DType) -> bool:
        """Whether its terms must go in order. Partial products of floats could be 0 and inf."""
        return self.combine == "multiply" and dtypes.kind(dtype) in "fc"

    def identity(self, dtype: DType) -> complex:
        """The value that `combine` ignores, and so the result for no elements."""
        if self.combine in ("add", "multiply"):
            return int(self.combine == "multiply")
        if dtype.kind in "biu":
            return dtypes.integer_range(dtype)[self.combine == "minimum"]
        end = math.inf if self.combine == "minimum" else -math.inf
        return complex(end, end) if dtype.kind == "c" else end


REDUCTIONS = {
    reduction.name: reduction
    for reduction in (
        Reduction("sum", "add", np.add.reduce),
        Reduction("prod", "multiply", np.multiply.reduce),
        Reduction("max", "maximum", np.maximum.reduce),
        Reduction("min", "minimum", np.minimum.reduce),
        Reduction("argmax", "maximum", np.argmax, gives_index=True),
        Reduction("argmin", "minimum", np.argmin, gives_index=True),
    )
}


def sum_dtype(dtype: DType) -> DType:
    """What NumPy sums or multiplies in: integers widen to 64 bits."""
    return U64 if dtype.kind == "u" else I64 if dtype.kind in "bi" else dtype
