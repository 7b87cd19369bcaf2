"""Vector loops over a range of memory, for routines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ....ir.expr import index
from ...llvm import BOOL, I64, Function, Operand, Type, Value
from ..levels import LEVELS
from ..memory import Lanes, has_masks, load_dense, store_dense


def lanes_of(b: Function, word: Type) -> int:
    """Those of one register."""
    return LEVELS[b.cpu].vector_bits // word.bits


class Strip(NamedTuple):
    """`width` neighbouring places."""

    start: Value
    width: int
    #: If the range may end among or before them, how many places it has from `start` on.
    live: Value | None = None

    def load(self, base: Value, fill: Operand | None = None) -> Value:
        """Lanes beyond the range hold `fill`, or any value."""
        b, first = base.b, base + self.start
        if self.live is None or has_masks(first):
            loaded = load_dense(first, self._lanes)
        else:
            either = b.variable(0, first.pointee.vector(self.width))
            with b.if_(self.live >= self.width):
                either.value = first.load(self.width)
            with b.else_():
                either.value = load_dense(first, self._tail)
            loaded = either.value
        return loaded if fill is None else b.select(self.mask, loaded, fill)

    def store(self, base: Value, value: Value) -> None:
        b, first = base.b, base + self.start
        if self.live is None or has_masks(first):
            store_dense(first, value, self._lanes)
            return
        with b.if_(self.live >= self.width):
            first.store(value)
        with b.else_():
            store_dense(first, value, self._tail)

    @property
    def mask(self) -> Value:
        b = self.start.b
        return b.const(BOOL.vector(self.width), 1) if self.live is None else self._lanes.mask(b)

    @contextmanager
    def each_place(self, mask: Value) -> Iterator[Value]:
        """A loop over the places whose lanes are set."""
        b = mask.b
        left = b.variable((mask & self.mask).lane_bits().to(I64))
        with b.while_(lambda: left.value.ne(0)):
            bits = left.value
            left.value = bits & (bits - 1)
            yield self.start + trailing_zeros(bits)

    @property
    def _lanes(self) -> Lanes:
        return Lanes(index("lane", self.width), self.width, self.live)

    @property
    def _tail(self) -> Lanes:
        """Without masks, a tail goes by the bits of its count, which must not be negative."""
        assert self.live is not None
        return self._lanes._replace(live=self.live.b.max(self.live, 0))


def strips(start: Operand, end: Value, width: int) -> Iterator[Strip]:
    """The body of a `for` over this is emitted twice: as the main loop, and as its tail."""
    b = end.b
    with b.loop(end - (width - 1), start=start, step=width) as i:
        yield Strip(i, width)
    left = (end - start) & (width - 1)
    with b.if_(left > 0):
        yield Strip(end - left, width, left)


class Extremes:
    """The least and the greatest of the integers in some vectors."""

    def __init__(self, first: Value, width: int) -> None:
        self._least, self._greatest = (first.b.variable(first.splat(width)) for _ in range(2))

    def add(self, strip: Strip, x: Value) -> None:
        for held, choose in (self._least, x.b.min), (self._greatest, x.b.max):
            held.value = x.b.select(strip.mask, choose(x, held.value), held.value)

    def result(self) -> tuple[Value, Value]:
        sign = "s" if self._least.value.type.kind == "int" else "u"
        return reduced(f"{sign}min", self._least.value), reduced(f"{sign}max", self._greatest.value)


def reduced(fn: str, x: Value) -> Value:
    """The lanes combined by one of LLVM's reductions."""
    return x.b.extern(f"llvm.vector.reduce.{fn}.{x.type.mangled}", x.type.scalar, [x.type], x)


def trailing_zeros(x: Value) -> Value:
    """Of an i64 other than 0."""
    return x.b.extern("llvm.cttz.i64", I64, [I64, BOOL], x, True)


def count_of(mask: Value) -> Value:
    """How many lanes are set."""
    return mask.b.intrinsic("ctpop", mask.lane_bits().to(I64))


def choose(condition: Value, x: Value, y: Value) -> Value:
    """A select that LLVM must not make a branch, as no predictor could learn it."""
    return x.b.assign(x.type, f"select {condition}, {x}, {y}, !unpredictable !{{}}")
