"""Making tensors, and changing their dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...aot.arguments import host_array, is_on_gpu
from ...ir import dtypes, shapes
from ...ir.dtypes import F64
from ...ir.shapes import inverse
from ..core import operands
from ..core.array import Array
from ..core.backend import Backend, backend_of, eager, on_device, tracing
from ..core.memory_order import Order, is_row_major, kept_order
from ..core.number import Number, SymbolicList
from ..core.replaying import replay_exports
from .manipulation import stack

__all__ = [
    "asarray",
    "astype",
    "bitcast",
    "empty",
    "empty_like",
    "from_dlpack",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]


def asarray(
    obj: Any, /, dtype: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    """`obj` as a tensor. An ndarray's memory is shared, unless an option rules that out."""
    dtype = None if dtype is None else dtypes.supported(dtype)
    if isinstance(obj, Number) and dtype is not None:
        return obj.to(dtype)._as_array()
    if isinstance(obj, SymbolicList):
        x, shared = obj._as_tensor(dtype), False
    elif isinstance(obj, list | tuple) and operands.holds_traced(obj):
        x, shared = stack([asarray(item, dtype) for item in obj]), False
    elif isinstance(obj, Array | Number) or is_on_gpu(obj):
        x, shared = operands.tensor(obj), True
    else:
        literal = isinstance(obj, bool | int | float | complex | list | tuple | range)
        array = np.asarray(obj, dtype) if literal else host_array(obj)
        readable = array.dtype in dtypes.SUPPORTED or dtypes.is_bfloat16(array.dtype)
        if dtype is not None and not readable:
            raise TypeError(f"cannot read {array.dtype} data; convert it with NumPy first")
        swapped = isinstance(obj, np.ndarray) and not obj.dtype.isnative
        x, shared = operands.tensor(array), not literal and not swapped
    shared = shared and not x._is_scalar and not isinstance(obj, np.generic)
    moved = x.to(device)
    shared = shared and (moved is x or tracing.get() is not None)
    converts = dtype is not None and dtype != x.dtype
    if copy is False and (converts or not shared):
        raise ValueError("asarray: copy=False, but this conversion needs a copy")
    # A trace takes every constant for a captured array, which it may not write to.
    copies = bool(copy) if shared else x._is_scalar or tracing.get() is not None
    return astype(moved, x.dtype if dtype is None else dtype, copy=copies)._as_array()


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    """A tensor that shares the memory of another library's array."""
    array = x._as_array() if isinstance(x, Array) else x if is_on_gpu(x) else np.from_dlpack(x)
    return asarray(array, device=device, copy=copy)


def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Array:
    """Cast to `dtype`. A float truncates to an integer; NaN, or one out of range, gives any."""
    x, dtype = operands.tensor(x).to(device), dtypes.supported(dtype)
    return backend_of(x).cast(x, dtype) if copy else operands.converted(x, dtype)


def bitcast(x: Any, dtype: Any, /) -> Array:
    """A new tensor with each element's bits, as a `dtype` of the same size. Neither may be bool."""
    x = operands.tensor(x)
    return backend_of(x).apply("bitcast", x, dtype=dtypes.supported(dtype))


def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor with `fill_value` everywhere."""
    backend, sizes = on_device(device), operands.as_sizes(shape)
    element = _element(backend, shapes.valid(backend.require, sizes), fill_value, dtype)
    return backend.contiguous(backend.expand(element, sizes) if sizes else element, copy=True)


def zeros(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor of zeros, float64 by default."""
    dtype = F64 if dtype is None else dtype
    if on_device(device) is eager():
        return _blank(operands.as_sizes(shape), dtype, (), zeroed=True)
    return full(shape, 0, dtype, device=device)


def ones(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor of ones, float64 by default."""
    return full(shape, 1, F64 if dtype is None else dtype, device=device)


def full_like(x: Any, /, fill_value: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor of `x`'s shape and dtype, with `fill_value` everywhere."""
    x = operands.tensor(x)
    backend = on_device(device, backend_of(x, fill_value))
    element = _element(backend, x._shape, fill_value, x.dtype if dtype is None else dtype)
    return backend.filled_like(x, element)


def zeros_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """Zeros of `x`'s shape and dtype."""
    return _blank_like(operands.tensor(x), dtype, device, zeroed=True)


def ones_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """Ones of `x`'s shape and dtype."""
    return full_like(x, 1, dtype, device=device)


def empty(shape: Any, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor, float64 by default, whose elements are not specified."""
    if on_device(device) is eager():
        return _blank(operands.as_sizes(shape), F64 if dtype is None else dtype, (), zeroed=False)
    return zeros(shape, dtype, device=device)


def empty_like(x: Any, /, dtype: Any = None, *, device: Any = None) -> Array:
    """A new tensor of `x`'s shape and dtype, whose elements are not specified."""
    return _blank_like(operands.tensor(x), dtype, device, zeroed=False)


def _blank_like(x: Array, dtype: Any, device: Any, zeroed: bool) -> Array:
    if {backend_of(x), on_device(device, backend_of(x))} != {eager()}:
        return full_like(x, 0, dtype, device=device)
    return _blank(x._shape, x.dtype if dtype is None else dtype, eager().memory_order(x), zeroed)


def _blank(shape: shapes.Shape, dtype: Any, order: Order, zeroed: bool) -> Array:
    """Storage on the CPU that nothing has written, so that its pages take no memory yet."""
    cpu, dtype = eager(), dtypes.supported(dtype)
    sizes: Any = shapes.valid(cpu.require, shape)
    if not is_row_major(order):
        axes = kept_order(len(shape), [(len(shape), order)])
        return cpu.permute(_blank(tuple(shape[n] for n in axes), dtype, (), zeroed), inverse(axes))
    return cpu.zeros(sizes, dtype) if zeroed else cpu.empty(sizes, dtype)


def _element(backend: Backend, shape: shapes.Shape, value: Any, dtype: Any) -> Array:
    """`value`, to be broadcast to `shape`."""
    value = operands.operand(value)
    dtype = operands.common_dtype([value]) if dtype is None else dtypes.supported(dtype)
    element = operands.as_dtype(value, dtype, backend)
    if element.ndim and not shape:
        raise ValueError(f"cannot broadcast shape {shapes.show(element._shape)} to ()")
    return (element if element.dtype == dtype else backend.cast(element, dtype))._as_array()


replay_exports(globals(), but=["from_dlpack"], first_free={"full": 1, "full_like": 1})
