"""NumPy's functions that make arrays. Those that take no array come here by `proxies`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...ir import dtypes
from ...ir.dtypes import F64, I64, U64
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import tensor
from ..functions import creation, inspection, ranges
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


@implements("arange")
def _arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    if dtype is None and any(getattr(x, "dtype", I64) == U64 for x in (start, stop, step)):
        dtype = F64  # What u64 and NumPy's default of i64 promote to.
    return ranges.arange(start, stop, step, dtype)


@implements("linspace")
def _linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, dtype: Any = None
) -> Array:
    for end in (start, stop):
        require_rank("linspace", tensor(end), 0, 0)
    return ranges.linspace(start, stop, num, dtype=dtype, endpoint=endpoint)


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
    ones=creation.ones,
    ones_like=_filled_like(1),
    result_type=inspection.result_type,
    zeros=creation.zeros,
    zeros_like=_filled_like(0),
)
