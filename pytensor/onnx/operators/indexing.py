"""Gathers, scatters, and the operators that select or sort."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import shapes
from ....ir.dtypes import F64, I64
from ....ir.expr import product
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axis, converted
from ...from_numpy.unbuffered import at
from ...functions import elementwise as e
from ...functions.assignment import add_at
from ...functions.creation import ones, ones_like, zeros
from ...functions.indexing import nonzero, take
from ...functions.loops import fori_loop
from ...functions.manipulation import concat, moveaxis, reshape, stack
from ...functions.ranges import arange
from ...functions.sorting import argsort, topk
from .. import known
from .axes import positions
from .table import check_choice, chosen, operator


@operator("Gather")
def _gather(x: Array, indices: Array, *, axis: int) -> Array:
    if not indices.ndim and (index := known.constant(indices)) is not None:
        return x[(*[slice(None)] * as_axis(axis, x.ndim), int(index), ...)]
    return take(x, indices, axis)


@operator("GatherElements")
def _gather_elements(x: Array, indices: Array, *, axis: int) -> Array:
    return x[_element_key(x, indices, axis)]


def _element_key(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if indices.ndim != x.ndim:
        raise ValueError(f"the data has {x.ndim} axes, and the indices have {indices.ndim}")
    key = [positions(size, n, x.ndim) for n, size in enumerate(indices._shape)]
    key[as_axis(axis, x.ndim)] = indices
    return tuple(key)


@operator("GatherND")
def _gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Array:
    batch = shapes.same(
        current().require, "batch sizes", [z._shape[:batch_dims] for z in (x, indices)]
    )
    rows = [positions(size, n, indices.ndim - 1) for n, size in enumerate(batch)]
    return x[(*rows, *_columns(indices))]


def _columns(indices: Array) -> list[Array]:
    count = known.static(indices._shape[-1], "the last size of its indices")
    if count > shapes.MAX_RANK:
        raise IndexError(f"too many indices: each has {count} parts")
    return [indices[..., n] for n in range(count)]


@operator("ScatterElements", "Scatter")
def _scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int, reduction: str = "none"
) -> Array:
    _check_updates(updates, indices._shape)
    return _scattered(x, _element_key(x, indices, axis), updates, reduction)


@operator("ScatterND")
def _scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: str = "none") -> Array:
    columns = _columns(indices)
    _check_updates(updates, (*indices._shape[:-1], *x._shape[len(columns) :]))
    if columns:
        return _scattered(x, tuple(columns), updates, reduction)
    return _scattered(x[None], (zeros(indices._shape[:-1], I64),), updates, reduction)[0, ...]


def _check_updates(updates: Array, places: shapes.Shape) -> None:
    """Unlike those of an assignment, they do not broadcast."""
    what = "the shapes of the updates and of their places"
    shapes.same(current().require, what, [updates._shape, places])


def _scattered(x: Array, key: tuple[Array, ...], updates: Array, reduction: str) -> Array:
    ufuncs: dict[str, tuple[np.ufunc, Any]] = {
        "add": (np.add, e.add),
        "mul": (np.multiply, e.multiply),
        "max": (np.maximum, e.maximum),
        "min": (np.minimum, e.minimum),
    }
    check_choice("reduction", reduction, "none", "mean", *ufuncs)
    if reduction == "mean":
        return _means(x, key, updates)
    result = x.copy()
    if reduction == "none":
        result[key] = updates
    else:
        at(reduction, *ufuncs[reduction], result, key, updates)
    return result


def _means(x: Array, key: tuple[Array, ...], updates: Array) -> Array:
    """Each term is divided first, so that no sum overflows."""
    counts = ones(x._shape, I64)
    add_at(counts, key, 1)
    if x.dtype.kind not in "iu":
        x, updates = converted(x, F64), converted(updates, F64)
        add_at(result := x / counts, key, updates / counts[key])
        return result
    wide = np.dtype(f"{x.dtype.kind}8")
    x, updates, counts = (converted(z, wide) for z in (x, updates, counts))
    add_at(wholes := x // counts, key, updates // counts[key])
    add_at(rests := x % counts, key, updates % counts[key])
    return wholes + rests // counts


@operator("TensorScatter")
def _tensor_scatter(
    cache: Array, update: Array, starts: Array | None = None, *, axis: int, mode: str
) -> Array:
    is_circular = chosen("mode", mode, {"linear": False, "circular": True})
    result, rows = cache.copy(), moveaxis(update, axis, 1)
    places = current().iota(rows._shape[1]) + (0 if starts is None else starts[:, None])
    if is_circular:
        places = places % cache.shape[axis]
    else:
        known.require(places >= 0, "write_indices cannot be negative", IndexError)
    moveaxis(result, axis, 1)[positions(cache._shape[0], 0, 2), places] = rows
    return result


@operator("Compress")
def _compress(x: Array, condition: Array, *, axis: int | None = None) -> Array:
    return take(x, nonzero(condition)[0], axis)


@operator("NonZero")
def _non_zero(x: Array) -> Array:
    return stack(nonzero(x if x.ndim else x[None]))[: x.ndim]


@operator("TopK")
def _top_k(x: Array, k: Any, *, axis: int, largest: int = 1, sorted: int = 1) -> Sequence[Array]:
    return topk(x, k if isinstance(k, int) else known.size(k), axis, bool(largest))


@operator("Unique")
def _unique(x: Array, *, sorted: int, axis: int | None = None) -> tuple[Array, ...]:
    x, axis = (reshape(x, -1), 0) if axis is None else (x, axis)
    slices = moveaxis(x, axis, 0)
    rows = reshape(slices, (slices._shape[0], product(slices._shape[1:])))
    order = _lexical_order(rows)
    ordered = rows[order]
    differs = (ordered[1:] != ordered[:-1]) & ~(e.isnan(ordered[1:]) & e.isnan(ordered[:-1]))
    is_first = concat([ones_like(order[:1], bool), differs.any(axis=1)])
    (starts,) = nonzero(is_first)
    firsts, counts = order[starts], concat([starts, known.vector(order._shape)])[1:] - starts
    inverse = zeros(order._shape, I64)
    inverse[order] = is_first.cumsum() - 1
    if not sorted:
        by_place = argsort(firsts)
        firsts, counts, inverse = firsts[by_place], counts[by_place], argsort(by_place)[inverse]
    return take(x, firsts, axis), firsts, inverse, counts


def _lexical_order(rows: Array) -> Array:
    """A stable sort by each column, from the last."""
    count, width = rows.shape
    if rows._shape[1] == 1:
        return argsort(rows[:, 0])

    def by_column(n: Any, order: Array) -> Array:
        return order[argsort(rows[order, width - 1 - n])]

    order: Array = fori_loop(0, width, by_column, arange(count))
    return order
