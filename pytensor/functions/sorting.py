"""Sorting and searching. NaN comes after every number, and -0.0 equals 0.0."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from ...ir import dtypes, shapes
from ...ir.dtypes import I64, U64
from ...ir.expr import Size, product
from ...ir.sizes import all_of, any_of, eq, le, lt
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axis, as_dtype, as_number, as_size, common_dtype, converted, tensor
from ..core.replaying import replay_exports
from .manipulation import broadcast_to, moveaxis, reshape

__all__ = ["argpartition", "argsort", "partition", "searchsorted", "sort", "topk"]


class TopKResult(NamedTuple):
    values: Array
    indices: Array


def sort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """A copy of `x` in order along `axis`, or flattened if that is None.

    NaN counts as the greatest value. The sort is always stable, whatever `stable` says.
    """
    rows, along = _as_rows(x, axis)
    return _restored(arranged(rows, descending=descending), along)


def argsort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The int64 indices that sort `x` along `axis`, or flattened if that is None.

    NaN counts as the greatest value. Equal elements keep their order, in either direction.
    """
    rows, along = _as_rows(x, axis)
    return _restored(sort_order(rows, descending), along)


def partition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    """A copy of `x` whose element `kth` along `axis` is the one that a sort would put there.

    None before it is greater, and none after it is less. `kth` is an integer, or a vector of them.
    The order within each part is unspecified, but the same in every run on any number of threads.
    """
    rows, along = _as_rows(x, axis)
    return _restored(arranged(rows, _ranks(rows, kth)), along)


def argpartition(x: Any, /, kth: Any, axis: int | None = -1) -> Array:
    """The int64 indices that partition `x` along `axis`. At `kth` is the index that `argsort` has.

    Of equal elements, the earlier counts as the lesser. All else is as for `partition`.
    """
    rows, along = _as_rows(x, axis)
    ranks = _ranks(rows, kth)
    return _restored(backend_of(rows, ranks).apply("order", rows, ranks, descending=0), along)


def topk(x: Any, /, k: Any, axis: int = -1, largest: bool = True) -> TopKResult:
    """The `k` largest elements along `axis`, or the smallest, in order, and their indices.

    NaN counts as the largest value, and of equal elements the earlier comes first.
    """
    (rows, along), count = _as_rows(x, axis), as_size(k)
    backend, size = backend_of(rows, count), rows._shape[-1]
    text = "topk: k must be from 0 to the size of the axis, {}; got {}"
    backend.require(all_of(le(0, count), le(count, size)), ValueError, text, size, count)
    order = backend.apply("order", rows, backend.iota(count), descending=int(bool(largest)))
    order = backend.slice(order, rows.ndim - 1, span(0, 1, count)).copy()
    return TopKResult(*(_restored(z, along) for z in (taken(rows, order), order)))


def searchsorted(
    x1: Any, x2: Any, /, side: Literal["left", "right"] = "left", sorter: Any = None
) -> Array:
    """Where each element of `x2` would go in the sorted 1-D `x1` to keep it sorted, as int64.

    It goes before equal elements, or with `side="right"` after them. If `x1` is not sorted,
    `sorter` holds the indices that sort it.
    """
    table = tensor(x1)
    if table.ndim != 1:
        raise ValueError(f"searchsorted needs a 1-D tensor, got shape {shapes.show(table._shape)}")
    if side not in ("left", "right"):
        raise ValueError(f'searchsorted: side must be "left" or "right", got {side!r}')
    if sorter is not None:
        table = _permuted(table, tensor(sorter))
    if (
        type(x2) is int and table.dtype.kind in "iu" and table.dtype != U64
    ):  # That and i64 promote to f64.
        least, greatest = dtypes.integer_range(table.dtype)
        if least <= x2 <= greatest:  # So that the table need not be converted.
            x2 = as_dtype(x2, table.dtype, backend_of(table))
    queries = tensor(x2)
    if (dtype := common_dtype([table, queries])).kind == "c":
        raise TypeError(f"searchsorted is not defined for {dtypes.name(dtype)}")
    backend = backend_of(table, queries)
    return backend.apply("search", converted(table, dtype), converted(queries, dtype), side=side)


