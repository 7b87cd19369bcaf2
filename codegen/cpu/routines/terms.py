"""One step of a microkernel, for each arithmetic: what it loads, and how it adds their products."""

from __future__ import annotations

from collections.abc import Sequence

from ... import abi
from ...llvm import I16, I32, U8, U16, Function, Type, Value
from ...scalar.ops import lower
from ..interleaving import joined
from ..levels import Level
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

    def __init__(self, arithmetic: Arithmetic, level: Level) -> None:
        self.level = level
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
            total += self._pair_sums(left, right)
        return total

    def _pair_sums(self, x: Value, y: Value) -> Value:
        """LLVM would not find x86's instruction where both operands were unsigned."""
        lanes, count = x.type.lanes, self.level.vector_bits // I16.bits
        if not self.level.pair_sums:
            products = x.to(I32) * y.to(I32)
            return products.shuffle(range(0, lanes, 2)) + products.shuffle(range(1, lanes, 2))
        name, sums = self.level.pair_sums[1], I32.vector(count // 2)
        parts = (range(first, first + count) for first in range(0, lanes, count))
        return joined([_x86(name, sums, x.shuffle(part), y.shuffle(part)) for part in parts])


class MixedSignTerms(QuadTerms):
    """For x86's instructions, which need one unsigned operand and one signed. Where they are alike,
    the left one's top bit is flipped, which adds or subtracts 128.
    """

    def __init__(self, arithmetic: Arithmetic, level: Level) -> None:
        super().__init__(arithmetic, level)
        self.has_excess = arithmetic.left == arithmetic.right

    def left(self, row: Value) -> Value:
        return super().left(row) ^ _TOP_BITS if self.has_excess else super().left(row)

    def add(self, total: Value, x: Value, y: Value) -> Value:
        count, parts = self.level.vector_bits // I32.bits, []
        for first in range(0, self.sums.lanes, count):
            sums, *quads = (z.shuffle(range(first, first + count)) for z in (total, x, y))
            factors = [z.bitcast(U8.vector(count * QUAD)) for z in quads]
            parts.append(self._add_register(sums, *factors[:: -1 if self._right == U8 else 1]))
        return joined(parts)

    def _add_register(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        """For weights with headroom, whose pairs of products cannot saturate."""
        of_bytes, of_words = self.level.pair_sums
        pairs = _x86(of_bytes, I16.vector(2 * sums.type.lanes), unsigned, signed)
        return sums + _x86(of_words, sums.type, pairs, sums.b.const(pairs.type, 1))


class VnniTerms(MixedSignTerms):
    def tallest(self, rows: int) -> int:
        return rows

    def _add_register(self, sums: Value, unsigned: Value, signed: Value) -> Value:
        return _x86(f"avx512.vpdpbusd.{self.level.vector_bits}", sums.type, sums, unsigned, signed)


def _x86(name: str, result: Type, *operands: Value) -> Value:
    return operands[0].b.extern(f"llvm.x86.{name}", result, [x.type for x in operands], *operands)


def _real(element: Type) -> Type:
    return element.part if element.kind == "complex" else element


def _halves(quads: Value, byte: Type) -> list[Value]:
    """The even bytes and the odd ones, each extended to 16 bits."""
    words = quads.bitcast((U16 if byte == U8 else I16).vector(2 * quads.type.lanes))
    return [x.to(I16) for x in (words << 8 >> 8, words >> 8)]
