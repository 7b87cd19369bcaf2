"""Functions that work element by element, with broadcasting and NumPy 2's promotion."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, TypeVar

from ...ir import dtypes, sizes
from ...ir.dtypes import BOOL, DType
from ...ir.expr import Size
from ...ir.sizes import any_of, eq, le
from ..core.array import Array
from ..core.backend import backend_of
from ..core.number import Number
from ..core.operands import as_dtype, as_number, common_dtype, operand, promotes_as, tensor
from ..core.predication import zero_inactive
from ..core.promotion import apply, apply_as, compare, operand_dtype
from ..core.replaying import replay_exports

__all__ = [
    "abs",
    "acos",
    "acosh",
    "add",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "ceil",
    "clip",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "divide",
    "equal",
    "erf",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "gelu",
    "greater",
    "greater_equal",
    "hypot",
    "imag",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "nextafter",
    "not_equal",
    "positive",
    "pow",
    "real",
    "reciprocal",
    "remainder",
    "round",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "square",
    "subtract",
    "tan",
    "tanh",
    "trunc",
    "where",
]

_F = TypeVar("_F", bound=Callable[..., Array])


def _unary(fn: str, doc: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        return apply(fn, x)

    return _named(function, fn, doc)


def _binary(fn: str, doc: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return apply(fn, x1, x2)

    return _named(function, fn, doc)


def _rounding(fn: str, doc: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        x = tensor(x)
        return _fresh(x) if x.dtype.kind in "biu" else apply(fn, x)

    return _named(function, fn, f"{doc} Integers keep their dtype.")


def _float_test(fn: str, of_integers: Callable[[Array], Array], doc: str) -> Callable[[Any], Array]:
    def function(x: Any, /) -> Array:
        x = tensor(x)
        return of_integers(x) if x.dtype.kind in "biu" else apply(fn, x)

    return _named(function, fn, doc)


def _fresh(x: Array, dtype: DType | None = None) -> Array:
    """The result of a function that changes no value."""
    return x.astype(dtype or x.dtype)._as_scalar()


def _everywhere(answer: bool, x: Array) -> Array:
    backend = backend_of(x)
    return backend.filled_like(x, as_dtype(answer, BOOL, backend))._as_scalar()


def _comparison(
    name: str, fn: str, sign: str, swapped: bool = False
) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return compare(fn, x2, x1) if swapped else compare(fn, x1, x2)

    return _named(function, name, f"`x1 {sign} x2`.")


def _logical(word: str) -> Callable[[Any, Any], Array]:
    def function(x1: Any, x2: Any, /) -> Array:
        return apply_as(f"bitwise_{word}", [tensor(x1), tensor(x2)], [BOOL] * 2)

    return _named(function, f"logical_{word}", f"The logical {word} of `x1` and `x2`.")


def _named(function: _F, name: str, doc: str) -> _F:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


add = _binary("add", "`x1 + x2`.")
subtract = _binary("subtract", "`x1 - x2`.")
multiply = _binary("multiply", "`x1 * x2`.")
divide = _binary("divide", "`x1 / x2`. Integers give float64.")
floor_divide = _binary("floor_divide", "`x1 // x2`. An integer over zero gives 0.")
remainder = _binary("remainder", "`x1 % x2`, with the sign of `x2`.")
maximum = _binary("maximum", "The greater of `x1` and `x2`, or NaN if either is.")
minimum = _binary("minimum", "The lesser of `x1` and `x2`, or NaN if either is.")
copysign = _binary("copysign", "The magnitude of `x1` with the sign of `x2`.")
nextafter = _binary("nextafter", "The float next to `x1` in the direction of `x2`.")
atan2 = _binary("atan2", "The angle of the point `(x2, x1)`, from -pi to pi.")
hypot = _binary("hypot", "`sqrt(x1**2 + x2**2)`, without overflow on the way.")
logaddexp = _binary("logaddexp", "`log(exp(x1) + exp(x2))`, without overflow on the way.")
bitwise_and = _binary("bitwise_and", "`x1 & x2`.")
bitwise_or = _binary("bitwise_or", "`x1 | x2`.")
bitwise_xor = _binary("bitwise_xor", "`x1 ^ x2`.")
bitwise_left_shift = _binary("bitwise_left_shift", "`x1 << x2`.")
bitwise_right_shift = _binary("bitwise_right_shift", "`x1 >> x2`.")

negative = _unary("negative", "`-x`.")
abs = _unary("abs", "The absolute value.")
sign = _unary("sign", "-1, 0 or 1, and NaN for NaN. For a complex number, `x / abs(x)` or 0.")
sqrt = _unary("sqrt", "The square root.")
bitwise_invert = _unary("bitwise_invert", "`~x`.")
exp = _unary("exp", "e to the power of `x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, accurate near 0.")
log2 = _unary("log2", "The logarithm to base 2.")
log10 = _unary("log10", "The logarithm to base 10.")
sin = _unary("sin", "The sine of `x` radians.")
cos = _unary("cos", "The cosine of `x` radians.")
tan = _unary("tan", "The tangent of `x` radians.")
asin = _unary("asin", "The inverse sine.")
acos = _unary("acos", "The inverse cosine.")
atan = _unary("atan", "The inverse tangent.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
asinh = _unary("asinh", "The inverse hyperbolic sine.")
acosh = _unary("acosh", "The inverse hyperbolic cosine.")
atanh = _unary("atanh", "The inverse hyperbolic tangent.")
erf = _unary("erf", "The error function.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`, without overflow on the way.")

floor = _rounding("floor", "Round down.")
ceil = _rounding("ceil", "Round up.")
trunc = _rounding("trunc", "Round toward zero.")
round = _rounding("round", "Round to the nearest integer, and halves to even.")

isnan = _float_test("isnan", partial(_everywhere, False), "Whether `x` is NaN.")
isinf = _float_test("isinf", partial(_everywhere, False), "Whether `x` is infinite.")
isfinite = _float_test(
    "isfinite", partial(_everywhere, True), "Whether `x` is neither infinite nor NaN."
)
signbit = _float_test("signbit", lambda x: x < 0, "Whether the sign bit is set, as it is in -0.0.")

equal = _comparison("equal", "equal", "==")
not_equal = _comparison("not_equal", "not_equal", "!=")
less = _comparison("less", "less", "<")
less_equal = _comparison("less_equal", "less_equal", "<=")
greater = _comparison("greater", "less", ">", swapped=True)
greater_equal = _comparison("greater_equal", "less_equal", ">=", swapped=True)

logical_and, logical_or, logical_xor = _logical("and"), _logical("or"), _logical("xor")


def real(x: Any, /) -> Array:
    """A view of the real part."""
    x = tensor(x)
    return _part("real", x) if x.dtype.kind == "c" else x


def imag(x: Any, /) -> Array:
    """A view of the imaginary part, or read-only zeros if `x` is real."""
    x = tensor(x)
    if x.dtype.kind == "c":
        return _part("imag", x)
    backend = backend_of(x)
    zeros = backend.filled_like(x, as_dtype(0, x.dtype, backend))
    return backend.read_only(zeros)._as_kind_of(x)


def _part(fn: str, x: Array) -> Array:
    return backend_of(x).part(fn, x._viewable())._as_kind_of(x)


def conj(x: Any, /) -> Array:
    """The complex conjugate."""
    x = tensor(x)
    if x.dtype.kind == "c":
        return apply_as("conj", [x], [x.dtype])
    return _fresh(x, dtypes.I8 if x.dtype == BOOL else x.dtype)  # NumPy has no loop for bool.


def logical_not(x: Any, /) -> Array:
    """Whether `x` is zero."""
    return apply_as("bitwise_invert", [tensor(x)], [BOOL])


def positive(x: Any, /) -> Array:
    """`+x`, a copy."""
    if tensor(x).dtype == BOOL:
        raise TypeError("positive is not defined for bool")
    return _fresh(tensor(x))


def square(x: Any, /) -> Array:
    """`x * x`."""
    x = tensor(x)
    return apply_as("multiply", [x, x], [operand_dtype("pow", x.dtype, x.dtype)] * 2)


def reciprocal(x: Any, /) -> Array:
    """`1 / x`. As in NumPy, integers keep their dtype, so all but 1 and -1 give 0."""
    x = tensor(x)
    if x.dtype.kind not in "biu":
        return apply("divide", 1, x)
    return apply_as("multiply", [x, abs(x) == 1], [operand_dtype("pow", x.dtype, x.dtype)] * 2)


def gelu(x: Any, /, *, approximate: str = "none") -> Array:
    """`x` times the normal distribution function at `x`, or its "tanh" approximation."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f'gelu: approximate must be "none" or "tanh", got {approximate!r}')
    return apply("gelu" if approximate == "none" else "gelu_tanh", x)


