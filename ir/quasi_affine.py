"""Quasi-affine functions of one integer `t`: sums of terms such as `3 * ((t + 1) // 4)`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

#: The most jumps in one period that are visited one by one.
_MOST_JUMPS = 64
#: The most intervals that one search for changes of sign looks at.
_MOST_INTERVALS = 256


class IrregularError(Exception):
    """A function has no short form of the kind that is wanted."""


class Floor(NamedTuple):
    """`(scale * t + offset) // divisor` in lowest terms, with a positive scale and least offset."""

    scale: int
    offset: int
    divisor: int

    def at(self, t: int) -> int:
        return (self.scale * t + self.offset) // self.divisor


class Formula(NamedTuple):
    constant: int
    #: Each with its factor.
    floors: tuple[tuple[Floor, int], ...] = ()

    def at(self, t: int) -> int:
        return self.constant + sum(factor * floor.at(t) for floor, factor in self.floors)


class _Band(NamedTuple):
    """Two parallel lines around a formula `f`: `low <= period * f(t) - rise * t <= high`."""

    period: int
    rise: int
    low: int
    high: int


def line(scale: int, offset: int, divisor: int = 1) -> Formula:
    """`(scale * t + offset) // divisor`, for a positive divisor."""
    sign, common = -1 if scale < 0 else 1, math.gcd(scale, divisor)
    offset = divisor - 1 - offset if scale < 0 else offset
    scale, divisor = abs(scale) // common, divisor // common
    whole, offset = divmod(offset // common, divisor)
    floor, factor = (Floor(1, 0, 1), scale) if divisor == 1 else (Floor(scale, offset, divisor), 1)
    return Formula(sign * whole, ((floor, sign * factor),) if scale else ())


def weighted_sum(parts: Iterable[tuple[Formula, int]]) -> Formula:
    """It has one term if that can be, as for `t // 2 + (t + 1) // 2`, which is `t`."""
    constant, floors = 0, Counter[Floor]()
    for formula, weight in parts:
        constant += weight * formula.constant
        for floor, factor in formula.floors:
            floors[floor] += weight * factor
    result = Formula(constant, tuple(sorted(term for term in floors.items() if term[1])))
    if len(result.floors) > 1:
        period, rise, low, high = _band(result)
        if high - low < period:
            return line(rise, high, period)
    return result


def quotient(f: Formula, divisor: int) -> Formula:
    """`f // divisor`, for a positive divisor."""
    whole = Formula(0, tuple((x, n // divisor) for x, n in f.floors if n % divisor == 0))
    match [(x, n) for x, n in f.floors if n % divisor]:
        case []:
            rest = Formula(f.constant // divisor)
        case [(Floor(divisor=1), n)]:
            rest = line(n, f.constant, divisor)
        case [(Floor(scale, offset, inner), n)] if divisor % n == 0:
            if n < 0:
                scale, offset = -scale, inner - 1 - offset
            rest = line(scale, offset + f.constant // abs(n) * inner, divisor // abs(n) * inner)
        case _:
            raise IrregularError
    return weighted_sum([(whole, 1), (rest, 1)])


def enclosure(f: Formula, first: int, last: int) -> tuple[int, int]:
    """A range that holds `f(t)` for every `t` from `first` to `last`."""
    ends = [sorted((n * floor.at(first), n * floor.at(last))) for floor, n in f.floors]
    lo, hi = (f.constant + sum(pair[end] for pair in ends) for end in (0, 1))
    if len(ends) < 2:
        return lo, hi
    period, rise, low, high = _band(f)
    least, most = sorted((rise * first, rise * last))
    return max(lo, -(-(least + low) // period)), min(hi, (most + high) // period)


def signs(f: Formula, first: int, last: int) -> Iterator[tuple[int, int, bool]]:
    """In order, intervals that cover `first` to `last`, and whether `f >= 0` throughout each."""
    pending = [(first, last)]
    for _ in range(_MOST_INTERVALS):
        first, last = pending.pop()
        lo, hi = enclosure(f, first, last)
        if lo >= 0 or hi < 0:
            yield first, last, lo >= 0
            if not pending:
                return
        else:
            middle = _likely_crossing(f, first, last)
            pending += [(middle + 1, last), (first, middle)]
    raise IrregularError


def _likely_crossing(f: Formula, first: int, last: int) -> int:
    """Where one side of the band around `f` crosses zero, or else the middle."""
    period, rise, low, high = _band(f)
    if not rise and last - first > 2 * period:
        raise IrregularError
    roots = [edge // rise for edge in (-high, -low - period)] if rise else []
    near = (t for root in roots for t in (root, root - 1) if first <= t < last)
    return next(near, (first + last) // 2)


@lru_cache(maxsize=1024)
def _band(f: Formula) -> _Band:
    period = math.lcm(*(floor.divisor for floor, _ in f.floors))
    weights = {floor: n * period // floor.divisor for floor, n in f.floors}
    rise = sum(weight * floor.scale for floor, weight in weights.items())
    jumps = {x: x.scale * period // x.divisor for x in weights if x.divisor > 1}
    if len(jumps) > 1 and sum(jumps.values()) <= _MOST_JUMPS:
        # The formula is farthest from a line on one side or the other of a jump.
        before = ((n * x.divisor - x.offset - 1) // x.scale for x in jumps for n in range(jumps[x]))
        gaps = [period * f.at(t) - rise * t for edge in before for t in (edge, edge + 1)]
        return _Band(period, rise, min(gaps), max(gaps))
    ends = [sorted((w * x.offset, w * (x.offset - x.divisor + 1))) for x, w in weights.items()]
    low, high = (period * f.constant + sum(pair[end] for pair in ends) for end in (0, 1))
    return _Band(period, rise, low, high)
