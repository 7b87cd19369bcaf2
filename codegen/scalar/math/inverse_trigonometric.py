"""Inverse sine, cosine and tangent."""

from __future__ import annotations

import math

from ...llvm import Function, Value
from .coefficients import ASIN, ATAN
from .floats import flip_sign, is_negative
from .polynomial import odd_polynomial


def asin(b: Function, x: Value) -> Value:
    folded, angle = _folded_asin(b, abs(x))
    return flip_sign(b.select(folded, b.muladd(angle, -2.0, math.pi / 2), angle), x)


def acos(b: Function, x: Value) -> Value:
    folded, angle = _folded_asin(b, abs(x))
    angle = flip_sign(angle, x)
    from_end = b.muladd(angle, 2.0, b.select(x < 0.0, x.like(math.pi), 0.0))
    return b.select(folded, from_end, math.pi / 2 - angle)


def atan(b: Function, x: Value) -> Value:
    return flip_sign(_first_quadrant_angle(b, abs(x), x.like(1.0)), x)


def atan2(b: Function, y: Value, x: Value) -> Value:
    angle = _first_quadrant_angle(b, abs(y), abs(x))
    angle = b.select(x.eq(0.0) & y.eq(0.0), 0.0, angle)
    return flip_sign(b.select(is_negative(x), math.pi - angle, angle), y)


def _folded_asin(b: Function, a: Value) -> tuple[Value, Value]:
    """Whether a > 1/2, and there acos(a) / 2 = asin(sqrt((1 - a) / 2)). Elsewhere, asin(a).

    The fold avoids the singularity at 1. Its two arguments cross at 1/2, so a minimum picks one.
    """
    half_gap = b.muladd(a, -0.5, 0.5)
    sine, square = b.min(a, b.intrinsic("sqrt", half_gap)), b.min(a * a, half_gap)
    return a > 0.5, odd_polynomial(b, sine, square, ASIN)


def _first_quadrant_angle(b: Function, y: Value, x: Value) -> Value:
    """atan(y / x) for x, y >= 0, measured from the nearer axis so that the slope is at most 1."""
    steep = y > x
    slope = b.select(steep, x, y) / b.select(steep, y, x)
    angle = odd_polynomial(b, slope, slope * slope, ATAN)
    return b.select(x.eq(y), math.pi / 4, b.select(steep, math.pi / 2 - angle, angle))
