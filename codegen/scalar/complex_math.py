"""Complex arithmetic and functions, written once over the real functions of any target.

Special values follow the Array API standard, and so C99's Annex G. The elementary functions expect
f64 parts: c64 is widened for them, and rounded once at the end.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import NamedTuple

from ..llvm import Operand, Value
from .reals import Reals

#: Beyond this, `exp` is about to overflow, though its product with a sine might not.
_LARGE_EXPONENT = 700.0
#: Beyond this a square could overflow, and the first term of an asymptotic series is exact.
_HUGE = 1e150
_LN2 = math.log(2)


class Complex(NamedTuple):
    real: Value
    imag: Value

    def times_i(self) -> Complex:
        return Complex(-self.imag, self.real)

    def over_i(self) -> Complex:
        return Complex(self.imag, -self.real)


_Function = Callable[[Reals, Complex], Complex]


def _where(condition: Value, z: tuple[Operand, Operand], w: Complex) -> Complex:
    return Complex(*(condition.b.select(condition, x, y) for x, y in zip(z, w, strict=True)))


def _by_part(operation: Callable[..., Value]) -> Callable[..., Complex]:
    return lambda m, *operands: Complex(*map(operation, *operands))


# Tests and order


def isnan(m: Reals, z: Complex) -> Value:
    return m.isnan(z.real) | m.isnan(z.imag)


def equal(m: Reals, z: Complex, w: Complex) -> Value:
    return z.real.eq(w.real) & z.imag.eq(w.imag)


def less(m: Reals, z: Complex, w: Complex) -> Value:
    """By real parts, then by imaginary parts, as in NumPy. A NaN anywhere makes it false."""
    ordered = (z.real < w.real) | (z.real.eq(w.real) & (z.imag < w.imag))
    return ordered & ~isnan(m, z) & ~isnan(m, w)


def _is_zero(z: Complex) -> Value:
    return z.real.eq(0) & z.imag.eq(0)


def _exceeds(z: Complex, bound: float) -> Value:
    return (abs(z.real) > bound) | (abs(z.imag) > bound)


# Arithmetic


def multiply(m: Reals, z: Complex, w: Complex) -> Complex:
    (a, b), (c, d) = z, w
    return Complex(a * c - b * d, a * d + b * c)


def divide(m: Reals, z: Complex, w: Complex) -> Complex:
    """Smith's method, as in NumPy: no square is formed, so none overflows."""
    upright = abs(w.real) >= abs(w.imag)
    (a, b), (c, d) = (_where(upright, x, x.over_i()) for x in (z, w))
    ratio = d / c
    scale = 1 / (c + d * ratio)
    quotient = Complex((a + b * ratio) * scale, (b - a * ratio) * scale)
    return _where(_is_zero(w), (z.real * math.inf, z.imag * math.inf), quotient)


def _rescaled(m: Reals, z: Complex) -> tuple[Complex, Value]:
    """`z * scale**2` and `scale`, such that the modulus neither overflows nor is subnormal."""
    scale = m.where(_exceeds(z, 1e-290), z.real.like(1), 2.0**54)
    scale = m.where(_exceeds(z, 1e300), 0.5, scale)
    return Complex(z.real * (scale * scale), z.imag * (scale * scale)), scale


def sign(m: Reals, z: Complex) -> Complex:
    (x, y), _ = _rescaled(m, z)
    size = m.hypot(x, y)
    real, imag = (
        m.where(m.isinf(own) & m.isfinite(other), m.copysign(1, own), own / size)
        for own, other in ((x, y), (y, x))
    )
    return _where(_is_zero(z), (0, 0), Complex(real, imag))


def sqrt(m: Reals, z: Complex) -> Complex:
    (x, y), scale = _rescaled(m, z)
    greater = m.sqrt((abs(x) + m.hypot(x, y)) * 0.5) / scale
    lesser = m.where(greater.eq(0), 0, abs(z.imag) / (greater * 2))
    real, imag = _where(z.real < 0, (lesser, greater), Complex(greater, lesser))
    return _where(m.isinf(y), (math.inf, y), Complex(real, m.copysign(imag, y)))


