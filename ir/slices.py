"""Python's `start:stop:step`, normalised once to a start, a step and a size."""

from __future__ import annotations

from typing import NamedTuple

from .expr import MAX_SIZE, Size, bounds
from .sizes import ceildiv, lt, maximum, minimum, select


class Span(NamedTuple):
    """Elements `start`, `start + step`, ..., `size` of them. With none, `start` means nothing."""

    start: Size
    step: int
    size: Size

    def then(self, inner: Span) -> Span:
        """The single span that takes `inner` from what this one took."""
        return span(self.start + inner.start * self.step, self.step * inner.step, inner.size)

    def covers(self, length: Size) -> bool:
        return self.step == 1 and self.size == length and (self.start == 0 or length == 0)


def span(start: Size, step: int, size: Size) -> Span:
    """A span with one spelling: a start or a step that cannot matter is dropped."""
    if size == 0:
        return Span(0, 1, 0)
    return Span(start, 1 if bounds(size)[1] <= 1 or abs(step) > MAX_SIZE else step, size)


def normalise(length: Size, start: Size | None, stop: Size | None, step: int = 1) -> Span:
    """The elements that `[start:stop:step]` takes from an axis of `length`."""
    if step == 0:
        raise ValueError("slice step cannot be zero")
    if step > 0:
        return _forward(_position(length, start, 0), _position(length, stop, length), length, step)
    # Walking down from position p is walking up from position `length - 1 - p` of the mirror image.
    last = length - 1
    first, end = last - _position(length, start, last), last - _position(length, stop, -1)
    mirrored = _forward(first, end, length, -step)
    return span(last - mirrored.start, step, mirrored.size)


def _position(length: Size, bound: Size | None, default: Size) -> Size:
    """Where a bound points, before it is clamped to the axis."""
    if bound is None:
        return default
    bound = maximum(minimum(bound, MAX_SIZE), -MAX_SIZE - 1)
    return bound + select(lt(bound, 0), length, 0)


def _forward(first: Size, end: Size, length: Size, step: int) -> Span:
    # Taking the least of the differences keeps `x[-3:]` at `min(n, 3)`, not `n - max(n - 3, 0)`.
    distance = minimum(end - first, end, length - first, length)
    size = ceildiv(maximum(distance, 0), min(step, MAX_SIZE))
    return span(maximum(first, 0), step, size)
