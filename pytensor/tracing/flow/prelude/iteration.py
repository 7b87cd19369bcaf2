"""Functions that go through the items of a list, a range or a tensor."""

# ruff: noqa: SIM110

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np


def fold(values: Any, step: Callable[[Any, Any], Any], state: Any) -> Any:
    for value in values:
        state = step(state, value)
    return state


def search(values: Any, step: Callable[[Any, Any], Any], found: Any) -> Any:
    """A fold that ends once its state is true."""
    for value in values:
        found = step(found, value)
        if found:
            break
    return found


def extend(items: Any, values: Any) -> None:
    for value in values:
        items.append(value)


def listed(values: Any) -> list[Any]:
    items = []
    for value in values:
        items.append(value)
    return items


def numbers(vector: Any) -> list[Any]:
    return [x.item() for x in vector]


def total(values: Any, start: Any) -> Any:
    for value in values:
        start = start + value
    return start


def product(values: Any, /, *, start: Any = 1) -> Any:
    for value in values:
        start = start * value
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


def best_by(values: Any, key: Callable[[Any], Any], beats: Callable[[Any, Any], Any]) -> Any:
    best, score = values[0], key(values[0])
    for value in values[1:]:
        own = key(value)
        if beats(own, score):
            best, score = value, own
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


def mapped(function: Callable[..., Any], *operands: Any) -> Any:
    """`function` of each element, with broadcasting."""
    arrays = np.broadcast_arrays(*operands)
    shape = arrays[0].shape
    results = [function(*[x[key] for x in arrays]) for key in np.ndindex(shape)]
    return np.array(results).reshape(shape)
