"""Lets `np.zeros(x.shape)`, `np.arange(n)` and `np.asarray(x)` trace, which no protocol does.

NumPy itself is never patched. Unless its syntax tree is rewritten, an op traces a copy of its
function, in whose globals these few names are stand-ins.
"""

from __future__ import annotations

import dis
from functools import cache, partial
from types import FunctionType, MethodType, ModuleType
from typing import Any, TypeGuard

import numpy as np

from ...aot.provenance.reads import nested
from . import stand_ins


def with_proxies(function: Any) -> Any:
    """`function` itself, unless it or a helper that it names in its package creates arrays."""
    if type(function) is partial:
        return partial(with_proxies(function.func), *function.args, **function.keywords)
    if isinstance(function, MethodType):
        return MethodType(with_proxies(function.__func__), function.__self__)
    if not isinstance(function, FunctionType) or _package(function) == "opkiln":
        return function
    if not _uses_creators(function):
        return function
    code = function.__code__
    writes = ("STORE_GLOBAL", "DELETE_GLOBAL")  # These would not reach the real globals.
    if any(step.opname in writes for part in nested(code) for step in dis.get_instructions(part)):
        return function
    copy = FunctionType(code, _Globals(function), None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy


class _Globals(dict[str, Any]):
    """A function's globals as they are at each moment, but with proxies."""

    def __init__(self, function: FunctionType) -> None:
        super().__init__(function.__globals__)
        self._function, self._with_proxies = function, cache(with_proxies)

    def __getitem__(self, name: str) -> Any:
        found = self._function.__globals__[name]
        if found is np:
            return _NUMPY
        if name in stand_ins.NAMES and found is getattr(np, name):
            return stand_ins.attribute(name)
        return self._with_proxies(found) if _is_helper(found, self._function) else found


class _NumPy(ModuleType):
    def __getattr__(self, name: str) -> Any:
        return stand_ins.attribute(name)


_NUMPY = _NumPy(np.__name__)


def _uses_creators(function: FunctionType) -> bool:
    reached = [function]
    for user in reached:
        names = {name for part in nested(user.__code__) for name in part.co_names}
        if names & stand_ins.NAMES:
            return True
        named = map(user.__globals__.get, names)
        reached += [x for x in named if _is_helper(x, user) and x not in reached]
    return False


def _is_helper(x: Any, user: FunctionType) -> TypeGuard[FunctionType]:
    return isinstance(x, FunctionType) and _package(x) == _package(user)


def _package(function: FunctionType) -> str:
    return str(function.__globals__.get("__name__")).partition(".")[0]
