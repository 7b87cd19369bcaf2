"""Notices that a library has changed an ndarray or a container from outside the open region."""

from __future__ import annotations

import copy
import operator
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from . import births, effects
from .session import in_statement

_CONTAINERS = (list, dict, set, deque, bytearray)


def within(x: Any, seen: set[int] | None = None) -> Iterator[Any]:
    """It, and all that it holds through lists and tuples."""
    yield x
    seen = set() if seen is None else seen
    if type(x) in (list, tuple) and id(x) not in seen:
        seen.add(id(x))
        for item in x:
            yield from within(item, seen)


@contextmanager
def unchanged(given: tuple[Any, ...], function: str) -> Iterator[None]:
    """Around a call. A change to what it is `given` is undone, and then treated as any other."""
    watched = (x for x in within(given) if _is_mutable(x) and births.is_outer(x))
    copies = [(x, copy.copy(x)) for x in watched]
    try:
        yield
    finally:
        changed = [(x, old) for x, old in copies if _differs(x, old)]
        for x, old in changed:
            _restore(x, old)
    for x, _ in changed:
        effects.changing(x, f"{function}, which changes")


def _is_mutable(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.flags.writeable
    return isinstance(x, _CONTAINERS) and in_statement()


def _differs(x: Any, old: Any) -> bool:
    if isinstance(x, np.ndarray):
        return bool(x.tobytes() != old.tobytes())
    if isinstance(x, set):
        return bool(x != old)
    parts = ([*z, *z.values()] if isinstance(z, dict) else z for z in (x, old))
    return len(x) != len(old) or any(map(operator.is_not, *parts))


def _restore(x: Any, old: Any) -> None:
    if isinstance(x, np.ndarray):
        x[...] = old
    else:
        x.clear()
        (x.update if isinstance(x, dict | set) else x.extend)(old)
