"""`ufunc.at`, which updates an element once for each time that an index names it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...ir import dtypes
from ...ir.dtypes import BOOL
from ..core.array import Array
from ..core.operands import as_number, as_size, common_dtype, converted, holds_traced, tensor
from ..functions import assignment, indexing
from ..functions.creation import zeros
from ..functions.loops import fori_loop
from ..functions.manipulation import broadcast_to, reshape
from ..functions.ranges import arange

_Combine = Callable[[Array, Array], Array]


def at(name: str, ufunc: np.ufunc, combine: _Combine, x: Array, key: Any, values: Any) -> None:
    """Each update is made in the common dtype, where no number is weak, and is then cast back."""
    is_sum = ufunc is np.add or (ufunc is np.subtract and x.dtype != BOOL)
    if is_sum and _adds_alike(x, values):
        addends = converted(tensor(values), x.dtype)
        assignment.add_at(x, key, addends if ufunc is np.add else -addends)
    elif not indexing.parse_index(x, key).tensors:  # No element is named twice.
        x[key] = converted(combine(x[key], tensor(values)), x.dtype)
    else:
        _one_by_one(name, combine, x, key, tensor(values))


def repeated(name: str, function: Callable[[Array], Array], x: Array, key: Any) -> None:
    """`at` for a ufunc of one operand."""
    if indexing.parse_index(x, key).tensors:
        _one_by_one(name, lambda before, _: function(before), x, key, zeros((), BOOL))
    else:
        x[key] = converted(function(x[key]), x.dtype)


def _adds_alike(x: Array, values: Any) -> bool:
    """Whether a sum in the dtype of `x` is what a sum in the common dtype is cast back to."""
    dtype, common = x.dtype, common_dtype([x, tensor(values)])
    if common == dtype or (dtype != BOOL and common.kind in "iu"):  # Integers wrap alike.
        return True
    if dtypes.kind(dtype) not in "fc" or common.kind != dtypes.kind(dtype) or holds_traced(values):
        return False
    # A sum of two floats rounds alike by way of a float that is over twice as precise.
    with np.errstate(over="ignore"):
        return bool((np.asarray(values).astype(dtype) == np.asarray(values)).all())


def _one_by_one(name: str, combine: _Combine, x: Array, key: Any, values: Array) -> None:
    named = reshape(arange(x.size), x._shape)[key]
    places, operands = (reshape(z, -1) for z in (named, broadcast_to(values, named._shape)))

    def step(i: Any, flat: Array) -> Array:
        place = as_number(as_size(places[i]))
        flat[place] = converted(combine(flat[place], operands[i]), x.dtype)
        return flat

    flat = fori_loop(0, places.size, step, x.flatten())
    assignment.update(x, name, reshape(flat, x._shape))
