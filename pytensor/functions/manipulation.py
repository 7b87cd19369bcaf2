"""Functions that rearrange elements. They give views, except `concat` and `stack`."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, cast

from ...ir import shapes, slices
from ...ir.expr import MAX_SIZE
from ...ir.sizes import all_of, eq, floordiv, lt, maximum, minimum, select
from ..core.array import Array
from ..core.backend import TracingBackend, backend_of
from ..core.operands import (
    as_axes,
    as_axis,
    as_size,
    as_sizes,
    common_dtype,
    converted,
    tensor,
)
from ..core.replaying import replay_exports

__all__ = [
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "expand",
    "expand_dims",
    "flip",
    "moveaxis",
    "permute_dims",
    "reshape",
    "slice",
    "squeeze",
    "stack",
]


def expand(x: Any, /, shape: Any) -> Array:
    """Repeat axes of size 1, and add leading axes, to get `shape`. In it, -1 keeps a size."""
    x, sizes = tensor(x), as_sizes(shape)
    return backend_of(x, *sizes).expand(x, sizes)


def broadcast_to(x: Any, /, shape: Any) -> Array:
    """Broadcast `x` to `shape`."""
    x, sizes = tensor(x), as_sizes(shape)
    backend = backend_of(x, *sizes)
    shapes.valid(backend.require, sizes)
    if x.ndim and not sizes:
        raise ValueError(f"cannot broadcast shape {shapes.show(x._shape)} to ()")
    return x._viewable() if sizes == x._shape else backend.expand(x, sizes)


def broadcast_arrays(*arrays: Any) -> list[Array]:
    """All of `arrays`, broadcast to one shape."""
    tensors = [tensor(x) for x in arrays]
    shape = shapes.broadcast(backend_of(*tensors).require, (x._shape for x in tensors))
    return [broadcast_to(x, shape) for x in tensors]


def reshape(x: Any, /, shape: Any, *, copy: bool | None = None) -> Array:
    """The same elements in row-major order, in `shape`. One size in it may be -1."""
    source, sizes = tensor(x), as_sizes(shape)
    if source._is_scalar and not sizes:
        return source
    return backend_of(source, *sizes).reshape(source._viewable(), sizes, copy)


def permute_dims(x: Any, /, axes: Any) -> Array:
    """Axis `i` of the result is axis `axes[i]` of `x`."""
    x = tensor(x)
    return backend_of(x).permute(x, as_axes(axes, x.ndim))._as_kind_of(x)


def moveaxis(x: Any, source: Any, destination: Any, /) -> Array:
    """Move some axes to new places, keeping the order of the others."""
    x = tensor(x)
    sources, places = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(places):
        raise ValueError(f"moveaxis: {len(sources)} axes cannot go to {len(places)} places")
    order = [axis for axis in range(x.ndim) if axis not in sources]
    for place, axis in sorted(zip(places, sources, strict=True)):
        order.insert(place, axis)
    return permute_dims(x, order)


def expand_dims(x: Any, /, axis: Any = 0) -> Array:
    """Insert axes of size 1."""
    x = tensor(x)._viewable()
    rank = x.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    added, old = as_axes(axis, rank), iter(x._shape)
    return reshape(x, [1 if n in added else next(old) for n in range(rank)])


def squeeze(x: Any, /, axis: Any = None) -> Array:
    """Remove axes of size 1: those in `axis`, or all."""
    x = tensor(x)
    if axis is None:
        axis = [n for n, size in enumerate(x._shape) if shapes.stretches(size)]
        text = f"squeeze: shape {shapes.holes(x._shape)} has a symbolic size of 1, which an op "
        text += "cannot remove; give axis=, or write the 1 in the signature"
        others = (1 - eq(size, 1) for size in x._shape if not shapes.stretches(size))
        backend_of(x).require(all_of(*others), ValueError, text, *x._shape)
    removed = as_axes(axis, x.ndim)
    for n in removed:
        text = f"cannot squeeze axis {n}, whose size is {{}}"
        backend_of(x).require(eq(x._shape[n], 1), ValueError, text, x._shape[n])
    return reshape(x, [size for n, size in enumerate(x._shape) if n not in removed])


def slice(x: Any, /, axes: Any, starts: Any, ends: Any, steps: Any = None) -> Array:
    """`x[start:end:step]` along each of `axes`. Bounds work as in Python."""
    result = tensor(x)
    listed = as_axes(axes, result.ndim)
    bounds = [
        _bounds(starts),
        _bounds(ends),
        [1] * len(listed) if steps is None else _bounds(steps),
    ]
    if any(len(column) != len(listed) for column in bounds):
        lengths = ", ".join(str(len(column)) for column in (listed, *bounds))
        raise ValueError(f"slice: axes, starts, ends and steps differ in length: {lengths}")
    for axis, start, end, step in zip(listed, *bounds, strict=True):
        result = slice_axis(result, axis, start, end, step)
    return result


def _bounds(values: Any) -> Sequence[Any]:
    return values if isinstance(values, list | tuple) else as_sizes(values)


def slice_axis(x: Array, axis: int, start: Any, stop: Any, step: Any) -> Array:
    first, end = (None if bound is None else as_size(bound) for bound in (start, stop))
    stride = 1 if step is None else as_size(step)
    if isinstance(stride, int):
        span = slices.normalise(x._shape[axis], first, end, stride)
        return backend_of(x, span.start, span.size).slice(x, axis, span)
    trace = cast(TracingBackend, backend_of(x, stride))
    trace.require(1 - eq(stride, 0), ValueError, "slice step cannot be zero")
    up, down = (slices.normalise(x._shape[axis], first, end, sign) for sign in (1, -1))
    rises, stride = lt(0, stride), maximum(minimum(stride, MAX_SIZE), -MAX_SIZE)
    count = floordiv(select(rises, up.size, down.size) - 1, maximum(stride, -stride, 1)) + 1
    return trace.every(x, axis, select(rises, up.start, down.start), stride, maximum(count, 0))


def flip(x: Any, /, axis: Any = None) -> Array:
    """Reverse the order along `axis`, or along all axes."""
    result = tensor(x)
    for n in as_axes(axis, result.ndim):
        result = slice_axis(result, n, None, None, -1)
    return result if result.ndim else result[()]


def concat(arrays: Any, /, axis: int | None = 0) -> Array:
    """Join along an existing axis. With `axis=None`, flatten first."""
    pieces = [tensor(x) if axis is not None else reshape(x, -1) for x in arrays]
    if not pieces:
        raise ValueError("concat needs at least one tensor")
    if not all(x.ndim for x in pieces):
        raise ValueError("0-d tensors cannot be concatenated; use stack")
    dtype, along = common_dtype(pieces), as_axis(axis or 0, pieces[0].ndim)
    return backend_of(*pieces).apply("concat", *(converted(x, dtype) for x in pieces), axis=along)


def stack(arrays: Any, /, axis: int = 0) -> Array:
    """Join tensors of one shape along a new axis."""
    pieces = [tensor(x) for x in arrays]
    backend = backend_of(*pieces)  # A 0-d tensor on the CPU may join those on a GPU.
    pieces = [x if x.ndim else backend.adopt(x)._as_array() for x in pieces]
    return concat([expand_dims(x, operator.index(axis)) for x in pieces], axis)


replay_exports(globals())
