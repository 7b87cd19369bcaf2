"""A list comprehension or a generator expression, as the loops and branches that it stands for."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from . import branches, effects, sequences
from .prelude import iteration
from .rewriting import twin_of
from .session import trace

#: Known counts of up to this many are simply unrolled.
_FEW = 64
_Step = Callable[[Any, Any], Any]


class Consumer(NamedTuple):
    #: Gives the next state, from the state and an item.
    add: _Step
    #: Whether it wants no more items once the state is true.
    searches: bool = False


#: Gives each item to the consumer, and returns the last state.
Fold = Callable[[Consumer, Any], Any]


class Generated:
    """A generator expression that goes straight to `sum`, `any` or `all`."""

    def __init__(self, fold: Fold) -> None:
        self._fold = fold

    def total(self, start: Any) -> Any:
        return self._fold(Consumer(operator.add), start)

    def has(self, truth: bool) -> Any:
        test = branches.truth if truth else branches.negation
        return self._fold(Consumer(lambda _, item: test(item), searches=True), False)


def generated(function: Any, fold: Fold, plain: Callable[[], Any]) -> Any:
    """What to give to `function` for a generator expression that is its first argument."""
    if trace() and any(function is x for x in (sum, any, all)):
        return Generated(fold)
    if trace() and any(function is x for x in (min, max, list, sorted, math.fsum, math.prod)):
        return fold(Consumer(_appended), effects.born([], effects.site_of_caller()))
    return plain()


def collected(fold: Fold) -> Any:
    return fold(Consumer(_appended), effects.born([], effects.site_of_caller()))


def folded(iterable: Any, step: _Step, consumer: Consumer, state: Any) -> Any:
    """One `for` clause."""
    if consumer.searches:
        return twin_of(iteration.search)(iterable, step, state)
    steps = sequences.steps_of(iterable) if trace() else None
    is_long = steps and not (isinstance(steps.count, int) and steps.count <= _FEW)
    if is_long or (steps and steps.recount):
        return twin_of(iteration.fold)(iterable, step, state)
    return iteration.fold(effects.consumed(iterable), step, state)


def _appended(items: Any, item: Any) -> Any:
    effects.changing(items, "a comprehension that adds to")
    items.append(item)
    return items
