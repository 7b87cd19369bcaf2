"""What NumPy's functions do with our values: trace them, or read a Tensor as an ndarray."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

_WRITE_THEIR_FIRST = (np.copyto, np.place, np.put, np.putmask)


class TracesNumPy:
    """A traced value takes over each NumPy call that it is given to."""

    __slots__ = ()

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from .from_numpy import ufuncs

        return ufuncs.call(ufunc, method, inputs, kwargs)

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        from .from_numpy import dispatch

        return dispatch.call(function, args, kwargs)


class ReadByNumPy:
    """NumPy computes on a Tensor as on the ndarray that shares its memory, and gives ndarrays.

    So every function works, in other libraries too, and the class of its result never depends on
    whether an op could trace it. `mixed_operators` does the same for ufuncs.
    """

    __slots__ = ()

    def __array_function__(
        self,
        function: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> Any:
        from .core.operands import holds_traced

        if holds_traced([*args, *kwargs.values()]):
            from .from_numpy import dispatch

            return dispatch.call(function, args, kwargs)
        # The function itself would come back here for a Tensor in any other container.
        implementation = getattr(function, "_implementation", function)
        given = list(as_ndarrays(args))
        if args and getattr(args[0], "_is_scalar", False) and function not in _WRITE_THEIR_FIRST:
            given[0] = given[0][()]  # Or the result could be a view, through which it would change.
        return implementation(*given, **{name: as_ndarrays(x) for name, x in kwargs.items()})


def as_ndarrays(x: Any) -> Any:
    """With an ndarray for each Tensor in an argument."""
    if type(x) in (list, tuple):
        return type(x)(map(as_ndarrays, x))
    return np.asarray(x) if isinstance(x, ReadByNumPy) else x
