"""A list comprehension, as the loops, branches and appends that it stands for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from . import effects, prelude, sequences
from .rewriting import twin_of
from .session import trace


def collected(fill: Callable[[Any], None]) -> Any:
    fill(items := effects.born([], effects.site_of_caller()))
    return items


def each(iterable: Any, action: Callable[[Any], Any]) -> None:
    is_traced = trace() and sequences.is_traced(iterable)
    (twin_of(prelude.each) if is_traced else prelude.each)(effects.consumed(iterable), action)


def added(items: Any, item: Any) -> None:
    effects.changing(items, "a comprehension that adds to")
    items.append(item)
