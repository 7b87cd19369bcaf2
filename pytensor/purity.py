"""Proves, from the names that a function reads, that it cannot reach a random generator."""

from __future__ import annotations

import builtins
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache, partial
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ..aot.reads import reads_of
from .array import Array

_DATA = (int, float, complex, str, bytes, range, slice, type(None), type(...))
_PACKAGES = ("builtins", "cmath", "itertools", "math", "numpy", "opkiln", "_operator", "operator")
#: NumPy's modules that draw, and the builtins that reach what no name shows.
_DRAWING = frozenset({"random", "matlib", "testing"})
_REFLECTIVE = ("__import__", "eval", "exec", "getattr", "globals", "locals", "vars")
#: Beyond this many values, watching the trace is the quicker way.
_MOST_VALUES = 10_000
_UNKNOWN = object()

_reads_of = lru_cache(maxsize=1024)(reads_of)


def cannot_draw(function: object) -> bool:
    """False if it reaches anything but data, arithmetic libraries, and functions like itself."""
    values, seen = [function], {id(function)}
    for x in values:
        if (parts := _parts(x)) is None or len(values) > _MOST_VALUES:
            return False
        for part in parts:
            if id(part) not in seen:
                seen.add(id(part))
                values.append(part)
    return True


def _parts(x: Any) -> Iterable[Any] | None:
    """None for a value that we know nothing of."""
    kind = type(x)
    if kind is bool or kind in _DATA or issubclass(kind, Array | np.dtype | np.number | np.bool):
        return ()
    if kind is np.ndarray:
        return None if x.dtype.hasobject else ()
    if kind in (tuple, list, dict):
        return [*x, *x.values()] if kind is dict else list(x)
    if kind is partial:
        return x.func, x.args, x.keywords
    if definition := getattr(kind, "__opkiln_definition__", None):
        return [definition(x)[0]]
    if kind is FunctionType and not _is_arithmetic(x.__globals__.get("__name__")):
        return [x.__defaults__, x.__kwdefaults__, vars(x), *_read_by(x)]
    if kind is BuiltinFunctionType:
        is_function = isinstance(x.__self__, ModuleType) and x.__name__ not in _REFLECTIVE
        return () if is_function and _is_arithmetic(x.__module__) else None
    if kind in (np.ufunc, type(np.sum)) or kind is FunctionType or issubclass(kind, type):
        is_plain = _is_arithmetic(getattr(x, "__module__", None))
        return () if is_plain or (kind is np.ufunc and vars(np).get(x.__name__) is x) else None
    return None


def _read_by(function: FunctionType) -> Iterable[Any]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    for (kind, name, *_), *path in _reads_of(function.__code__):
        x: Any = _UNKNOWN
        if kind == "global":
            x = function.__globals__.get(name, vars(builtins).get(name, _UNKNOWN))
        elif kind == "cell":
            with suppress(ValueError):  # It is empty.
                x = cells[name].cell_contents
        for step, key in path:
            if step == "attribute" and isinstance(x, ModuleType):
                x = vars(x).get(key, _UNKNOWN)
        yield x


def _is_arithmetic(module: object) -> bool:
    names = str(module).split(".")
    return names[0] in _PACKAGES and _DRAWING.isdisjoint(names)
