"""The memory order that NumPy gives an elementwise result, which it calls order "K"."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

#: Axes from the outermost in memory to the innermost, without those that take no steps.
Order: TypeAlias = tuple[int, ...]


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    stepping = (axis for axis, size in enumerate(shape) if size != 1 and strides[axis])
    return tuple(sorted(stepping, key=lambda axis: -abs(strides[axis])))


def is_row_major(order: Order) -> bool:
    return list(order) == sorted(order)


def kept_order(rank: int, operands: Iterable[tuple[int, Order]]) -> Order:
    """Of all axes, from the rank and the order of each operand. Where they disagree, C's wins."""
    orders = [[axis + rank - own for axis in order] for own, order in operands]
    result: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for n, other in enumerate(result):
            inside = [o.index(axis) > o.index(other) for o in orders if axis in o and other in o]
            if not all(inside):
                break
            place = n + 1 if inside else place
        result.insert(place, axis)
    return tuple(result)
