"""Powers and Euclidean distance.

|x|**y is exp(y * log|x|). The exponential turns an absolute error in that product, which can be as
large as 745, into a relative one. So the logarithm needs about 11 more bits than the result: f32
works in f64, and f64 in double words. The error before the last rounding is then small enough that
results such as 10**15 are exact.
"""

from __future__ import annotations

import math

from ...llvm import F32, F64, Function, Value
from .coefficients import EXP, LN2, POW_F32_EXP, POW_F32_LOG, POW_F64_LOG, TWO_THIRDS
from .double_word import DoubleWord, add, divide, exact_product, exact_sum, multiply
from .exponential import reciprocal_power_of_two, saturate, split_log2
from .floats import (
    at_least,
    at_most,
    flip_sign,
    format_of,
    from_bits,
    nearest_integer,
    power_of_two,
    to_bits,
)
from .logarithm import decompose, log_near_one
from .polynomial import polynomial


def power(b: Function, x: Value, y: Value) -> Value:
    """x**y, with the special cases of C99."""
    # Larger exponents change nothing, and a finite one keeps (-1)**inf from being exp(0 * inf).
    y = at_least(b, at_most(b, y, 2.0**64), -(2.0**64))
    size = (_power_f32 if x.type.bits == 32 else _power_f64)(b, abs(x), y)
    whole = _is_integer(b, y)
    result = b.select(whole & ~_is_integer(b, y * 0.5), flip_sign(size, x), size)
    result = b.select(~whole & (x < 0.0) & (x > -math.inf), math.nan, result)
    return b.select(x.eq(1.0) | y.eq(0.0), 1.0, b.select(y.eq(1.0), x, result))


def hypot(b: Function, x: Value, y: Value) -> Value:
    """sqrt(x**2 + y**2), in units of a power of two that keeps the larger square in range."""
    layout = format_of(x)
    x, y = abs(x), abs(y)
    larger = at_most(b, b.max(b.max(x, y), layout.smallest_normal), 1 / layout.smallest_normal)
    unit = from_bits(to_bits(larger) & -(1 << layout.fraction_bits))
    scale = reciprocal_power_of_two(unit)
    u, v = x * scale, y * scale
    length = b.intrinsic("sqrt", b.muladd(u, u, v * v)) * unit
    return b.select(x.eq(math.inf) | y.eq(math.inf), math.inf, length)


def _is_integer(b: Function, x: Value) -> Value:
    return b.intrinsic("trunc", x).eq(x)


def _power_f32(b: Function, x: Value, y: Value) -> Value:
    """Plain f64 arithmetic, with polynomials just long enough and no fear of overflow."""
    e, f = decompose(b, x)
    log_x = b.muladd(e.to(F64), math.log(2), log_near_one(b, f.to(F64), POW_F32_LOG))
    z = at_least(b, at_most(b, y.to(F64) * log_x, 128.0), -128.0)
    n, field = nearest_integer(b, z, 1 / math.log(2), format_of(z).bias)
    r = b.muladd(n, -math.log(2), z)
    exp_r = b.muladd(r * r, polynomial(b, r, POW_F32_EXP), r + 1.0)
    return (exp_r * power_of_two(field)).to(F32)


def _power_f64(b: Function, x: Value, y: Value) -> Value:
    e, f = decompose(b, x)
    log_x = _precise_log(b, e, f)
    high, error = exact_product(b, y, log_x.high)
    # Double words turn infinities into NaN, so 0 and inf go by e. A saturated z has no low word.
    z = saturate(b, b.select(abs(e) < math.inf, high, y * e))
    low = b.select(z.eq(high), b.muladd(y, log_x.low, error), 0.0)
    return _precise_exp(b, DoubleWord(z, low))


def _precise_log(b: Function, e: Value, f: Value) -> DoubleWord:
    """e * log(2) + 2 * atanh(s), with s = f / (2 + f). Two terms of the series are precise."""
    s = divide(b, f, exact_sum(f.like(2.0), f))
    square = multiply(b, s, s)
    two_thirds = DoubleWord(*map(f.like, TWO_THIRDS[64]))
    rough_square = square.high + square.low
    high, error = exact_sum(
        two_thirds.high, rough_square * polynomial(b, rough_square, POW_F64_LOG)
    )
    tail = multiply(b, multiply(b, s, square), DoubleWord(high, error + two_thirds.low))
    series = add(DoubleWord(s.high * 2.0, s.low * 2.0), tail)
    ln2_high, ln2_low = LN2[64]
    return exact_sum(*add(DoubleWord(e * ln2_high, e * ln2_low), series))


def _precise_exp(b: Function, z: DoubleWord) -> Value:
    """exp(z), with 1 + r kept exact so that only the last addition rounds by much."""
    n, first, second = split_log2(b, z.high)
    ln2_high, ln2_low = LN2[64]
    # The terms are in the wrong order only where both are too small for the error to matter.
    r, r_low = exact_sum(b.muladd(n, -ln2_high, z.high), b.muladd(n, -ln2_low, z.low))
    head, error = exact_sum(r.like(1.0), r)
    tail = b.muladd(r * r, polynomial(b, r, EXP), b.muladd(r_low, head, error))
    return (head + tail) * first * second
