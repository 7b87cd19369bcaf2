"""What a `for` can go through by number: ranges, tensors, and `zip` and the like of those."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from ....ir.expr import Size, product
from ....ir.sizes import eq, floordiv, le, lt, maximum, minimum, mod, select
from ...core import operands
from ...core.number import unknown_value
from ...core.operands import as_number, as_size
from ..tracer import Traced
from . import effects, prelude
from .lists import TracedList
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


@dataclass
class Fresh:
    """An iterator that nothing else can see, so steps that are skipped may still use it up."""

    iterator: Iterator[Any]

    def __iter__(self) -> Iterator[Any]:
        return self.iterator


def steps_of(x: Any) -> Steps | None:
    if isinstance(x, Steps):
        return x
    if isinstance(x, TracedList):
        return Steps(x._length, lambda i: x[as_number(i)], recount=lambda: x._length)
    if type(x) is range and max(abs(x.start), abs(x.stop)) < 2**62:
        return Steps(len(x), lambda i: as_number(x.start + i * x.step))
    if (isinstance(x, Traced) or type(x) is np.ndarray) and x.ndim:
        count = x._shape[0] if isinstance(x, Traced) else len(x)
        return Steps(count, lambda i: effects.item(x, as_number(i)))
    return None


def is_traced(x: Any) -> bool:
    """Whether it is a traced list, or has a length that is not known until run time."""
    steps = steps_of(x) if isinstance(x, Steps | Traced) else None
    return not isinstance(steps.count, int) if steps else isinstance(x, TracedList)


def listed(x: Any, /) -> Any:
    """`list(x)`."""
    if isinstance(x, TracedList):
        return x.copy()
    if isinstance(x, Traced) and x.ndim == 1:
        return TracedList.of_vector(x, x.dtype.type())
    return twin_of(prelude.listed)(x)


def in_order(x: Any, /, **options: Any) -> Any:
    """`sorted(x)`."""
    (items := listed(x)).sort(**options)
    return items


def range_of(*bounds: Any) -> Any:
    if not operands.holds_traced(bounds) or len(bounds) > 3:
        return range(*bounds)
    sizes = list(map(as_size, bounds))
    start, stop, step = [0, *sizes, 1] if len(sizes) == 1 else [*sizes, 1][:3]
    trace().require(1 - eq(step, 0), ValueError, "range() arg 3 must not be zero")
    up, down = floordiv(stop - start - 1, step) + 1, floordiv(start - stop - 1, -step) + 1
    return Steps(select(lt(0, step), up, down), lambda i: as_number(start + i * step))


def promised(*bounds: Any) -> Any:
    steps = steps_of(found := range_of(*bounds))
    return Steps(steps.count, steps.item, independent=True) if steps else found


def numbas_prange(*bounds: Any) -> Any:
    return promised(*bounds) if active.get().parallel else range_of(*bounds)


def enumerated(iterable: Any, start: Any = 0) -> Any:
    if not (steps := steps_of(iterable)):
        return _native(enumerate(iterable, start), iterable)
    first = as_size(start)
    return replace(steps, item=lambda i: (as_number(first + i), steps.item(i)))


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


def indexed_elements(arr: Any) -> Any:
    if not isinstance(arr, Traced):
        return _native(np.ndenumerate(arr))
    places = indices(arr.shape)
    return Steps(places.count, lambda i: (key := places.item(i), arr[key]))


def _native(iterator: Iterator[Any], *sources: Any) -> Any:
    for source in sources:
        effects.consumed(source)
    if any(isinstance(x, Iterator) for x in sources):
        return effects.made(iterator)
    return Fresh(iterator)