def pow(x1: Any, x2: Any, /) -> Array:
    """`x1 ** x2`. An integer to a negative power is a ValueError."""
    x, y = operand(x1), operand(x2)
    dtype, backend = operand_dtype("pow", promotes_as(x), promotes_as(y)), backend_of(x, y)
    if isinstance(x, Array) and isinstance(y, int | float):
        if y == 2:
            return apply_as("multiply", [x, x], [dtype] * 2)
        if y == 3 and not dtypes.is_half(dtype):
            return apply_as("multiply", [pow(x.astype(dtype, copy=False), 2), x], [dtype] * 2)
        if y in (0.5, -1) and dtype.kind not in "iu":
            return (
                apply_as("sqrt", [x], [dtype]) if y > 0 else apply_as("divide", [1, x], [dtype] * 2)
            )
    result = apply_as("pow", [x, y], [dtype] * 2)
    if dtype.kind == "i" and (not isinstance(y, int) or y < 0):
        exponents = zero_inactive(as_dtype(y, dtype, backend))
        least = backend.reduce("min", exponents, tuple(range(exponents.ndim)), dtype)
        allowed = any_of(le(0, backend.read(least)), *(eq(size, 0) for size in result._shape))
        backend.require(allowed, ValueError, "integers to negative integer powers are not allowed")
    return result


