"""One step of a microkernel, for each arithmetic: what it loads, and how it adds their products."""

from __future__ import annotations

from collections.abc import Sequence

from ... import abi
from ...llvm import I16, I32, U8, U16, Function, Type, Value
from ...scalar.ops import lower
from ..interleaving import joined
from ..planning.arithmetic import PANEL_BYTES, QUAD, Arithmetic

_TOP_BITS = int.from_bytes(b"\x80" * QUAD, signed=True)


class FloatTerms:
    """Narrow weights are widened as they are loaded, once for all the rows of a tile."""

    #: The elements of a row that one step takes.
    group = 1
    has_excess = False

    def __init__(self, arithmetic: Arithmetic, vectors: Sequence[Value]) -> None:
        self.arithmetic, self.vectors = arithmetic, vectors
        self.element = _real(abi.memory_type(arithmetic.left))
        self.sums = self.element.vector(PANEL_BYTES // self.element.size)

    def tallest(self, rows: int) -> int:
        return rows

    def left(self, row: Value) -> Value:
        return row.load()

    def right(self, weights: Value, panel: Value) -> Value:
        lanes, vectors = self.sums.lanes, iter(self.vectors)
        x = weights.load(lanes)
        for fn, dtype, is_swapped in self.arithmetic.steps:
            if fn == "cast":
                x = x.to(abi.register_type(dtype))
            else:
                pair = x, (next(vectors) + panel * lanes).load(lanes)
                x = lower({}, x.b, fn, *(pair[::-1] if is_swapped else pair))
        return x

    def add(self, total: Value, x: Value, y: Value) -> Value:
        return total.b.muladd(x, y, total)

    def excess(self, b: Function) -> Value:
        """What `left` has added to every element, if it `has_excess`."""
        return b.const(self.sums, _TOP_BITS)


class QuadTerms(FloatTerms):
    """Bytes are widened to 16 bits, whose products one instruction adds in pairs, exactly."""

    group = QUAD

    def __init__(self, arithmetic: Arithmetic) -> None:
        self.element, self._right = (
            abi.memory_type(x) for x in (arithmetic.left, arithmetic.right)
        )
        self.sums = I32.vector(PANEL_BYTES // I32.size)

    def tallest(self, rows: int) -> int:
        """The halves of the operands need registers too."""
        return rows * 2 // 3

    def left(self, row: Value) -> Value:
        return row.load(QUAD).bitcast(I32).splat(self.sums.lanes)

    def right(self, weights: Value, panel: Value) -> Value:
        return weights.load(PANEL_BYTES).bitcast(self.sums)

    def add(self, total: Value, x: Value, y: Value) -> Value:
        for left, right in zip(_halves(x, self.element), _halves(y, self._right), strict=True):
            products, count = left.to(I32) * right.to(I32), left.type.lanes
            total += products.shuffle(range(0, count, 2)) + products.shuffle(range(1, count, 2))
        return total


class VnniTerms(QuadTerms):
    """Its instruction needs one unsigned operand and one signed. Where they are alike, the left
    one's top bit is flipped, which adds or subtracts 128.
    """

    def __init__(self, arithmetic: Arithmetic, vector_bits: int) -> None:
        super().__init__(arithmetic)
        self._bits, self.has_excess = vector_bits, arithmetic.left == arithmetic.right

    def tallest(self, rows: int) -> int:
        return rows

    def left(self, row: Value) -> Value:
        return super().left(row) ^ _TOP_BITS if self.has_excess else super().left(row)

    def add(self, total: Value, x: Value, y: Value) -> Value:
        operands, count = (total, y, x) if self._right == U8 else (total, x, y), self._bits // 32
        name, types = (
            f"llvm.x86.avx512.vpdpbusd.{self._bits}",
            [I32.vector(count), *[U8.vector(count * QUAD)] * 2],
        )
        parts = []
        for first in range(0, self.sums.lanes, count):
            pairs = zip(operands, types, strict=True)
            pieces = (z.shuffle(range(first, first + count)).bitcast(type) for z, type in pairs)
            parts.append(total.b.extern(name, types[0], types, *pieces))
        return joined(parts)


def _real(element: Type) -> Type:
    return element.part if element.kind == "complex" else element


def _halves(quads: Value, byte: Type) -> list[Value]:
    """The even bytes and the odd ones, each extended to 16 bits."""
    words = quads.bitcast((U16 if byte == U8 else I16).vector(2 * quads.type.lanes))
    return [x.to(I16) for x in (words << 8 >> 8, words >> 8)]
