"""Arithmetic with about twice the precision of f64, on unevaluated sums of two of them."""

from __future__ import annotations

from typing import NamedTuple

from ...llvm import Function, Value
from .floats import from_bits, to_bits


class DoubleWord(NamedTuple):
    """The number high + low, where low is much the smaller."""

    high: Value
    low: Value


def exact_sum(large: Value, small: Value) -> DoubleWord:
    """The rounded sum and its error. `large` must be 0, or have no lower exponent than `small`."""
    high = large + small
    return DoubleWord(high, (large - high) + small)


def exact_product(b: Function, x: Value, y: Value) -> DoubleWord:
    """The rounded product and its error. Without FMA, the error is summed from half-words."""
    high = x * y
    if b.has_fma:
        return DoubleWord(high, b.intrinsic("fma", x, y, -high))
    (x1, x2), (y1, y2) = _halves(x), _halves(y)
    return DoubleWord(high, (x1 * y1 - high) + x1 * y2 + x2 * y1 + x2 * y2)


def add(large: DoubleWord, small: DoubleWord) -> DoubleWord:
    high, error = exact_sum(large.high, small.high)
    return DoubleWord(high, error + (large.low + small.low))


def multiply(b: Function, x: DoubleWord, y: DoubleWord) -> DoubleWord:
    high, error = exact_product(b, x.high, y.high)
    return DoubleWord(high, b.muladd(x.high, y.low, b.muladd(x.low, y.high, error)))


def divide(b: Function, x: Value, y: DoubleWord) -> DoubleWord:
    """An estimate of x / y, and the quotient of what that leaves over."""
    reciprocal = 1.0 / y.high
    high = x * reciprocal
    product, error = exact_product(b, high, y.high)
    return DoubleWord(high, b.muladd(-high, y.low, (x - product) - error) * reciprocal)


def _halves(x: Value) -> DoubleWord:
    high = from_bits(to_bits(x) & -(1 << 27))
    return DoubleWord(high, x - high)
