"""What a `for` can go through by number: ranges, tensors, and `zip` and the like of those."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ....ir.expr import MAX_SIZE, Size, product
from ....ir.sizes import all_of, eq, floordiv, le, lt, maximum, minimum, mod, select
from ....ir.slices import normalise
from ...core import operands
from ...core.number import unknown_value
from ...core.operands import as_number, as_size
from ..flat import Flat
from ..tracer import Traced
from . import births, effects
from .lists import TracedList, calls_so_far
from .prelude import iteration
from .rewriting import twin_of
from .session import active, trace


@dataclass(eq=False)
class Steps:
    #: There are none if it is negative.
    count: Size
    item: Callable[[Size], Any]
    #: Whether they are promised to touch different elements.
    independent: bool = False
    #: Gives the count as it is now, if a step could change it.
    recount: Callable[[], Size] | None = None

    def __iter__(self) -> Iterator[Any]:
        use = "a comprehension, unpacking or a function that iterates"
        return map(self.item, range(operands.static(self.count, use, "a for statement")))

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise unknown_value("its bounds", "an array of a range", "np.arange")

    @property
    def length(self) -> Size:
        return maximum(self.count, 0)


class Range(Steps):
    def __init__(self, start: Size, step: Size, count: Size) -> None:
        super().__init__(count, lambda i: as_number(start + i * step))
        self._start, self._step = start, step

    def __getitem__(self, key: Any) -> Any:
        length = self.length
        if isinstance(key, slice):
            first, end = (x if x is None else as_size(x) for x in (key.start, key.stop))
            step = operands.static(as_size(1 if key.step is None else key.step), "a step", "range")
            span = normalise(length, first, end, step)
            return Range(self._start + span.start * self._step, span.step * self._step, span.size)
        inside = all_of(le(-length, at := as_size(key)), lt(at, length))
        trace().require(inside, IndexError, "range object index out of range")
        return self.item(at + select(lt(at, 0), length, 0))

    def has(self, x: Size) -> Size:
        place = floordiv(x - self._start, self._step)
        return all_of(eq(mod(x - self._start, self._step), 0), le(0, place), lt(place, self.count))


@dataclass
class Fresh:
    """An iterator that nothing else can see, so steps that are skipped may still use it up."""

    iterator: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.iterator


class Counting:
    """`itertools.count`."""

    def __init__(self, start: Any = 0, step: Any = 1) -> None:
        self._start, self._step = start, step
        self.is_of_integers = all(operands.promotes_as(x) is int for x in (start, step))

    def __iter__(self) -> Iterator[Any]:
        return itertools.accumulate(itertools.repeat(self._step), initial=self._start)

    @property
    def steps(self) -> Steps:
        return Range(as_size(self._start), as_size(self._step), MAX_SIZE)


def steps_of(x: Any) -> Steps | None:
    if isinstance(x, Steps):
        return x
    if isinstance(x, TracedList):
        return Steps(x._length, lambda i: x[as_number(i)], recount=lambda: x._length)
    if isinstance(x, Flat):
        return Steps(product(x.base._shape), lambda i: x[as_number(i)])
    if type(x) is range and max(abs(x.start), abs(x.stop)) < 2**62:
        return Range(x.start, x.step, len(x))
    if (isinstance(x, Traced) or type(x) is np.ndarray) and x.ndim:
        count = x._shape[0] if isinstance(x, Traced) else len(x)
        return Steps(count, lambda i: effects.item(x, as_number(i)))
    return None


def is_traced(x: Any) -> bool:
    """Whether it is a traced list, or has a length that is not known until run time."""
    steps = steps_of(x) if isinstance(x, Steps | Traced | Flat) else None
    return not isinstance(steps.count, int) if steps else isinstance(x, TracedList)


def listed(x: Any, /) -> Any:
    """`list(x)`."""
    if isinstance(x, TracedList):
        return x.copy()
    if isinstance(x, Traced) and x.ndim == 1:
        return TracedList.of_vector(x, x.dtype.type())
    return twin_of(iteration.listed)(x)


def in_order(x: Any, /, **options: Any) -> Any:
    """`sorted(x)`."""
    if is_traced(x):
        items = listed(x)
    else:
        items = list(x)
        try:
            return sorted(items, **options)
        except TypeError:
            if not effects.is_traced(items) or not all(map(births.is_item, items)):
                raise
            items = TracedList.of(items)
    items.sort(**options)
    return items


def to_list(x: Any, /) -> Any:
    """`x.tolist()`."""
    if x.ndim == 1 and is_traced(x):
        return twin_of(iteration.numbers)(x)
    return effects.born([to_list(row) for row in x], calls_so_far()) if x.ndim else x.item()


def range_of(*bounds: Any) -> Any:
    if not operands.holds_traced(bounds) or len(bounds) > 3:
        return range(*bounds)
    sizes = list(map(as_size, bounds))
    start, stop, step = [0, *sizes, 1] if len(sizes) == 1 else [*sizes, 1][:3]
    trace().require(1 - eq(step, 0), ValueError, "range() arg 3 must not be zero")
    up, down = floordiv(stop - start - 1, step) + 1, floordiv(start - stop - 1, -step) + 1
    return Range(start, step, select(lt(0, step), up, down))


def promised(*bounds: Any) -> Any:
    steps = steps_of(found := range_of(*bounds))
    return Steps(steps.count, steps.item, independent=True) if steps else found


def numbas_prange(*bounds: Any) -> Any:
    return promised(*bounds) if active.get().parallel else range_of(*bounds)


def enumerated(iterable: Any, start: Any = 0) -> Any:
    if not (steps := steps_of(iterable)):
        return _native(enumerate(iterable, start), iterable)
    first = as_size(start)

    def item(i: Size) -> Any:
        return as_number(first + i), steps.item(i)

    return Steps(steps.count, item, steps.independent, steps.recount)


def zipped(*iterables: Any, strict: bool = False) -> Any:
    parts = [x for x in map(steps_of, iterables) if x]
    if any(not isinstance(x.count, int) for x in parts):
        parts = [x for x in map(_steps_with_lists, iterables) if x]
    if not parts or len(parts) < len(iterables):
        return _native(zip(*iterables, strict=strict), *iterables)
    counts = [x.length for x in parts]
    if strict and all(isinstance(count, int) for count in counts):
        return _native(zip(*iterables, strict=True)) if len({*counts}) > 1 else zipped(*iterables)
    for n, count in enumerate(counts if strict else ()):
        for holds, word in (le(counts[0], count), "shorter"), (le(count, counts[0]), "longer"):
            trace().require(holds, ValueError, f"zip() argument {n + 1} is {word} than argument 1")

    def recount() -> Size:
        return minimum(*(x.recount() if x.recount else x.length for x in parts))

    return Steps(minimum(*counts), lambda i: tuple(x.item(i) for x in parts), recount=recount)


def _steps_with_lists(x: Any) -> Steps | None:
    if type(x) not in (list, tuple):
        return steps_of(x)
    return Steps(len(x), lambda i: effects.item(x, as_number(i)))


def backwards(sequence: Any) -> Any:
    if not (steps := steps_of(sequence)):
        return _native(reversed(sequence), sequence)
    return Steps(steps.count, lambda i: steps.item(steps.count - 1 - i))


def indices(*shape: Any) -> Steps:
    sizes = operands.as_sizes(shape[0] if len(shape) == 1 else shape)
    for size in sizes:
        trace().require(le(0, size), ValueError, "negative dimensions are not allowed")

    def item(i: Size) -> Any:
        places = (floordiv(i, product(sizes[n + 1 :])) for n in range(len(sizes)))
        return tuple(as_number(mod(x, size)) for x, size in zip(places, sizes, strict=True))

    return Steps(product(sizes), item)


def combinations(*iterables: Any, repeat: int = 1) -> Any:
    """`itertools.product`."""
    parts = [x for x in map(_steps_with_lists, iterables) if x] * repeat
    # It reads all its items at the start, and no step can change those of a range.
    is_fixed = all(isinstance(x, Range | range | tuple) for x in iterables)
    if not is_fixed or not any(map(is_traced, iterables)):
        return _native(itertools.product(*iterables, repeat=repeat), *iterables)
    places = indices(tuple(as_number(x.length) for x in parts))

    def item(i: Size) -> Any:
        return tuple(x.item(as_size(n)) for x, n in zip(parts, places.item(i), strict=True))

    return Steps(places.count, item)


def indexed_elements(arr: Any) -> Any:
    if not isinstance(arr, Traced):
        return _native(np.ndenumerate(arr))
    places = indices(arr.shape)
    return Steps(places.count, lambda i: (key := places.item(i), arr[key]))


def _native(iterator: Iterator[Any], *sources: Any) -> Any:
    for source in sources:
        effects.consumed(source)
    if any(isinstance(x, Iterator | Counting) for x in sources):
        return effects.made(iterator)
    return Fresh(iterator)
