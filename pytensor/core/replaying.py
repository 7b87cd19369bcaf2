"""Marks the functions whose eager calls may be recorded, and replayed with no Python.

Such a function's steps must follow from its arguments' dtypes and layouts and from its other
arguments' values, unless it reads a tensor's elements, which `eager.tapes` notices.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any, TypeVar, cast

from .backend import tracing

_F = TypeVar("_F", bound=Callable[..., Any])

#: The native runtime, once there is a `Tensor`.
_native: ModuleType | None = None


def enable(native: ModuleType) -> None:
    global _native
    _native = native


def shortcuts() -> ModuleType | None:
    """The native runtime, unless an op is being traced."""
    return None if tracing.get() else _native


def replayed(function: _F, first_free: int = sys.maxsize) -> _F:
    """The arguments from place `first_free` on are free: if they are Python numbers, the function
    does nothing with their values but give them to `Backend.number`. One recording serves them all.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if _native is None or tracing.get():
            return function(*args, **kwargs)
        return _native.replay(function, first_free, args, kwargs)

    return cast(_F, call)


def replay_exports(
    names: dict[str, Any], but: Iterable[str] = (), first_free: Mapping[str, int] = {}
) -> None:
    """Mark the functions in the `__all__` of a module, whose globals are `names`."""
    for name in {*names["__all__"]} - {*but}:
        names[name] = replayed(names[name], first_free.get(name, sys.maxsize))
