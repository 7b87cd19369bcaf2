"""The signature of a call, for an op that declares none."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable, Mapping
from enum import Enum
from itertools import count
from typing import Any

import numpy as np

from ..aot.arguments import any_array, python_number
from ..ir import dtypes
from ..ir.errors import located
from ..ir.expr import symbol
from ..ir.signature import Entry, Fixed
from ..ir.types import TensorType
from .variants import Variant

#: A bool is a flag, which may choose a dtype or a rank, so it always specialises.
_NUMBERS = {int: dtypes.I64, float: dtypes.F64, complex: dtypes.C128}
_IMMUTABLE = (int, float, complex, str, bytes, np.dtype, np.generic, Enum)
_ARRAY_PROTOCOLS = ("__array__", "__dlpack__", "__cuda_array_interface__", "__array_interface__")


def as_arguments(given: Mapping[str, Any], needed: Collection[str]) -> dict[str, Any]:
    """A NumPy scalar stays one, and so is a 0-d tensor: it does not promote as a number does."""
    arguments = {}
    for name, x in given.items():
        if isinstance(x, np.str_) or (isinstance(x, np.integer | np.bool_) and name in needed):
            x = x.item()
        elif not isinstance(x, Enum | np.generic):
            x = python_number(x)
        arguments[name] = x
    return arguments


def is_array(x: Any) -> bool:
    return not callable(x) and any(hasattr(x, name) for name in _ARRAY_PROTOCOLS)


def _array(op: str, name: str, x: Any) -> Any:
    try:
        array = any_array(x) if not hasattr(type(x), "_storage") else x
        dtypes.supported(array.dtype)
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise located(kind(error), f"{op}: {name}") from None
    return array


def entries_of(op: str, arguments: Mapping[str, Any], needed: Collection[str]) -> dict[str, Entry]:
    """Sizes are symbolic, but for 1. Tracing has `needed` the values of some numbers."""
    entries: dict[str, Entry] = {}
    sizes = (symbol(f"n{n}") for n in count())
    for name, x in arguments.items():
        if type(x) in _NUMBERS and name not in needed:
            entries[name] = TensorType(_NUMBERS[type(x)], scalar=True)
        elif isinstance(x, list | memoryview | range) or is_array(x):
            array = _array(op, name, x)
            shape = tuple(1 if n == 1 else next(sizes) for n in array.shape)
            entries[name] = TensorType(dtypes.supported(array.dtype), shape)
        else:
            entries[name] = Fixed(_constant(op, name, x))
    return entries


def _constant(op: str, name: str, x: Any) -> Any:
    """The code is kept for it, so it must never change."""
    if isinstance(x, tuple):
        for item in x:
            _constant(op, name, item)
    elif not (x is None or callable(x) or isinstance(x, _IMMUTABLE)):
        what = f"{name} is or holds a value of type {type(x).__name__}"
        raise TypeError(f"{op}: {what}; pass arrays, numbers, strings, None or functions")
    return x


def key_of(entries: Mapping[str, Entry]) -> Hashable:
    """Equal only for the same signature, though `1 == 1.0 == True`."""
    return tuple((name, x, str(x)) for name, x in entries.items())


def needed_numbers(numbers: list[str], traces: Callable[[Collection[str]], bool]) -> list[str]:
    """A few of the `numbers`, with whose values the function `traces`. It does with them all."""
    needed = list(numbers)
    for name in numbers if numbers[1:] else ():
        if traces(fewer := [x for x in needed if x != name]):
            needed = fewer
    return needed


def specificity(variant: Variant) -> tuple[int, ...]:
    """Sorted by this, no signature takes a call that a later one was met for."""
    types = variant.types.values()
    kinds = sum([*_NUMBERS.values()].index(x.dtype) for x in types if x.scalar)
    return -len(variant.fixed), -sum(n == 1 for x in types for n in x.shape), kinds
