"""Tells from bytecode whether a function needs rewriting, so that the others pay nothing for it."""

from __future__ import annotations

import dis
import os
from functools import lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import Any, TypeGuard

from ....aot.provenance.reads import nested
from ..draws.purity import read_by
from ..locations import is_standard

#: These give a wrong answer of a traced value, where others raise and so ask for a second try.
_NAMES = frozenset(
    {"isinstance", "isscalar", "iterable", "type", "hasattr", "getattr"}
    | {"fori_loop", "scan", "while_loop"}
)
_OPCODES = frozenset([*dis.hasjrel, dis.opmap["IS_OP"]])


def needs_rewriting(function: Any, package: str) -> bool:
    """Whether it, or a helper that it names, has control flow or asks what a value is."""
    reached = [function]
    for x in reached:
        if is_numbas(x := _unbound(x)):
            return True
        if not isinstance(x, FunctionType):
            continue
        named = [vars(x).get("__wrapped__")]
        if is_own(x, package):
            if _has_control_flow(x.__code__):
                return True
            named += map(_unbound, read_by(x))
        functions = (y for y in named if isinstance(y, FunctionType) or is_numbas(y))
        reached += [y for y in functions if not any(y is z for z in reached)]
    return False


def underlying(function: Any) -> Any:
    function = _unbound(function)
    return getattr(function, "_dispatcher", function).py_func if is_numbas(function) else function


def _unbound(function: Any) -> Any:
    while type(function) in (partial, MethodType):
        function = function.func if type(function) is partial else function.__func__
    return function


def is_numbas(function: Any) -> bool:
    """Whether it is under `jit` or `vectorize`."""
    kind = type(function)
    is_wrapper = kind.__module__.startswith("numba.")
    return is_wrapper and (hasattr(function, "py_func") or kind.__name__ == "DUFunc")


def is_prelude(function: FunctionType) -> bool:
    return str(function.__module__).startswith(f"{__package__}.prelude.")


def package_of(function: Any) -> str:
    return str(getattr(function, "__globals__", {}).get("__name__")).partition(".")[0]


def is_library(function: FunctionType) -> bool:
    """Whether it is ours, NumPy's or Python's, which are never rewritten."""
    package = package_of(function)
    return package in ("opkiln", "numpy") or is_standard(package, function.__code__.co_filename)


def is_users(function: Any) -> TypeGuard[FunctionType]:
    return type(function) is FunctionType and not is_library(function)


def is_own(function: FunctionType, package: str) -> bool:
    """Another installed package may have its own ways with a tensor that is no ndarray."""
    is_installed = f"{os.sep}site-packages{os.sep}" in function.__code__.co_filename
    return not is_library(function) and (not is_installed or package_of(function) == package)


@lru_cache(maxsize=1024)
def _has_control_flow(code: CodeType) -> bool:
    return any(
        not _NAMES.isdisjoint(part.co_names) or not _OPCODES.isdisjoint(part.co_code[::2])
        for part in nested(code)
    )
