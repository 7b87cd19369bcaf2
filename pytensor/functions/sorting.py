"""Sorting and searching. NaN comes after every number, and -0.0 equals 0.0."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from ...ir import dtypes, shapes
from ...ir.dtypes import I64, U64
from ...ir.expr import product
from ...ir.sizes import all_of, le, lt
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axis, as_dtype, as_number, as_size, common_dtype, converted, tensor
from .manipulation import broadcast_to, flip, moveaxis, reshape

__all__ = ["argsort", "searchsorted", "sort", "topk"]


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
    return _restored(_taken(rows, sort_order(rows, descending)), along)


def argsort(
    x: Any, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True
) -> Array:
    """The int64 indices that sort `x` along `axis`, or flattened if that is None.

    NaN counts as the greatest value. Equal elements keep their order, in either direction.
    """
    rows, along = _as_rows(x, axis)
    return _restored(sort_order(rows, descending), along)


def topk(x: Any, /, k: Any, axis: int = -1, largest: bool = True) -> TopKResult:
    """The `k` largest elements along `axis`, or the smallest, in order, and their indices.

    NaN counts as the largest value, and of equal elements the earlier comes first.
    """
    (rows, along), count = _as_rows(x, axis), as_size(k)
    backend, size = backend_of(rows, count), rows._shape[-1]
    text = "topk: k must be from 0 to the size of the axis, {}; got {}"
    backend.require(all_of(le(0, count), le(count, size)), ValueError, text, size, count)
    order = backend.slice(sort_order(rows, largest), rows.ndim - 1, span(0, 1, count)).copy()
    return TopKResult(*(_restored(z, along) for z in (_taken(rows, order), order)))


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
        return as_number(rows._shape[-1] - 1) - flip(sort_order(flip(rows, -1)), -1)  # type: ignore[no-any-return]
    return backend_of(rows).apply("sort", rows)


def _as_rows(x: Any, axis: int | None) -> tuple[Array, int]:
    """`x` with `axis` last, and where that axis was."""
    x = reshape(x, -1) if axis is None else tensor(x)
    if x.dtype.kind == "c":
        raise TypeError(f"{dtypes.name(x.dtype)} has no order; sort by its real or imaginary part")
    along = as_axis(axis or 0, x.ndim)
    return moveaxis(x, along, -1), along


def _restored(rows: Array, axis: int) -> Array:
    """New rows, with their last axis back at `axis`, and C-contiguous as NumPy's would be."""
    return rows if axis == rows.ndim - 1 else moveaxis(rows, -1, axis).copy()


def _taken(rows: Array, order: Array) -> Array:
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
    own = backend_of(order)
    least, greatest = (own.read(own.reduce(fn, order, (0,), I64)) for fn in ("min", "max"))
    text = "searchsorted: sorter must lie in range({}), but goes from {} to {}"
    inside = all_of(le(0, least), lt(greatest, size))
    backend.require(inside, ValueError, text, size, least, greatest)
    return backend.gather(table, [order], 0)
