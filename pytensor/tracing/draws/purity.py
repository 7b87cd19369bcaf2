"""Proves, from the names that a function reads, that it cannot reach a random generator."""

from __future__ import annotations

import builtins
import gc
from collections.abc import Container, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from itertools import compress, filterfalse
from operator import not_
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import numpy as np

from ....aot.provenance.reads import reads_of
from ...core.array import Array

_DATA = frozenset({bool, int, float, complex, str, bytes, range, slice, type(None), type(...)})
_CONTAINERS = frozenset({tuple, list, dict})
_PACKAGES = ("builtins", "cmath", "itertools", "math", "numpy", "opkiln", "_operator", "operator")
#: NumPy's modules that draw, and the builtins that reach what no name shows.
_DRAWING = frozenset({"random", "matlib", "testing"})
_REFLECTIVE = ("__import__", "eval", "exec", "getattr", "globals", "locals", "vars")
_UNKNOWN = object()

_reads_of = lru_cache(maxsize=1024)(reads_of)


def cannot_draw(function: object) -> bool:
    """False if it reaches anything but data, arithmetic libraries, and functions like itself."""
    seen: dict[int, Any] = {}
    pending = [function]
    while pending:
        values, pending = unpacked(pending, seen)[0], []
        for parts in map(_parts, values):
            if parts is None:
                return False
            pending += parts
    return True


def unpacked(
    values: list[Any], seen: dict[int, Any], skipped: Container[int] = ()
) -> tuple[list[Any], int]:
    """What is neither data nor `seen` among `values` and in their containers, and the work done.

    A table may be large, so each level of it is sifted with no loop in Python.
    """
    found: list[Any] = []
    work = 0
    while values:
        work += len(values)
        values = list(compress(values, map(not_, map(_DATA.__contains__, map(type, values)))))
        level = dict(zip(map(id, values), values, strict=True))
        keys = list(filterfalse(skipped.__contains__, filterfalse(seen.__contains__, level)))
        values = list(map(level.__getitem__, keys))
        seen.update(zip(keys, values, strict=True))
        are_containers = list(map(_CONTAINERS.__contains__, map(type, values)))
        found += compress(values, map(not_, are_containers))
        values = gc.get_referents(*compress(values, are_containers))
    return found, work


def _parts(x: Any) -> Iterable[Any] | None:
    """None for a value that we know nothing of."""
    kind = type(x)
    if issubclass(kind, Array | np.dtype | np.number | np.bool):
        return ()
    if kind is np.ndarray:
        return None if x.dtype.hasobject else ()
    if kind is partial:
        return x.func, x.args, x.keywords
    if definition := getattr(kind, "__opkiln_definition__", None):
        return [definition(x)[0]]
    if kind is FunctionType and not _is_arithmetic(x.__globals__.get("__name__")):
        return [x.__defaults__, x.__kwdefaults__, vars(x), *read_by(x)]
    if kind is BuiltinFunctionType:
        is_function = isinstance(x.__self__, ModuleType) and x.__name__ not in _REFLECTIVE
        return () if is_function and _is_arithmetic(x.__module__) else None
    if kind in (np.ufunc, type(np.sum)) or kind is FunctionType or issubclass(kind, type):
        is_plain = _is_arithmetic(getattr(x, "__module__", None))
        return () if is_plain or (kind is np.ufunc and vars(np).get(x.__name__) is x) else None
    return None


def read_by(function: FunctionType) -> Iterable[Any]:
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
                # A name of ours that is yet to be imported draws no more than the others do.
                x = vars(x).get(key, None if x.__name__ == "opkiln.pytensor" else _UNKNOWN)
        yield x


def _is_arithmetic(module: object) -> bool:
    names = str(module).split(".")
    return names[0] in _PACKAGES and _DRAWING.isdisjoint(names)
