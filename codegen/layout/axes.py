"""Bookkeeping for orders of axes."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from operator import mul
from typing import NamedTuple

from ...ir.graph import Operation, Value
from ...ir.shapes import Shape

#: An axis with fewer elements would leave most of a vector empty.
FEWEST_LANES = 8


class Regrouping(NamedTuple):
    """Neighbouring axes from before a reshape, and those that have the same elements after it."""

    old: range
    new: range


def regroupings(old: Shape, new: Shape) -> list[Regrouping]:
    """As many as the sizes tell apart. An axis of 1 goes with the next, or at the end the last."""
    ends = {end: axis + 1 for axis, end in enumerate(accumulate(new, mul)) if new[axis] != 1}
    cuts = [
        (axis + 1, ends[end])
        for axis, end in enumerate(accumulate(old, mul))
        if old[axis] != 1 and end in ends and end != 0
    ]
    cuts = [(i, j) for i, j in cuts if long_axes(old[i:]) and long_axes(new[j:])]
    pairs = zip([(0, 0), *cuts], [*cuts, (len(old), len(new))], strict=True)
    return [Regrouping(range(i, m), range(j, n)) for (i, j), (m, n) in pairs]


def long_axes(shape: Shape) -> list[int]:
    """Those whose size is not 1."""
    return [axis for axis, size in enumerate(shape) if size != 1]


def innermost(shape: Shape) -> int:
    """The axis that is dense in memory."""
    return max(long_axes(shape), default=len(shape) - 1)


def ranks(items: Iterable[int]) -> tuple[int, ...]:
    """Each one's place in ascending order."""
    listed = list(items)
    return tuple(map(sorted(listed).index, listed))


def made_by(x: Value, *names: str) -> Operation | None:
    return x.producer if x.producer and x.producer.name in names else None
