"""Elements as signed integers that compare as they do, and the order that a row already has."""

from __future__ import annotations

from .....ir.dtypes import DType
from ....llvm import BOOL, Record, Type, Value
from ....scalar.ordering import Encoding
from ..strips import lanes_of, strips


def coding_of(dtype: DType, descending: bool) -> dict[str, int]:
    """The numbers of a `Coding`. To one, a true bool is what a NaN is among floats."""
    flip = (1 << 8 * dtype.itemsize - 1) * (dtype.kind in "bu")
    is_float = dtype.kind not in "biu"
    limit = -1 if dtype.kind in "iu" else Encoding.of(dtype).infinity
    return {"flip": ~flip if descending else flip, "signs": -is_float, "limit": limit}


class Coding:
    """The dtype and the direction are known at run time, so one function serves all of a size."""

    def __init__(self, job: Record, word: Type) -> None:
        self._flip, self._signs, self._limit = (job[x].to(word) for x in ("flip", "signs", "limit"))
        self._top, self._shift = (1 << word.bits - 1) - 1, word.bits - 1
        self._magnitude = ~self._signs | self._top
        #: So many NaNs have the sign bit. They wrap round from the bottom to the top.
        self._bias = (self._top - self._limit) & self._signs
        self.is_float = self._signs.ne(0)

    def key(self, x: Value) -> Value:
        """Equal elements have one key, and so have all NaNs."""
        sign = (x >> self._shift) & self._signs
        number = ((x & self._magnitude) ^ sign) - sign
        return x.b.select(self.is_nan(x), self._top, number) ^ self._flip

    def encode(self, x: Value) -> Value:
        """A key that `decode` undoes, so it tells the zeros apart, and the NaNs."""
        return (self._folded(x) - self._bias) ^ self._flip

    def decode(self, key: Value) -> Value:
        return self._folded((key ^ self._flip) + self._bias)

    def is_nan(self, x: Value) -> Value:
        unsigned = x.type.scalar.unsigned
        return (x & self._magnitude).to(unsigned) > self._limit.to(unsigned)

    def is_zero(self, x: Value) -> Value:
        return (x & self._magnitude).eq(0)

    def is_ambiguous(self, x: Value) -> Value:
        """Whether a float is -0.0, or a NaN other than the usual one."""
        return x.eq(~self._top) | (self.is_nan(x) & x.ne(self._limit | self._limit >> 1))

    def _folded(self, x: Value) -> Value:
        return x ^ ((x >> self._shift) & (self._signs & self._top))


def trend(row: Value, size: Value, coding: Coding) -> tuple[Value, Value]:
    """Whether its keys rise anywhere, and whether they fall. It stops once it has seen both."""
    b = row.b
    (rises, falls), done = (b.variable(False, BOOL) for _ in range(2)), b.label()
    for strip in strips(0, size - 1, min(2 * lanes_of(b, row.pointee), 32)):
        x, y = (coding.key(strip.load(row + n)) for n in (0, 1))
        rises.value |= ((x < y) & strip.mask).any()
        falls.value |= ((x > y) & strip.mask).any()
        with b.if_(rises.value & falls.value):
            b.goto(done)
    b.place(done)
    return rises.value, falls.value
