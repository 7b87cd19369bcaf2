"""Half floats and complex numbers, which travel in registers as integers of their size.

So they load, store, select and shuffle as any integer does, on every target. Arithmetic unpacks
them into floats first. No conversion here needs a library call.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

from .types import BF16, F32, F64, FORMATS, U16, U32, Type

if TYPE_CHECKING:
    from .value import Value


def convert(x: Value, target: Type) -> Value:
    """`x` in the scalar type `target`, where either is packed. It rounds once, as NumPy does."""
    if x.type.is_half:
        return _extend_half(x).to(target)
    if x.type.kind == "complex":
        if target.kind == "bool":
            real, imag = parts_to_compare(x)
            return real.ne(0) | imag.ne(0)
        real, imag = parts(x)
        if target.kind == "complex":
            return from_parts(real.to(target.part), imag.to(target.part))
        return real.to(target)
    if target.kind == "complex":
        real = x.to(target.part)
        return from_parts(real, real.like(0))
    return _round_to_half(x.to(F32 if x.type.scalar == F32 or x.type.bits < 32 else F64), target)


def parts(z: Value) -> tuple[Value, Value]:
    """The real and the imaginary part."""
    part, lanes = z.type.part, z.type.lanes
    if lanes == 1:
        bits = z.bitcast(z.type.unsigned)
        real, imag = (x.to(part.unsigned).bitcast(part) for x in (bits, bits >> part.bits))
    else:
        both = z.bitcast(part.vector(2 * lanes))
        real, imag = (both.shuffle(range(first, 2 * lanes, 2)) for first in (0, 1))
    return real, imag


def parts_to_compare(z: Value) -> Iterable[Value]:
    """Behind a fence, or LLVM compares the whole vector and takes its mask apart bit by bit."""
    return (z.b.intrinsic("arithmetic.fence", x) if z.type.lanes > 1 else x for x in parts(z))


def from_parts(real: Value, imag: Value) -> Value:
    real, imag = real.b.unify(real, imag)
    bits, lanes = real.type.bits, real.type.lanes
    type = Type("complex", 2 * bits, lanes)
    if lanes == 1:
        low, high = (x.bitcast(x.type.unsigned).to(type.unsigned) for x in (real, imag))
        return (high << bits | low).bitcast(type)
    return real.shuffle([n for i in range(lanes) for n in (i, lanes + i)], imag).bitcast(type)


def _extend_half(x: Value) -> Value:
    b, bits = x.b, x.bitcast(U16).to(U32)
    if x.type.scalar == BF16:
        return (bits << 16).bitcast(F32)
    if b.converts_f16:
        return b.from_f16(x)
    size = bits & 0x7FFF
    subnormal = (size.to(size.type.signed.scalar).to(F32) * 2.0**-24).bitcast(U32)
    rebiased = (size << 13) + b.select(size < 0x7C00, size.like(112 << 23), 224 << 23)
    return (b.select(size < 0x400, subnormal, rebiased) | (bits ^ size) << 16).bitcast(F32)


def _round_to_half(x: Value, target: Type) -> Value:
    """An f32 or an f64, rounded to nearest even."""
    b = x.b
    if b.converts_f16 and x.type.bits == 32 and target != BF16:
        return b.to_f16(x)
    (fraction, bias), (own_fraction, own_bias) = FORMATS[target], FORMATS[x.type.scalar]
    word, dropped, infinity = x.type.unsigned, own_fraction - fraction, 2 * bias + 1 << fraction
    size = abs(x)
    bits = size.bitcast(word) - (own_bias - bias << own_fraction)
    rounded = bits + ((1 << dropped - 1) - 1) + (bits >> dropped & 1) >> dropped
    if own_bias != bias:
        # Adding a number whose last place is the least subnormal rounds to a count of those.
        shifter = x.like(2.0 ** (1 - bias + dropped))
        count = (size + shifter).bitcast(word) - shifter.bitcast(word)
        rounded = b.select(size < 2.0 ** (1 - bias), count, b.min(rounded, infinity))
    rounded = b.select(size <= math.inf, rounded, infinity | 1 << fraction - 1)
    sign = x.bitcast(word) >> x.type.bits - 16 & 0x8000
    return (rounded | sign).to(U16).bitcast(target)
