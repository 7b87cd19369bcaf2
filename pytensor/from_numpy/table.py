"""The table of NumPy's functions, and what their implementations share."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, TypeVar

from ...ir.dtypes import F64, U64
from ...ir.shapes import MAX_RANK
from ..core.array import Array
from ..core.operands import common_dtype, converted, tensor

_F = TypeVar("_F", bound=Callable[..., Any])

#: By their names under `np.`. Required arguments come by position, and options by name.
FUNCTIONS: dict[str, Callable[..., Any]] = {}


signature_of = cache(inspect.signature)


def implements(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FUNCTIONS.update(dict.fromkeys(names, function))
        return function

    return register


def unsupported(what: str, advice: str = "") -> TypeError:
    return TypeError(f"{what} is not supported inside an op{advice and '; '}{advice}")


def with_options(
    name: str, function: Callable[..., Any], required: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    """Call `function`, unless it lacks one of the options."""
    if unknown := options.keys() - signature_of(function).parameters.keys():
        raise unsupported(f"{name} with {min(unknown)}=")
    return function(*required, **options)


def require_rank(name: str, x: Array, least: int, most: int = MAX_RANK) -> Array:
    if not least <= x.ndim <= most:
        raise ValueError(f"np.{name} does not take a tensor with {x.ndim} axes")
    return x


def as_float64(name: str, x: Any) -> Array:
    if tensor(x).dtype.kind == "c":
        raise unsupported(f"np.{name} of complex numbers")
    return converted(tensor(x), F64)


def widened(a: Any, out: Array | None) -> Array:
    """`a` in the dtype in which NumPy reduces it into `out`, but integers never promote to f64."""
    x = tensor(a)
    if out is None or ({x.dtype.kind, out.dtype.kind} == {*"iu"} and U64 in (x.dtype, out.dtype)):
        return x
    return converted(x, common_dtype([x, out]))


def writable(name: str, target: Any) -> Array:
    """What `out=` names, or another argument that the function `name` writes to."""
    if not isinstance(target, Array):
        raise TypeError(
            f"{name} cannot write traced values to a NumPy {type(target).__name__}; make the "
            "target with np.zeros_like(x) or pt.zeros(shape)"
        )
    target._backend.check_writable(target)
    return target
