"""NumPy's functions that reshape, join, split and move."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import Any

from ...ir.expr import Size, product
from ...ir.sizes import eq, le, maximum, minimum, mod
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, as_axis, as_number, as_size, as_sizes, static, tensor
from ..functions import assignment, manipulation, products, ranges, rearranging
from ..functions import elementwise as e
from ..functions.creation import asarray
from ..functions.manipulation import concat, expand_dims, flip, moveaxis, reshape, slice_axis
from .table import FUNCTIONS, implements, require_rank

FUNCTIONS.update(
    append=lambda arr, values, axis=None: concat([arr, values], axis),
    broadcast_arrays=lambda *args: tuple(manipulation.broadcast_arrays(*args)),
    broadcast_to=manipulation.broadcast_to,
    expand_dims=expand_dims,
    flip=flip,
    fliplr=lambda m: flip(require_rank("fliplr", tensor(m), 2), 1),
    flipud=lambda m: flip(require_rank("flipud", tensor(m), 1), 0),
    matrix_transpose=products.matrix_transpose,
    moveaxis=moveaxis,
    ndim=lambda a: tensor(a).ndim,
    pad=rearranging.pad,
    ravel=lambda a: tensor(a).ravel(),
    repeat=rearranging.repeat,
    reshape=reshape,
    roll=rearranging.roll,
    shape=lambda a: tensor(a).shape,
    squeeze=manipulation.squeeze,
    swapaxes=lambda a, first, second: tensor(a).swapaxes(first, second),
    tile=rearranging.tile,
    transpose=lambda a, axes=None: tensor(a).transpose(axes),
    tril=ranges.tril,
    triu=ranges.triu,
    unstack=rearranging.unstack,
)


@implements("size")
def _size(a: Any, axis: Any = None) -> Any:
    x = tensor(a)
    return as_number(product(x._shape[n] for n in as_axes(axis, x.ndim)))


def _at_least(rank: int, a: Any) -> Array:
    x = tensor(a)
    if x.ndim >= rank:
        return x
    return _at_least(2, x)[..., None] if rank == 3 else expand_dims(x, [*range(rank - x.ndim)])


def _each_at_least(rank: int) -> Callable[..., Any]:
    def function(*arrays: Any) -> Any:
        results = tuple(_at_least(rank, x) for x in arrays)
        return results[0] if len(results) == 1 else results

    return function


FUNCTIONS.update({f"atleast_{rank}d": _each_at_least(rank) for rank in (1, 2, 3)})


@implements("rot90")
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Array:
    x = require_rank("rot90", tensor(m), 2)
    first, second = as_axes(axes, x.ndim)
    for _ in range(k % 4):
        x = flip(x, second).swapaxes(first, second)
    return x


# Joining and splitting


@implements("concatenate")
def _concatenate(arrays: Any, axis: int | None = 0, dtype: Any = None) -> Array:
    pieces = [asarray(x, dtype) for x in arrays]
    for x, piece in zip(arrays, pieces, strict=True):
        assignment.check_cast("a piece", tensor(x).dtype, piece)
    return concat(pieces, axis)


@implements("stack")
def _stack(arrays: Any, axis: int = 0, dtype: Any = None) -> Array:
    return _concatenate([expand_dims(x, axis) for x in arrays], axis, dtype)


@implements("vstack")
def _vstack(tup: Any, dtype: Any = None) -> Array:
    return _concatenate([_at_least(2, x) for x in tup], 0, dtype)


@implements("hstack")
def _hstack(tup: Any, dtype: Any = None) -> Array:
    pieces = [_at_least(1, x) for x in tup]
    return _concatenate(pieces, int(pieces[0].ndim > 1), dtype)


@implements("dstack")
def _dstack(tup: Any) -> Array:
    return concat([_at_least(3, x) for x in tup], 2)


@implements("column_stack")
def _column_stack(tup: Any) -> Array:
    return concat([x if x.ndim > 1 else _at_least(2, x).T for x in map(tensor, tup)], 1)


def _split(a: Any, sections: Any, axis: int = 0, *, equal: bool) -> list[Array]:
    x = tensor(a)
    along = as_axis(axis, x.ndim)
    size = x._shape[along]
    if isinstance(sections, list | tuple | range) or tensor(sections).ndim:
        cuts: list[Size] = [0, *as_sizes(sections), size]
    else:
        count = static(as_size(sections), "the number of sections", "a constant")
        if count < 1:
            raise ValueError(f"cannot split into {count} sections")
        each, extra = (as_size(n) for n in divmod(as_number(size), count))
        text = f"cannot split an axis of size {{}} into {count} equal sections"
        backend_of(x).require(eq(mod(size, count), 0) if equal else 1, ValueError, text, size)
        cuts = [n * each + (0 if equal else minimum(n, extra)) for n in range(count + 1)]
    return [slice_axis(x, along, start, stop, 1) for start, stop in pairwise(cuts)]


FUNCTIONS.update(
    array_split=lambda a, sections, axis=0: _split(a, sections, axis, equal=False),
    hsplit=lambda a, sections: _split(a, sections, int(a.ndim > 1), equal=True),
    split=lambda a, sections, axis=0: _split(a, sections, axis, equal=True),
    vsplit=lambda a, sections: _split(require_rank("vsplit", a, 2), sections, equal=True),
)


# Diagonals and windows


@implements("diagonal")
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Array:
    view = writable_diagonal(require_rank("diagonal", tensor(a), 2), offset, axis1, axis2)
    return backend_of(view).read_only(view)


def writable_diagonal(a: Array, offset: Any, axis1: int, axis2: int) -> Array:
    x, k = moveaxis(a, (axis1, axis2), (-2, -1)), as_size(offset)
    backend, starts = backend_of(x, k), (maximum(-k, 0), maximum(k, 0))
    size = maximum(minimum(x._shape[-2] - starts[0], x._shape[-1] - starts[1]), 0)
    for axis, start in enumerate(starts, x.ndim - 2):
        x = backend.slice(x, axis, span(start, 1, size))
    return backend.diagonal(x)


@implements("diag")
def _diag(v: Any, k: Any = 0) -> Array:
    x = require_rank("diag", tensor(v), 1, 2)
    if x.ndim == 2:
        return diagonal(x, k)
    offset = as_size(k)
    row = rearranging.pad(x, (maximum(offset, 0), maximum(-offset, 0)))
    return e.where(ranges.eye(row.shape[0], k=k, dtype=bool), row, False)


@implements("lib.stride_tricks.sliding_window_view")
def _sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Array:
    source = result = tensor(x)
    widths, listed = as_sizes(window_shape), range(source.ndim) if axis is None else as_sizes(axis)
    if len(widths) != len(listed):
        raise ValueError(f"a window of {len(widths)} sizes cannot slide along {len(listed)} axes")
    for width, n in zip(widths, listed, strict=True):
        along, backend = as_axis(n, source.ndim), backend_of(source, width)
        size = result._shape[along]
        text = "a window of size {} does not fit an axis of size {}"
        backend.require(le(0, width) * le(width, size), ValueError, text, width, size)
        result = backend.windows(result, along, width)
    return backend_of(result).read_only(result)
