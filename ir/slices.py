"""Ways along an axis: Python's `start:stop:step` as a start, a step and a size, and windows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from .expr import MAX_SIZE, Size, bounds
from .sizes import ceildiv, floordiv, lt, maximum, minimum, select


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


#: The attributes of a `window`. Each lists one field of its slides.
WINDOW_ATTRIBUTES = ("axes", "widths", "steps", "dilations", "befores", "afters")


class Slide(NamedTuple):
    """How a window of `width` taps, `dilation` apart, moves along one padded axis."""

    axis: int
    width: Size
    step: int = 1
    dilation: int = 1
    before: Size = 0
    after: Size = 0

    @property
    def is_padded(self) -> bool:
        return (self.before, self.after) != (0, 0)

    @property
    def extent(self) -> Size:
        """From its first tap to its last."""
        return maximum((self.width - 1) * self.dilation + 1, 0)

    def places(self, size: Size) -> Size:
        """How many it has along an axis of that size."""
        return maximum(floordiv(self.before + size + self.after - self.extent, self.step) + 1, 0)

    def position(self, place: Size, tap: Size) -> Size:
        """In the axis without its padding."""
        return place * self.step + tap * self.dilation - self.before


def window_attributes(slides: Iterable[Slide]) -> dict[str, Any]:
    return dict(zip(WINDOW_ATTRIBUTES, zip(*slides, strict=True), strict=True))


def slides_of(attributes: Mapping[str, Any]) -> list[Slide]:
    return list(map(Slide, *(attributes[key] for key in WINDOW_ATTRIBUTES)))
