"""The layout of IEEE floats, and the bit-level steps that the functions share."""

from __future__ import annotations

from typing import NamedTuple

from ...llvm import F32, F64, Function, Value


class Format(NamedTuple):
    fraction_bits: int
    bias: int

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)


_FORMATS = {32: Format(fraction_bits=23, bias=127), 64: Format(fraction_bits=52, bias=1023)}


def format_of(x: Value) -> Format:
    return _FORMATS[x.type.bits]


def by_width(x: Value, *, f32: float, f64: float) -> float:
    return f32 if x.type.bits == 32 else f64


def to_bits(x: Value) -> Value:
    return x.bitcast(x.type.unsigned)


def from_bits(bits: Value) -> Value:
    return bits.bitcast(F32 if bits.type.bits == 32 else F64)


def sign_bit(x: Value) -> Value:
    """The top bit of each lane, left in place in an unsigned integer."""
    return to_bits(x) & (1 << (x.type.bits - 1))


def is_negative(x: Value) -> Value:
    """Whether the top bit is set, as it is in -0.0."""
    return x.bitcast(x.type.signed) < 0


def flip_sign(x: Value, source: Value) -> Value:
    """`x`, negated where the top bit of `source` is set."""
    return from_bits(to_bits(x) ^ sign_bit(source))


def at_most(b: Function, x: Value, limit: float) -> Value:
    """A minimum that keeps NaN, in one instruction."""
    return b.min(x.like(limit), x)


def at_least(b: Function, x: Value, limit: float) -> Value:
    """A maximum that keeps NaN, in one instruction."""
    return b.max(x.like(limit), x)


def nearest_integer(b: Function, x: Value, scale: float, offset: int = 0) -> tuple[Value, Value]:
    """`n = round(x * scale)` as a float, and an integer whose low bits are `n + offset`.

    Adding a number whose last place is 1 rounds the product and leaves it in the fraction field.
    That needs no conversion instruction, which AVX2 lacks for f64.
    """
    shifter = 1.5 * 2.0 ** format_of(x).fraction_bits + offset
    shifted = b.muladd(x, scale, shifter)
    return shifted - shifter, to_bits(shifted)


def power_of_two(biased_exponent: Value) -> Value:
    """The float whose exponent field is the low bits of an integer. A field of 0 gives 0.0."""
    return from_bits(biased_exponent << format_of(biased_exponent).fraction_bits)
