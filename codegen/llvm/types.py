"""LLVM's first-class types, with the signedness and pointee that LLVM itself forgets."""

from __future__ import annotations

import math
import struct
from typing import Any, Literal, NamedTuple


class Type(NamedTuple):
    """A scalar, or with `lanes` above 1 a vector. To LLVM, a packed type is an integer."""

    kind: Literal["bool", "int", "uint", "float", "half", "bfloat", "complex", "ptr", "void"]
    bits: int
    lanes: int = 1
    pointee: Type | None = None

    def __str__(self) -> str:
        if self.lanes > 1:
            return f"<{self.lanes} x {self.scalar}>"
        if self.kind == "float":
            return {32: "float", 64: "double"}[self.bits]
        return self.kind if self.kind in ("ptr", "void") else f"i{self.bits}"

    @property
    def scalar(self) -> Type:
        return self.vector(1)

    @property
    def size(self) -> int:
        """Bytes in one lane."""
        return (self.bits + 7) // 8

    @property
    def alignment(self) -> int:
        return self.size // 2 if self.kind == "complex" else self.size

    @property
    def is_half(self) -> bool:
        return self.kind in ("half", "bfloat")

    @property
    def is_packed(self) -> bool:
        """Whether arithmetic must go through `packed`."""
        return self.is_half or self.kind == "complex"

    @property
    def part(self) -> Type:
        """The scalar type of a complex number's parts."""
        return Type("float", self.bits // 2)

    @property
    def mangled(self) -> str:
        """How an overloaded intrinsic's name spells this type."""
        lane = "p0" if self.kind == "ptr" else f"{'f' if self.kind == 'float' else 'i'}{self.bits}"
        return f"v{self.lanes}{lane}" if self.lanes > 1 else lane

    @property
    def signed(self) -> Type:
        """The signed integer type of the same width and lanes."""
        return Type("int", self.bits, self.lanes)

    @property
    def unsigned(self) -> Type:
        """The unsigned integer type of the same width and lanes."""
        return Type("uint", self.bits, self.lanes)

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes, self.pointee)

    def literal(self, number: Any) -> str:
        """`number` in every lane. Integers wrap, and floats round to nearest."""
        if self.lanes > 1:
            return f"splat ({self.scalar} {self.scalar.literal(number)})"
        if self.is_packed:
            return self.signed.literal(_packed_bits(self, number))
        if self.kind == "float":
            return "0x" + struct.pack(">d", _to_f32(number) if self.bits == 32 else number).hex()
        if self.kind == "bool":
            return "true" if number else "false"
        if self.kind == "ptr":
            return f"inttoptr (i64 {number} to ptr)" if number else "null"
        if number != int(number):
            raise TypeError(f"{number} is not a value of {self}")
        half = 1 << (self.bits - 1)
        return str((int(number) + half) % (2 * half) - half)


def _packed_bits(type: Type, number: complex) -> int:
    if type.kind == "complex":
        parts = map(_to_f32 if type == C64 else float, (number.real, number.imag))
        return int.from_bytes(struct.pack("<2f" if type == C64 else "<2d", *parts), "little")
    (fraction, bias), size = FORMATS[type], abs(number)
    bits = 2 * bias + 1 << fraction
    if math.isnan(size):
        bits |= 1 << fraction - 1
    elif size < math.inf:
        exponent = max(math.frexp(size)[1] - 1 if size else -bias, 1 - bias)
        steps = round(math.ldexp(size, fraction - exponent))
        bits = min((exponent + bias - 1 << fraction) + steps, bits)
    return bits | (math.copysign(1, number.real) < 0) << 15


def _to_f32(number: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", number))[0])
    except OverflowError:
        return math.copysign(math.inf, number)


def pointer(pointee: Type) -> Type:
    return Type("ptr", 64, 1, pointee)


VOID = Type("void", 0)
BOOL = Type("bool", 1)
I8, I16, I32, I64 = (Type("int", bits) for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (Type("uint", bits) for bits in (8, 16, 32, 64))
F32, F64 = Type("float", 32), Type("float", 64)
F16, BF16 = Type("half", 16), Type("bfloat", 16)
C64, C128 = Type("complex", 64), Type("complex", 128)
PTR = pointer(U8)

#: The bits of each float's fraction, and the bias of its exponent.
FORMATS = {F16: (10, 15), BF16: (7, 127), F32: (23, 127), F64: (52, 1023)}
