"""Logarithms: log(x) = e * log(2) + log(1 + f), where x = 2**e * (1 + f) and 1 + f is near 1."""

from __future__ import annotations

import math

from ...llvm import F32, Function, Value
from .coefficients import LOG, LOG10_2
from .exponential import exp
from .floats import format_of, from_bits, to_bits
from .polynomial import Coefficients, polynomial


def log(b: Function, x: Value) -> Value:
    e, f = decompose(b, x)
    return b.muladd(e, math.log(2), log_near_one(b, f))


def log2(b: Function, x: Value) -> Value:
    e, f = decompose(b, x)
    return b.muladd(log_near_one(b, f), 1 / math.log(2), e)


def log10(b: Function, x: Value) -> Value:
    """The large term is exact and is added last, so that powers of ten give integers."""
    e, f = decompose(b, x)
    high, low = LOG10_2[x.type.bits]
    return b.muladd(e, high, b.muladd(log_near_one(b, f), math.log10(math.e), e * low))


def log1p(b: Function, x: Value) -> Value:
    """log(u) for the rounded sum u = 1 + x, plus the first-order effect of that rounding."""
    u = x + 1.0
    correction = (x - (u - 1.0)) / u
    correction = b.select(correction.eq(correction), correction, 0.0)  # NaN where u is 0 or inf.
    return b.intrinsic("copysign", log(b, u) + correction, x)


def logaddexp(b: Function, x: Value, y: Value) -> Value:
    """max(x, y) + log1p(exp(-|x - y|)), as in NumPy. Equal infinities have a gap of 0."""
    gap = b.select(x.eq(y), 0.0, abs(x - y))
    return b.max(x, y) + log1p(b, exp(b, -gap))


def log_near_one(b: Function, f: Value, coefficients: Coefficients = LOG) -> Value:
    """log(1 + f) = 2 * atanh(s) with s = f / (2 + f), whose series is short.

    Its first term 2 * s is written as f - s * f, so the rounding of s touches only a small part.
    """
    s = f / (f + 2.0)
    square = s * s
    return b.muladd(s, b.muladd(square, polynomial(b, square, coefficients), -f), f)


def decompose(b: Function, x: Value) -> tuple[Value, Value]:
    """Floats e and f with x = 2**e * (1 + f) and sqrt(1/2) <= 1 + f < sqrt(2).

    Where log(x) is infinite or NaN, e is that value and f is finite, so callers need no more cases.
    """
    layout = format_of(x)
    e, f = map(b.variable, _decompose_normal(b, x))
    with b.if_((~_is_positive_normal(x)).any(), rare=True):
        subnormal = x < layout.smallest_normal
        scaled_e, f.value = _decompose_normal(
            b, x * b.select(subnormal, x.like(2.0**layout.fraction_bits), 1.0)
        )
        finite = b.select(subnormal, scaled_e - layout.fraction_bits, scaled_e)
        not_positive = b.select(x.eq(0.0), x.like(-math.inf), math.nan)
        e.value = b.select(x > 0.0, b.select(x < math.inf, finite, x), not_positive)
    return e.value, f.value


def _is_positive_normal(x: Value) -> Value:
    """One integer comparison: adding 1 to the exponent field makes inf and NaN negative."""
    one = 1 << format_of(x).fraction_bits
    return (x.bitcast(x.type.signed) + one) >= 2 * one


def _decompose_normal(b: Function, x: Value) -> tuple[Value, Value]:
    """Counting the bits of x from those of sqrt(1/2) puts e in the exponent field."""
    fraction_bits, bias = format_of(x)
    origin = to_bits(x.like(math.sqrt(0.5)))
    distance = to_bits(x) - origin
    f = from_bits((distance & ((1 << fraction_bits) - 1)) + origin) - 1.0
    if x.type.bits == 32:
        return (distance.bitcast(x.type.signed) >> fraction_bits).to(F32), f
    # AVX2 can neither shift nor convert signed 64-bit lanes, so e goes in the fraction of 2**52.
    field = (distance + (bias << fraction_bits)) >> fraction_bits
    shifter = 2.0**fraction_bits
    return from_bits(field | to_bits(x.like(shifter))) - (shifter + bias), f