def power(m: Reals, z: Complex, w: Complex) -> Complex:
    """`exp(w * log(z))`, but by multiplication for a small whole exponent, as in NumPy."""
    b, one = m.b, Complex(z.real.like(1), z.real.like(0))
    whole = w.imag.eq(0) & w.real.eq(m.trunc(w.real)) & (abs(w.real) < 100)
    count, product, square = m.where(whole, abs(w.real), 0), one, z
    started = count < 0
    for _ in range(7):
        half = m.floor(count * 0.5)
        odd = count.ne(half * 2)
        product = _where(odd, _where(started, multiply(m, product, square), square), product)
        count, square, started = half, multiply(m, square, square), started | odd
    product = _where(w.real < 0, divide(m, one, product), product)
    result = _where(whole, product, exp(m, multiply(m, w, log(m, z))))
    of_zero = b.select(w.real > 0, one.imag, math.nan)
    return _where(_is_zero(z) & ~_is_zero(w), (of_zero, of_zero), result)


# Exponentials and logarithms


def _cis(m: Reals, z: Complex) -> Complex:
    """The cosine and sine of `z.imag`. An infinite `z.real` keeps its size in any direction."""
    x, y = z
    return Complex(m.where(m.isinf(x) & ~m.isfinite(y), 1, m.cos(y)), m.sin(y))


def exp(m: Reals, z: Complex) -> Complex:
    (x, y), (cos, sin) = z, _cis(m, z)
    large = x > _LARGE_EXPONENT
    size = m.exp(m.where(large, x * 0.5, x))
    rest = m.where(large, size, 1)
    on_axis = y.eq(0) | (x.eq(-math.inf) & ~m.isfinite(y))
    return Complex(size * cos * rest, m.where(on_axis, m.copysign(0, y), size * sin * rest))


def expm1(m: Reals, z: Complex) -> Complex:
    (x, y), whole = z, exp(m, z)
    half_sine = m.sin(y * 0.5)
    versine = half_sine * half_sine * 2
    near_zero = m.expm1(x) * (1 - versine) - versine + 0.0
    return Complex(m.where(abs(x) < 1, near_zero, whole.real - 1), whole.imag)


def _log_modulus(m: Reals, z: Complex) -> Value:
    (x, y), scale = _rescaled(m, z)
    size = m.hypot(x, y)
    greater, lesser = m.maximum(abs(x), abs(y)), m.minimum(abs(x), abs(y))
    near_one = m.log1p((greater - 1) * (greater + 1) + lesser * lesser) * 0.5
    shift = m.where(scale > 1, x.like(108 * _LN2), m.where(scale < 1, x.like(-2 * _LN2), 0))
    return m.where((size > 0.7) & (size < 2), near_one, m.log(size) - shift)


def log(m: Reals, z: Complex) -> Complex:
    return Complex(_log_modulus(m, z), m.atan2(z.imag, z.real))


def log1p(m: Reals, z: Complex) -> Complex:
    (x, y), whole = z, log(m, Complex(z.real + 1, z.imag))
    near_zero = m.log1p(x * (x + 2) + y * y) * 0.5
    return Complex(m.where(_exceeds(z, 0.5), whole.real, near_zero), whole.imag)


def _log_to_base(base: float) -> _Function:
    return lambda m, z: Complex(*(part / math.log(base) for part in log(m, z)))


# Hyperbolic functions. The circular ones are these, a quarter turn away.


def _sinh_and_cosh(m: Reals, z: Complex) -> tuple[Complex, Complex]:
    x, (cos, sin) = z.real, _cis(m, z)
    large = abs(x) > _LARGE_EXPONENT
    argument = m.where(large, x * 0.5, x)
    odd, even = m.sinh(argument), m.cosh(argument)
    rest = m.where(large, even * 2, 1)

    def product(a: Value, b: Value) -> Value:
        """An exact zero stays one, whatever it is multiplied by."""
        return m.where(a.eq(0) | b.eq(0), m.copysign(1, a) * m.copysign(0, b), a * b * rest)

    return (
        Complex(product(odd, cos), product(even, sin)),
        Complex(product(even, cos), product(odd, sin)),
    )


def sinh(m: Reals, z: Complex) -> Complex:
    return _sinh_and_cosh(m, z)[0]


def cosh(m: Reals, z: Complex) -> Complex:
    return _sinh_and_cosh(m, z)[1]


def tanh(m: Reals, z: Complex) -> Complex:
    """Kahan's formula, from "Branch Cuts for Complex Elementary Functions"."""
    x, y = z
    t, s = m.tan(y), m.sinh(x)
    beta = t * t + 1
    divisor = beta * s * s + 1
    result = Complex(beta * m.sqrt(s * s + 1) * s / divisor, t / divisor)
    unit, decay = m.copysign(1, x), m.exp(abs(x) * -2)
    result = _where((abs(x) > 22) & m.isfinite(y), (unit, t * 4 / beta * decay), result)
    real, imag = _where(m.isinf(x), (unit, m.copysign(0, y)), result)
    return Complex(m.where(x.eq(0), x, real), m.where(y.eq(0), y, imag))