def where(condition: Any, x1: Any, x2: Any, /) -> Array:
    """`x1` where `condition` is true, and `x2` elsewhere."""
    choices = [operand(x1), operand(x2)]
    dtype = common_dtype(choices)
    return apply_as("where", [tensor(condition), *choices], [BOOL, dtype, dtype])._as_array()


def clip(x: Any, /, min: Any = None, max: Any = None) -> Array:
    """`x` limited to the range from `min` to `max`. Either may be None."""
    x = tensor(x)
    if x.dtype.kind in "iu":  # A bound that no element can pass need not fit the dtype.
        lo, hi = dtypes.integer_range(x.dtype)
        min = None if type(min) is int and min <= lo else min
        max = None if type(max) is int and max >= hi else max
        min, max = _limited(min, sizes.maximum, lo), _limited(max, sizes.minimum, hi)
    bounds = {fn: operand(b) for fn, b in (("maximum", min), ("minimum", max)) if b is not None}
    dtype = common_dtype([x, *bounds.values()])
    if not bounds:
        return _fresh(x)
    backend = backend_of(x, *bounds.values())
    limits = {fn: as_dtype(bound, dtype, backend) for fn, bound in bounds.items()}
    if len(limits) == 2:
        result = backend.clamp(x, limits["maximum"], limits["minimum"], dtype)
    else:
        ((fn, limit),) = limits.items()
        result = apply_as(fn, [limit, x], [dtype] * 2)
    return backend.with_gradient(result, lambda: _clipped(x.astype(dtype), limits))


def _clipped(x: Array, limits: Mapping[str, Array]) -> Array:
    """An element that equals a bound keeps all its gradient, and a NaN has none."""
    x = where(isnan(x), backend_of(x).with_gradient(x, None), x)
    for fn, limit in limits.items():
        x = where(x < limit if fn == "maximum" else x > limit, limit, x)
    return x


def flat_at_zero(function: Callable[[Array], Array], x: Array) -> Array:
    """`function(x)`, with no gradient where `x` is 0, as in PyTorch's norms and deviations."""
    return backend_of(x).with_gradient(function(x), lambda: function(where(x == 0, 1, x)))


def _limited(bound: Any, pick: Callable[[Size, Size], Size], end: int) -> Any:
    """An integer that is not known until run time, kept from passing one `end` of a dtype."""
    is_size = isinstance(bound, Number) and bound.kind is int and bound.own_dtype == dtypes.I64
    return as_number(pick(bound.as_size(), end)) if is_size else bound


replay_exports(globals(), first_free=dict.fromkeys({*__all__} - {"pow"}, 0))
