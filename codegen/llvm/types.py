"""LLVM's first-class types, with the signedness and pointee that LLVM itself forgets."""

from __future__ import annotations

import math
import struct
from typing import Literal, NamedTuple


class Type(NamedTuple):
    """A scalar, or with `lanes` above 1 a vector."""

    kind: Literal["bool", "int", "uint", "float", "ptr", "void"]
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

    def literal(self, number: float) -> str:
        """`number` in every lane. Integers wrap, and floats round to nearest."""
        if self.lanes > 1:
            return f"splat ({self.scalar} {self.scalar.literal(number)})"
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
PTR = pointer(U8)