# Inverse functions


def _arcs(m: Reals, z: Complex) -> tuple[Complex, Complex]:
    """The inverse sine and cosine, by Kahan's products of `sqrt(1 - z)` and `sqrt(1 + z)`."""
    x, y, huge = z.real, abs(z.imag), _exceeds(z, _HUGE)
    below, above = sqrt(m, Complex(1 - x, y)), sqrt(m, Complex(x + 1, y))
    height = m.asinh(below.real * above.imag + below.imag * above.real)
    height = m.copysign(m.where(huge, _log_modulus(m, z) + _LN2, height), z.imag)
    sine = m.atan2(x, m.where(huge, y, below.real * above.real + below.imag * above.imag))
    cosine = m.atan2(*_where(huge, (y, x), Complex(below.real, above.real)))
    cosine = m.where(huge, cosine, cosine * 2)
    return (
        Complex(m.where(x.eq(0), x, sine), height),
        Complex(m.where(x.eq(0), math.pi / 2, cosine), -height),
    )


def asin(m: Reals, z: Complex) -> Complex:
    return _arcs(m, z)[0]


def acos(m: Reals, z: Complex) -> Complex:
    return _arcs(m, z)[1]


def acosh(m: Reals, z: Complex) -> Complex:
    angle, height = acos(m, z)
    return Complex(abs(height), m.copysign(angle, z.imag))


def atanh(m: Reals, z: Complex) -> Complex:
    x, y = abs(z.real), abs(z.imag)
    real = m.log1p(x * 4 / ((1 - x) * (1 - x) + y * y)) * 0.25
    real = m.where(x.eq(1) & (y < 1 / _HUGE), (_LN2 - m.log(y)) * 0.5, real)
    imag = m.atan2(y * 2, (1 - x) * (x + 1) - y * y) * 0.5
    size = m.hypot(x * 0.5, y * 0.5)
    far = m.where(m.isinf(size), 0, x * 0.25 / size / size), m.where(m.isnan(y), y, math.pi / 2)
    real, imag = _where(size > _HUGE, far, Complex(real, imag))
    return Complex(m.copysign(m.where(x.eq(0), x, real), z.real), m.copysign(imag, z.imag))


def _turned(function: _Function) -> _Function:
    """`function(i * z) / i`."""
    return lambda m, z: function(m, z.times_i()).over_i()


#: These work in the precision of their operands.
ARITHMETIC: dict[str, Callable[..., Complex | Value]] = {
    "add": _by_part(operator.add),
    "subtract": _by_part(operator.sub),
    "negative": _by_part(operator.neg),
    "multiply": multiply,
    "divide": divide,
    "real": lambda m, z: z.real,
    "imag": lambda m, z: z.imag,
    "conj": lambda m, z: Complex(z.real, -z.imag),
    "abs": lambda m, z: m.hypot(*z),
    "round": lambda m, z: Complex(*map(m.round, z)),
    "isnan": isnan,
    "isinf": lambda m, z: m.isinf(z.real) | m.isinf(z.imag),
    "isfinite": lambda m, z: m.isfinite(z.real) & m.isfinite(z.imag),
    "equal": equal,
    "not_equal": lambda m, z, w: ~equal(m, z, w),
    "less": less,
    "less_equal": lambda m, z, w: less(m, z, w) | equal(m, z, w),
    "maximum": lambda m, z, w: _where(isnan(m, z) | less(m, w, z), z, w),
    "minimum": lambda m, z, w: _where(isnan(m, z) | less(m, z, w), z, w),
}
#: These take and give f64 parts.
ELEMENTARY: dict[str, Callable[..., Complex]] = {
    "sign": sign,
    "sqrt": sqrt,
    "pow": power,
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": _log_to_base(2),
    "log10": _log_to_base(10),
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "sin": _turned(sinh),
    "cos": lambda m, z: cosh(m, z.times_i()),
    "tan": _turned(tanh),
    "asin": asin,
    "acos": acos,
    "atan": _turned(atanh),
    "asinh": _turned(asin),
    "acosh": acosh,
    "atanh": atanh,
}
