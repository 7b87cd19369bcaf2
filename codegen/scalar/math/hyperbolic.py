"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from ...llvm import Function, Value
from .coefficients import SINH, TANH
from .exponential import half_exp
from .floats import at_most, by_width, flip_sign, format_of, nearest_integer, power_of_two
from .logarithm import log1p
from .polynomial import odd_polynomial


def sinh(b: Function, x: Value) -> Value:
    """(exp(a) - exp(-a)) / 2, or a polynomial below 1, where that would cancel."""
    a = abs(x)
    half = half_exp(b, a)
    return flip_sign(b.select(a < 1.0, odd_polynomial(b, a, a * a, SINH), half - 0.25 / half), x)


def cosh(b: Function, x: Value) -> Value:
    half = half_exp(b, abs(x))
    return half + 0.25 / half


def tanh(b: Function, x: Value) -> Value:
    """One polynomial and one division for the whole range, by the addition formula.

    With |x| = n * log(2) + r, t = tanh(r) and h = 4**n / 2, the result is u / (u + 1 - t), where
    u = (h - 1/2) + (h + 1/2) * t. For n = 0 that is t itself, with no further rounding. The range
    of r is off centre, from -0.14 to 0.55, so that n = 0 covers all results below 1/2: above that,
    the errors in u count at most half.
    """
    a = at_most(b, abs(x), by_width(x, f32=10.0, f64=20.0))
    n, half_field = nearest_integer(b, a - 0.205, 1 / math.log(2), format_of(x).bias // 2)
    r = b.muladd(n, -math.log(2), a)
    t = odd_polynomial(b, r, r * r, TANH)
    h = power_of_two(half_field << 1)
    u = b.muladd(h + 0.5, t, h - 0.5)
    return flip_sign(u / (u + (1.0 - t)), x)


def asinh(b: Function, x: Value) -> Value:
    """log(a + sqrt(a**2 + 1)), rearranged for log1p so that nothing cancels near 0."""
    a = abs(x)
    square = a * a
    excess = square / (b.intrinsic("sqrt", square + 1.0) + 1.0)
    return flip_sign(_log1p_of_sum(b, a, excess), x)


def acosh(b: Function, x: Value) -> Value:
    """log(x + sqrt(x**2 - 1)), in terms of t = x - 1, which is exact near 1."""
    t = b.select(x < 1.0, math.nan, x - 1.0)
    return _log1p_of_sum(b, t, b.intrinsic("sqrt", b.muladd(t, t, t + t)))


def atanh(b: Function, x: Value) -> Value:
    """log((1 + a) / (1 - a)) / 2, rearranged for log1p."""
    a = abs(x)
    return flip_sign(log1p(b, (a + a) / (1.0 - a)) * 0.5, x)


def _log1p_of_sum(b: Function, x: Value, y: Value) -> Value:
    """log1p(x + y), for a y that tends to x as x grows, and that may have overflowed by then."""
    large = x > 2.0 ** (format_of(x).fraction_bits + 2)
    return log1p(b, b.select(large, x, x + y)) + b.select(large, x.like(math.log(2)), 0.0)
