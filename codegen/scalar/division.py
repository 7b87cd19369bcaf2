"""Floor division of vectors of integers, for which no CPU has an instruction.

Each quotient is exact, and comes from a product with the divisor's reciprocal, as a float. LLVM
hoists that out of a loop which does not change the divisor.
"""

from __future__ import annotations

from ..llvm import F32, F64, I32, U16, U64, Value
from ..llvm.types import FORMATS

#: The low bits of a 64-bit quotient that its first estimate leaves out, so as to fit a fraction.
_DROPPED_BITS = 12


def vector_divmod(x: Value, y: Value) -> tuple[Value, Value]:
    """As `integers.floor_divmod`."""
    quotient = _by_one_product(x, y) if x.type.bits in (16, 32) else _by_magnitudes(x, y)
    return quotient, x.b.select(y.eq(0), 0, x - quotient * y)


def divmod_by_constant(x: Value, divisor: int) -> tuple[Value, Value]:
    """For a positive divisor. LLVM makes a shift or a high product of an unsigned division."""
    if divisor.bit_count() == 1:
        return x >> divisor.bit_length() - 1, x & divisor - 1
    if x.type.bits == 64:  # No vector has a high product that wide.
        return vector_divmod(x, x.like(divisor))
    flips = x >> x.type.bits - 1 if x.type.kind == "int" else x.like(0)
    quotient = ((x ^ flips).to(x.type.unsigned.scalar) // divisor).to(x.type.scalar) ^ flips
    return quotient, x - quotient * divisor


def _by_one_product(x: Value, y: Value) -> Value:
    """`x / y + 1 / |2y|` has the same floor, and is too far from any integer to round past one."""
    b, real = x.b, F64 if x.type.bits == 32 else F32
    reciprocal = b.select(y.eq(0), 0, 1 / y.to(real))
    centred = b.muladd(x.to(real), reciprocal, abs(reciprocal) * 0.5 - 0.5)
    # The low bits of this sum are those of the nearest integer.
    return (centred + 1.5 * 2.0 ** FORMATS[real][0]).bitcast(real.unsigned).to(x.type.scalar)


def _by_magnitudes(x: Value, y: Value) -> Value:
    """The floor of `-m / n` is `~((m - 1) // n)`, for positive `m` and `n`."""
    b, word = x.b, x.type.unsigned.scalar
    flips = b.select(x.eq(0), 0, (x ^ y) >> x.type.bits - 1) if x.type.kind == "int" else x.like(0)
    divide = _divide_bytes if x.type.bits == 8 else _divide_words
    size = divide((abs(x) + flips).to(word), b.max(abs(y).to(word), 1))
    return b.select(y.eq(0), 0, size.to(x.type.scalar) ^ flips)


def _divide_bytes(x: Value, y: Value) -> Value:
    """With a reciprocal of 16 bits, in lanes that are half as wide as a float's."""
    reciprocal, above = (0xFFFF / y.to(F32)).to(I32).to(U16), x.to(U16) + 1
    return above * (reciprocal >> 8) + (above * (reciprocal & 0xFF) >> 8) >> 8


def _divide_words(x: Value, y: Value) -> Value:
    """Long division with two digits. Neither is ever too great, and the last is at most 1 short."""
    b, whole = x.b, 2.0 ** FORMATS[F64][0]
    reciprocal = (1 - 2.0**-50) / y.to(F64)

    def digit(rest: Value, scale: Value, bits: int) -> Value:
        floor = b.intrinsic("floor", rest.to(F64) * scale)
        return (floor + whole).bitcast(U64) & (1 << bits) - 1

    high = digit(x, reciprocal * 2.0**-_DROPPED_BITS, 64 - _DROPPED_BITS) << _DROPPED_BITS
    rest = x - high * y
    low = digit(rest, reciprocal, 32)
    return high + low + (rest - low * y >= y).to(U64)
