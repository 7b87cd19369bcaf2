"""NumPy's functions that make arrays. Those that take no array come here by `stand_ins`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import dtypes
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_sizes, tensor
from ..functions import creation, inspection, ranges
from ..functions.manipulation import broadcast_arrays, broadcast_to
from .table import FUNCTIONS, implements, require_rank


@implements("full_like")
def _full_like(a: Any, fill_value: Any, dtype: Any = None, shape: Any = None) -> Array:
    x = tensor(a)
    if shape is None:
        return creation.full_like(x, fill_value, dtype)
    result = creation.full(shape, fill_value, x.dtype if dtype is None else dtype)
    return backend_of(result).as_result_of(result, [x])


def _filled_like(value: int) -> Callable[..., Array]:
    return lambda a, dtype=None, shape=None: _full_like(a, value, dtype, shape)


@implements("ascontiguousarray")
def _ascontiguousarray(a: Any, dtype: Any = None) -> Array:
    x = tensor(a)
    is_cast = dtype is not None and dtypes.supported(dtype) != x.dtype
    result = backend_of(x).contiguous(creation.asarray(a, dtype), copy=is_cast)
    return result if result.ndim else result[None]


@implements("linspace")
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None
) -> Array:
    for end in (start, stop):
        require_rank("linspace", tensor(end), 0, 0)
    return ranges.linspace(start, stop, num, dtype=dtype, endpoint=endpoint)


@implements("logspace")
def _logspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None
) -> Array:
    require_rank("logspace", tensor(base), 0, 0)
    return creation.asarray(base ** _linspace(start, stop, num, endpoint), dtype)


@implements("broadcast_shapes")
def _broadcast_shapes(*args: Any) -> tuple[Any, ...]:
    blanks = (broadcast_to(False, as_sizes(shape)) for shape in args)
    return broadcast_arrays(*blanks)[0].shape


@implements("meshgrid")
def _meshgrid(*xi: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Array, ...]:
    if not sparse:
        return tuple(ranges.meshgrid(*xi, indexing=indexing))
    return tuple(line.copy() for line in ranges.grid_lines(xi, indexing))


FUNCTIONS.update(
    array=lambda obj, dtype=None, copy=True: creation.asarray(obj, dtype, copy=copy),
    asanyarray=creation.asarray,
    asarray=creation.asarray,
    astype=creation.astype,
    can_cast=inspection.can_cast,
    copy=lambda a: creation.asarray(a, copy=True),
    empty=creation.empty,
    empty_like=_filled_like(0),
    eye=lambda N, M=None, k=0, dtype=None: ranges.eye(N, M, k, dtype),
    full=creation.full,
    identity=lambda n, dtype=None: ranges.eye(n, dtype=dtype),
    iscomplexobj=lambda x: tensor(x).dtype.kind == "c",
    isrealobj=lambda x: tensor(x).dtype.kind != "c",
    ndarray=lambda shape, dtype=None: creation.empty(shape, dtype),
    ones=creation.ones,
    ones_like=_filled_like(1),
    result_type=inspection.result_type,
    zeros=creation.zeros,
    zeros_like=_filled_like(0),
)
