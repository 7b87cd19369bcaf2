"""ONNX's broadcasting, in which a symbolic size stretches too, if it turns out to be 1.

An operand that may stretch is read through a gather, which is slower than a plain read. So:

- Dims of the inputs stretch, but the model has a faster overload too, in which they are equal.
- Sizes that depend on data stretch, as nothing else could serve them.
- Sizes that are computed from dims, as those of a network's layers are, must be equal.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import combinations
from weakref import WeakKeyDictionary

from ...ir.expr import Size, Symbol, symbols_of, terms
from ...ir.shapes import Shape, holes, stretches
from ...ir.sizes import all_of, any_of, eq, maximum, minimum, select, substitute
from ..core.array import Array
from ..core.backend import tracing
from ..tracing.tracer import Trace

_ADVICE = (
    "a size that is computed from the model's dims broadcasts from 1 only if those are fixed, "
    "with sizes= or --size"
)


class Meetings:
    """The sizes that have met along an axis, in one trace."""

    def __init__(self, trace: Trace) -> None:
        arguments = trace.builder.func.arguments.values()
        self._dims = symbols_of(*(size for x in arguments for size in x.type.shape))
        #: The sizes that each common one came from. It is made afresh of those, so it cannot grow.
        self._parts: dict[Size, list[Size]] = {}
        #: The dims that have met another, or a number, and what each would then be.
        self.equated: dict[Symbol, Size] = {}

    def common(self, sizes: Sequence[Size]) -> Size | None:
        """What they broadcast to, or None if they are not to stretch."""
        parts = sorted({x for size in sizes for x in self._parts.get(size, [size])}, key=str)
        plain = [x for x in parts if isinstance(x, int) or x in self._dims]
        is_computed = len(plain) < len(parts) and symbols_of(*parts) <= self._dims
        if is_computed and self._parts.keys().isdisjoint(sizes):
            return None
        for size in plain[1:]:
            self._equate(plain[0], size)
        if fixed := [x for x in parts if not _may_be_one(x)]:
            return fixed[0]
        if (common := select(minimum(1, *parts), maximum(*parts), 0)) not in parts:
            self._parts[common] = parts
        return common

    def _equate(self, first: Size, second: Size) -> None:
        kept, dropped = (substitute(x, self.equated) for x in (first, second))
        kept, dropped = (dropped, kept) if isinstance(dropped, int) else (kept, dropped)
        if isinstance(dropped, Symbol) and dropped != kept:
            both = {**self.equated, dropped: kept}
            self.equated = {dim: substitute(x, {dropped: kept}) for dim, x in both.items()}


_meetings: WeakKeyDictionary[Trace, Meetings] = WeakKeyDictionary()


def meetings_in(trace: Trace) -> Meetings:
    if trace not in _meetings:
        _meetings[trace] = Meetings(trace)
    return _meetings[trace]


def aligned(*xs: Array, core: int = 0) -> list[Array]:
    """So that our own rule broadcasts them as ONNX's would, but for their last `core` axes."""
    return [_stretched(x, [y._shape for y in xs], core) for x in xs]


def stretched(x: Array, shape: Shape) -> Array:
    """The same, against a shape that does not change."""
    return _stretched(x, [x._shape, shape], 0)


def _stretched(x: Array, shapes: Sequence[Shape], core: int) -> Array:
    if not isinstance(trace := tracing.get(), Trace):
        return x
    for axis in range(-x.ndim, -core):
        own = x._shape[axis]
        met = dict.fromkeys(shape[axis] for shape in shapes if len(shape) >= -axis)
        sizes = [size for size in met if not stretches(size)]
        if own not in sizes or not _may_be_one(own) or all(trace.knows(eq(own, n)) for n in sizes):
            continue
        listed, shown = " and ".join(map(holes, shapes)), [n for shape in shapes for n in shape]
        text = f"shapes {listed} cannot be broadcast together"
        trace.require(_are_compatible(sizes), ValueError, text, *shown)
        if (common := meetings_in(trace).common(sizes)) is None:
            stays = all_of(*(any_of(eq(own, n), eq(n, 1)) for n in sizes))
            trace.require(stays, ValueError, f"{text}, as {_ADVICE}", *shown)
        elif common != own:  # A gather clamps its indices.
            x = trace.gather(x, [trace.iota(common)], x.ndim + axis)
    return x


def _are_compatible(sizes: Iterable[Size]) -> Size:
    return all_of(*(any_of(eq(x, y), eq(x, 1), eq(y, 1)) for x, y in combinations(sizes, 2)))


def _may_be_one(size: Size) -> bool:
    """Neither `2 * n` nor `n + 2` can be."""
    step = math.gcd(*(factor for atoms, factor in terms(size).items() if atoms)) or 1
    return eq(size, 1) != 0 and terms(size - 1).get((), 0) % step == 0
