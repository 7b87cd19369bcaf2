"""Exponentials: exp(x) = 2**n * exp(r), where x = n * log(2) + r and |r| <= log(2) / 2."""

from __future__ import annotations

import math

from ...llvm import Function, Value
from .coefficients import EXP, LN2
from .floats import (
    at_least,
    at_most,
    by_width,
    format_of,
    from_bits,
    nearest_integer,
    power_of_two,
    to_bits,
)
from .polynomial import polynomial


def exp(b: Function, x: Value) -> Value:
    """Where every result is normal, one power of two will do, and gives the same bits."""
    result = b.variable(x)
    with b.if_((~(abs(x) < by_width(x, f32=87.0, f64=708.0))).any()):
        result.value = scaled_exp(b, saturate(b, x), 0)
    with b.else_():
        n, field = nearest_integer(b, x, 1 / math.log(2), format_of(x).bias)
        result.value = _exp_near_zero(b, _remainder(b, x, n)) * power_of_two(field)
    return result.value


def expm1(b: Function, x: Value) -> Value:
    """exp(x) - 1 = 2**n * expm1(r) + (2**n - 1), which is just expm1(r) for small x."""
    r, first, second = _reduce(b, at_least(b, _below_overflow(b, x), -40.0), 0)
    expm1_r = b.muladd(r * r, polynomial(b, r, EXP), r)
    result = b.muladd(first, expm1_r, first - reciprocal_power_of_two(second)) * second
    return b.intrinsic("copysign", result, x)


def half_exp(b: Function, x: Value) -> Value:
    """exp(x) / 2 for x >= 0. It stays finite a little beyond where exp(x) overflows."""
    return scaled_exp(b, _below_overflow(b, x), -1)


def scaled_exp(b: Function, x: Value, shift: int) -> Value:
    """exp(x) * 2**shift, for x in the range that `saturate` gives."""
    r, first, second = _reduce(b, x, shift)
    return _exp_near_zero(b, r) * first * second


def saturate(b: Function, x: Value) -> Value:
    """An argument with the same exponential as `x`, for which `split_log2` works.

    Those that underflow become the one whose power of two has an exponent field of 0. They give 0.0
    with no subnormal on the way, which would cost many CPUs over a hundred cycles.
    """
    underflows = x < by_width(x, f32=-104.0, f64=-745.2)
    return b.select(underflows, -2 * format_of(x).bias * math.log(2), _below_overflow(b, x))


def split_log2(b: Function, x: Value, shift: int = 0) -> tuple[Value, Value, Value]:
    """n = round(x / log(2)), and two powers of two whose product is 2**(n + shift).

    One factor would not do for results that are subnormal or close to overflow.
    """
    n, both_fields = nearest_integer(b, x, 1 / math.log(2), 2 * format_of(x).bias + shift)
    field = both_fields >> 1
    return n, power_of_two(field), power_of_two(both_fields - field)


def reciprocal_power_of_two(x: Value) -> Value:
    """1 / x, where both are normal powers of two."""
    fraction_bits, bias = format_of(x)
    return from_bits((2 * bias << fraction_bits) - to_bits(x))


def _below_overflow(b: Function, x: Value) -> Value:
    return at_most(b, x, by_width(x, f32=90.0, f64=711.0))


def _reduce(b: Function, x: Value, shift: int) -> tuple[Value, Value, Value]:
    """r, and the two factors of 2**(n + shift)."""
    n, first, second = split_log2(b, x, shift)
    return _remainder(b, x, n), first, second


def _remainder(b: Function, x: Value, n: Value) -> Value:
    high, low = LN2[x.type.bits]
    return b.muladd(n, -low, b.muladd(n, -high, x))


def _exp_near_zero(b: Function, r: Value) -> Value:
    return b.muladd(b.muladd(polynomial(b, r, EXP), r, 1.0), r, 1.0)
