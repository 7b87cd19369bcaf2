"""NumPy's ufuncs on a Tensor, and the operators of an ndarray that meet one.

`ndarray += tensor` changes the array only if Tensor has `__array_ufunc__`. With that, NumPy makes
one and the same call for `ndarray + tensor`, which is ours to compute and gives a Tensor, and for
`np.add(ndarray, tensor)`, which gives an ndarray. But an operator looks the hook up once more,
beforehand, to ask whether it should give way.
"""

from __future__ import annotations

import sys
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...ir import dtypes
from ..core.array import Array
from ..core.backend import eager
from ..core.operands import holds_traced
from ..methods import OPERATORS, as_ndarrays

#: The method of the right operand, for each ufunc that an operator calls.
_REFLECTED = {row.ufunc: row.reflected for row in OPERATORS.values()} | {np.divmod: "__rdivmod__"}


class UfuncHook:
    """As `__array_ufunc__`, it notices when one instruction looks it up twice before calling it."""

    #: The frame and the instruction of this thread's last lookup, and whether it was their second.
    _last: ContextVar[tuple[object, bool]] = ContextVar("lookup", default=(None, False))

    def __get__(self, instance: object, owner: type) -> Any:
        if instance is not None:  # NumPy asks the type. Dask and pandas would give way to us.
            raise AttributeError("__array_ufunc__")
        caller = sys._getframe(1)
        site = id(caller), caller.f_lasti
        self._last.set((site, site == self._last.get()[0]))
        return self._call

    def _call(self, _: Array, ufunc: np.ufunc, method: str, *inputs: Any, **kwargs: Any) -> Any:
        from_operator = self._last.get()[1] and method == "__call__"
        self._last.set((None, False))
        outs = kwargs.get("out", ())
        if holds_traced([*inputs, *kwargs.values()]):
            return NotImplemented
        is_ours = from_operator and ufunc in _REFLECTED and not isinstance(inputs[0], Array)
        if is_ours and not kwargs and isinstance(inputs[1], Array):
            return getattr(inputs[1], _REFLECTED[ufunc])(inputs[0])
        options = {name: as_ndarrays(x) for name, x in kwargs.items()}
        result = getattr(ufunc, method)(*as_ndarrays(inputs), **options)
        if is_ours and outs and type(result) is np.ndarray and result.dtype in dtypes.SUPPORTED:
            return eager().constant(result)
        if not any(isinstance(out, Array) for out in outs):
            return result
        results = result if len(outs) > 1 else (result,)
        given = tuple(x if out is None else out for x, out in zip(results, outs, strict=True))
        return given if len(outs) > 1 else given[0]
