"""The exact GELU, x * Phi(x), for all devices. It is arithmetic alone, with no branches.

With a = |x|, the result is max(x, 0) - a * Phi(-a), in which nothing cancels. A target's own `exp`
would spend too much of the error bound, so the density shares only its polynomial with the CPU's.
"""

from __future__ import annotations

import math

from ..llvm import Function, Value
from .math.coefficients import EXP, LN2, LOG_SQRT_2PI, NORMAL_HAZARD, SQRT_2_OVER_PI
from .math.exponential import split_log2
from .math.floats import at_least, by_width, format_of
from .math.polynomial import polynomial


def gelu(b: Function, x: Value) -> Value:
    """Phi(-a) is the normal density over the hazard rate."""
    a = _saturate(b, abs(x))
    hazard = _hazard_rate(b, a)
    r, first, second = _reduce_density(b, a)
    expm1_r = b.muladd(r * r, polynomial(b, r, EXP), r)
    tail = b.muladd(a, expm1_r, a) / hazard * first * second
    return at_least(b, x, -0.0) - tail


def _saturate(b: Function, a: Value) -> Value:
    """Where the tail underflows, the argument for which both powers of two are 0.0."""
    vanishing = math.sqrt(4 * format_of(a).bias * math.log(2) - math.log(2 * math.pi))
    return b.select(a > by_width(a, f32=14.4, f64=38.6), vanishing, a)


def _hazard_rate(b: Function, a: Value) -> Value:
    """It exceeds `a` by less than 0.8, so the polynomial's rounding errors count for little."""
    t = a / (a + 3.0)
    high, low = SQRT_2_OVER_PI[a.type.bits]
    return a + (b.muladd(t, polynomial(b, t - 0.5, NORMAL_HAZARD), low) + high)


def _reduce_density(b: Function, a: Value) -> tuple[Value, Value, Value]:
    """r and two powers of two, whose product with exp(r) is exp(-a**2 / 2) / sqrt(2 * pi).

    `short` is `a` to half the precision. That makes `large` exact, with or without FMA.
    """
    ln2_high, ln2_low = LN2[a.type.bits]
    scale_high, scale_low = LOG_SQRT_2PI[a.type.bits]
    shifter = by_width(a, f32=2.0**15, f64=2.0**32)
    short = (a + shifter) - shifter
    slope, short_slope = a * -0.5, short * -0.5
    n, first, second = split_log2(b, b.muladd(a, slope, -scale_high))
    large = b.muladd(short, short_slope, b.muladd(n, -ln2_high, -scale_high))
    small = b.muladd(a - short, slope + short_slope, b.muladd(n, -ln2_low, -scale_low))
    return large + small, first, second
