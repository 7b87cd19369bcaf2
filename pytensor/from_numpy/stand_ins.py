"""Stand-ins for the parts of NumPy that no protocol hands to a traced value.

NumPy dispatches on its array arguments alone, so it never sees a size in a shape or a slice, nor a
tensor in a list. A stand-in that is given nothing traced calls NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import BuiltinFunctionType, FunctionType
from typing import Any, NoReturn

import numpy as np

from ..core.operands import holds_traced, tensor

_GRIDS = ("mgrid", "ogrid", "r_", "c_")
#: The names under `np.` that never trace without a stand-in.
NAMES = frozenset(
    {"array", "asarray", "asanyarray", "ascontiguousarray", "empty", "zeros", "ones", "full"}
    | {"arange", "linspace", "eye", "identity", "indices", "fromfunction", "broadcast_shapes"}
    | {"tri", "tril_indices", "triu_indices", "diag_indices"}
    | {"bartlett", "blackman", "hamming", "hanning", *_GRIDS}
)
_FUNCTION_TYPES = (FunctionType, BuiltinFunctionType, type(np.sum))


def attribute(name: str) -> Any:
    """What stands for `np.<name>` where its use cannot be seen. So a class is always NumPy's."""
    found = getattr(np, name)
    return subscripted(callee(found)) if name in NAMES else found


def callee(function: Any) -> Any:
    """What to call in place of `function`, which may be anything."""
    implementation = _implementation(function)
    return partial(_call, function, implementation) if implementation else function


def subscripted(x: Any) -> Any:
    """What to index in place of `x`, which may be anything."""
    return next((_Grid(name) for name in _GRIDS if x is getattr(np, name)), x)


class _Grid:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if not holds_traced([[x.start, x.stop, x.step] if type(x) is slice else x for x in items]):
            return getattr(np, self._name)[key]
        from .grids import SUBSCRIPTS

        return SUBSCRIPTS[self._name](key)


def _call(function: Any, implementation: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    if holds_traced([*args, *kwargs.values()]):
        return implementation(function, *args, **kwargs)
    return function(*args, **kwargs)


def _implementation(function: Any) -> Callable[..., Any] | None:
    """What takes a call of `function` with traced values, if that is NumPy's."""
    if type(function) is type:
        is_number = function.__module__ == "numpy" and issubclass(function, np.number | np.bool_)
        if function is np.nditer:
            return _nditer
        return _scalar if is_number else _function if function is np.ndarray else None
    if type(function) is np.ufunc:
        return _ufunc
    if type(function) not in _FUNCTION_TYPES:
        return None
    if type(getattr(function, "__self__", None)) is np.ufunc:
        return None if function.__name__ == "at" else _ufunc
    if function is np.fromfunction:
        return _fromfunction
    return _function if str(function.__module__).partition(".")[0] == "numpy" else None


def _function(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    from . import dispatch

    if dispatch.has(function):
        return dispatch.call(function, args, kwargs)
    return function(*args, **kwargs)


def _ufunc(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Once each list is a tensor, NumPy dispatches. A method's later arguments are options."""
    count = getattr(function, "nin", 2 if function.__name__ == "outer" else 1)
    inputs = (
        tensor(x) if type(x) in (list, tuple) and holds_traced(x) else x for x in args[:count]
    )
    return function(*inputs, *args[count:], **kwargs)


def _scalar(kind: type[np.generic], x: Any, /) -> Any:
    from ..functions.creation import asarray

    result = asarray(x, kind)
    return result if result.ndim else result[()]


def _nditer(*_: Any, **__: Any) -> NoReturn:
    raise TypeError("np.nditer is not supported inside an op; use x.flat or np.ndindex")


def _fromfunction(
    _: Any, /, function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    """It bypasses `dispatch`, as the options and the result are those of the user's function."""
    return function(*callee(np.indices)(shape, dtype), **kwargs)
