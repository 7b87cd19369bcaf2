"""Argument reduction for the trigonometric functions: x = n * pi/2 + r, with |r| <= pi/4.

A float can lie within 2**-61 of a multiple of pi/2, so r needs pi to several times the precision.
"""

from __future__ import annotations

import math
from functools import partial

from ...llvm import BOOL, F32, F64, I64, U8, U64, VOID, Function, Type, Value
from .coefficients import HALF_PI, HALF_PI_FIXED, HALF_PI_SHORT, TWO_OVER_PI
from .floats import by_width, format_of, nearest_integer, power_of_two, to_bits

_U128, _U192 = Type("uint", 128), Type("uint", 192)


def reduce_to_quadrant(b: Function, x: Value, offset: int) -> tuple[Value, Value]:
    """r, and an integer whose low two bits are those of n + offset. An infinity gives a NaN r."""
    n, low_bits = nearest_integer(b, x, 2 / math.pi, offset)
    r, quadrant = b.variable(_subtract_quadrants(b, x, n)), b.variable(low_bits)
    with b.if_(_is_huge(x).any(), rare=True):
        lanes = x.type.lanes
        xs, rs, ns = (_spill(b, value) for value in (x, r.value, low_bits - offset))
        body = partial(_reduce_huge_f32 if x.type.bits == 32 else _reduce_huge_f64, lanes)
        b.helper(f"reduce_huge.{x.type.mangled}", VOID, body, xs, rs, ns)
        r.value, quadrant.value = rs.load(lanes), ns.load(lanes) + offset
    return r.value, quadrant.value


def _is_huge(x: Value) -> Value:
    return abs(x) > by_width(x, f32=2.0**14, f64=2.0**20)


def _subtract_quadrants(b: Function, x: Value, n: Value) -> Value:
    """x - n * pi/2, one part of pi/2 at a time (Cody and Waite), with about one rounding in all."""
    if b.has_fma:
        for part in HALF_PI[x.type.bits]:
            x = b.muladd(n, -part, x)
        return x
    # Without FMA, only short parts have exact products. f32 borrows the precision of f64.
    first, second, third, fourth = HALF_PI_SHORT[64]
    if x.type.bits == 32:
        x, n = x.to(F64), n.to(F64)
        return (x - n * first - n * (second + third)).to(F32)
    exact, step = x - n * first, n * second
    rough = exact - step
    excess = (rough - exact) + step
    return rough - (excess + n * third) - n * fourth


def _spill(b: Function, x: Value) -> Value:
    array = b.array(x.type.scalar, x.type.lanes)
    array.store(x)
    return array


def _reduce_huge_f32(lanes: int, b: Function, xs: Value, rs: Value, ns: Value) -> None:
    """Replace r and n in the huge lanes by those of f64, whose vector path reaches further."""
    x = xs.load(lanes)
    huge = _is_huge(x)
    for array, wide in zip((rs, ns), reduce_to_quadrant(b, x.to(F64), 0), strict=True):
        array.store(b.select(huge, wide.to(array.pointee), array.load(lanes)))


def _reduce_huge_f64(lanes: int, b: Function, xs: Value, rs: Value, ns: Value) -> None:
    """Replace r and n in the huge, finite lanes, one at a time."""
    with b.loop(lanes) as i:
        x = xs[i]
        with b.if_(_is_huge(x) & (abs(x) < math.inf)):
            r, n = _payne_hanek(b, abs(x))
            rs[i], ns[i] = b.select(x < 0.0, -r, r), b.select(x < 0.0, -n, n)


def _payne_hanek(b: Function, x: Value) -> tuple[Value, Value]:
    """r and n for one large positive f64, from x * 2/pi modulo 4 in integer arithmetic.

    With x = m * 2**e, the leading bits of 2/pi only add multiples of 4, and the trailing ones are
    too small to matter. A 192-bit window between them gives the product with 190 bits of fraction.
    """
    fraction_bits, bias = format_of(x)
    m = to_bits(x) & ((1 << fraction_bits) - 1) | (1 << fraction_bits)
    e = (to_bits(x) >> fraction_bits) - (bias + fraction_bits)
    # The window starts on a byte, and m takes up the remaining shift.
    dropped_bits = (8 * len(TWO_OVER_PI) - 190) - e
    dropped_bytes = (dropped_bits + 7) >> 3
    table = b.address(b.module.constant(TWO_OVER_PI[::-1] + bytes(8)), U8)
    window = b.assign(_U192, f"load {_U192}, {table + dropped_bytes}, align 1")
    product = window * (m << (8 * dropped_bytes - dropped_bits)).to(_U192)

    n = ((product + (1 << 189)) >> 190).to(U64)
    fraction = (product >> 62).to(_U128.signed)
    size = _to_radians(b, abs(fraction).to(_U128))
    return b.select(fraction < 0, -size, size), n


def _to_radians(b: Function, fraction: Value) -> Value:
    """fraction / 2**128 * pi/2 as an f64, from the leading 64 bits of each factor."""
    zeros = b.extern("llvm.ctlz.i64", U64, [U64, BOOL], (fraction >> 64).to(U64), False)
    leading = (fraction << zeros.to(_U128)) >> 64
    radians = ((leading * HALF_PI_FIXED) >> 65).to(I64).to(F64)
    return radians * power_of_two((format_of(radians).bias - 62) - zeros)
