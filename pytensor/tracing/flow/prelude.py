"""Built-in functions as plain Python, which is rewritten and traced as the user's is."""

# ruff: noqa: SIM110

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def each(values: Any, action: Callable[[Any], Any]) -> None:
    for value in values:
        action(value)


def extend(items: Any, values: Any) -> None:
    for value in values:
        items.append(value)


def listed(values: Any) -> list[Any]:
    items = []
    for value in values:
        items.append(value)
    return items


def total(values: Any, start: Any) -> Any:
    for value in values:
        start = start + value
    return start


def least(values: Any) -> Any:
    best = values[0]
    for value in values:
        best = min(best, value)
    return best


def greatest(values: Any) -> Any:
    best = values[0]
    for value in values:
        best = max(best, value)
    return best


def any_is(values: Any, truth: bool) -> bool:
    for value in values:
        if bool(value) == truth:
            return True
    return False


def contains(values: Any, wanted: Any) -> bool:
    for value in values:
        if value == wanted:
            return True
    return False


def count(values: Any, wanted: Any) -> int:
    found = 0
    for value in values:
        if value == wanted:
            found += 1
    return found


def index(values: Any, wanted: Any) -> int:
    for position, value in enumerate(values):
        if value == wanted:
            return position
    raise ValueError("the value is not in the list")


def equal(first: Any, second: Any) -> bool:
    if len(first) != len(second):
        return False
    for x, y in zip(first, second, strict=False):
        if x != y:
            return False
    return True
