"""What sorting and searching share on every target. Elements are read as unsigned words."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ...ir.dtypes import DType
from ..abi import register_type
from ..llvm import Function, Value
from ..llvm.types import FORMATS


class Encoding(NamedTuple):
    """All that the order of a dtype's words depends on, besides their size."""

    #: The code point of NumPy's kind, which is "f" for every float.
    kind: int
    #: The word of a float's infinity.
    infinity: int = 0

    @staticmethod
    def of(dtype: DType) -> Encoding:
        if dtype.kind in "biu":
            return Encoding(ord(dtype.kind))
        fraction, bias = FORMATS[register_type(dtype)]
        return Encoding(ord("f"), 2 * bias + 1 << fraction)

    def key(self, word: Value) -> Value:
        """A word that compares as the element does. NaN is the greatest, and the zeros are one."""
        b, kind, sign = word.b, chr(self.kind), 1 << word.type.bits - 1
        if kind == "b":
            return word.ne(0).to(word.type)
        if kind != "f":
            return word ^ sign if kind == "i" else word
        magnitude = word & (sign - 1)
        number = b.select(word >= sign, sign - magnitude, sign + magnitude)
        return b.select(magnitude > self.infinity, -1, number)


def bisect(b: Function, start: Value, stop: Value, holds: Callable[[Value], Value]) -> Value:
    """The first place from `start` at which `holds` no longer does, or else `stop`."""
    low, high = b.variable(start), b.variable(stop)
    with b.while_(lambda: low.value < high.value):
        middle = (low.value + high.value) >> 1
        beyond = holds(middle)
        low.value = b.select(beyond, middle + 1, low.value)
        high.value = b.select(beyond, high.value, middle)
    return low.value


def place_of(
    query: Value, read: Callable[[Value], Value], size: Value, encoding: Encoding, right: Value
) -> Value:
    """Where the word `query` belongs among the `size` words that `read` gives."""
    key = encoding.key(query)

    def precedes(at: Value) -> Value:
        other = encoding.key(read(at))
        return (other < key) | (right.ne(0) & other.eq(key))

    return bisect(size.b, size.like(0), size, precedes)