def sort_order(rows: Array, descending: bool = False) -> Array:
    """The stable order of the last axis."""
    if descending:
        return backend_of(rows).apply("order", rows, descending=1)
    return backend_of(rows).apply("sort", rows)


def arranged(rows: Array, *ranks: Array, descending: bool = False) -> Array:
    """The last axis in order, or just partitioned at a vector of `ranks`."""
    return backend_of(rows, *ranks).apply("arrange", rows, *ranks, descending=int(bool(descending)))


def _ranks(rows: Array, kth: Any) -> Array:
    """`kth` as a vector of places from the start of a row."""
    size, text = rows._shape[-1], "kth {} is out of bounds for an axis of size {}"
    if type(kth) is int and type(size) is int and -size <= kth < size:
        return backend_of(rows).constant(np.array([kth % size], I64))
    ranks = tensor(kth)
    if ranks.dtype.kind not in "iu":
        raise TypeError(f"kth must hold integers, got {dtypes.name(ranks.dtype)}")
    if ranks.ndim > 1:
        raise ValueError(f"kth is an integer or a vector, got shape {shapes.show(ranks._shape)}")
    ranks = reshape(converted(ranks, I64), -1)
    least, greatest = _extremes(ranks)
    ranks = tensor(ranks + (ranks < 0) * as_number(size))
    backend, is_empty = backend_of(rows, ranks), eq(product(rows._shape), 0)
    backend.require(any_of(is_empty, le(-size, least)), ValueError, text, least, size)
    backend.require(any_of(is_empty, lt(greatest, size)), ValueError, text, greatest, size)
    return ranks


def _extremes(indices: Array) -> Iterator[Size]:
    """The least and the greatest in an i64 vector."""
    own = backend_of(indices)
    return (own.read(own.reduce(fn, indices, (0,), I64)) for fn in ("min", "max"))


def _as_rows(x: Any, axis: int | None) -> tuple[Array, int]:
    """`x` with `axis` last, and where that axis was."""
    x = reshape(x, -1) if axis is None else tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{dtypes.name(x.dtype)} has no order; sort by its real or imaginary part")
    along = as_axis(axis or 0, x.ndim)
    return x if along == x.ndim - 1 else moveaxis(x, along, -1), along


def _restored(rows: Array, axis: int) -> Array:
    """New rows, with their last axis back at `axis`, and C-contiguous as NumPy's would be."""
    return rows if axis == rows.ndim - 1 else moveaxis(rows, -1, axis).copy()


def taken(rows: Array, order: Array) -> Array:
    """From each row, the elements at that row's `order`."""
    backend = backend_of(rows, order)
    if rows.ndim == 1:
        return backend.gather(rows, [order], 0)
    if 0 in order._shape:  # There may be too many rows to number.
        return backend.cast(order, rows.dtype)
    *outer, size = rows._shape
    numbers = broadcast_to(reshape(backend.iota(product(outer)), (*outer, 1)), order._shape)
    return backend.gather(reshape(rows, (product(outer), size)), [numbers, order], 0)


def _permuted(table: Array, sorter: Array) -> Array:
    if sorter.dtype.kind not in "iu":
        raise TypeError(f"searchsorted: sorter must hold integers, got {dtypes.name(sorter.dtype)}")
    backend, order = backend_of(table, sorter), converted(sorter, I64)
    what = "searchsorted: the shapes of the tensor and of its sorter"
    (size,) = shapes.same(backend.require, what, [table._shape, order._shape])
    least, greatest = _extremes(order)
    text = "searchsorted: sorter must lie in range({}), but goes from {} to {}"
    inside = all_of(le(0, least), lt(greatest, size))
    backend.require(inside, ValueError, text, size, least, greatest)
    return backend.gather(table, [order], 0)


replay_exports(globals())
