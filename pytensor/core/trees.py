"""A tree is None, a tuple, a list or a dict of trees, or else a leaf."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same tree, with `function` of each leaf in turn."""
    if isinstance(tree, dict):
        return {key: mapped(function, x) for key, x in tree.items()}
    if isinstance(tree, tuple | list):
        return getattr(tree, "_make", type(tree))([mapped(function, x) for x in tree])
    return None if tree is None else function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(tree: Any, items: Iterable[Any]) -> Any:
    """The same tree, with `items` as its leaves."""
    remaining = iter(items)
    return mapped(lambda _: next(remaining), tree)
