"""Reductions, and running ones."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from ...core.array import Array
from ...core.operands import as_axis
from ...functions import elementwise as e
from ...functions import reductions as r
from ...functions.manipulation import flip
from ...functions.normalising import logsumexp
from .. import known
from ..known import Integers
from .axes import part, widened
from .table import operator

#: Each takes a tensor, axes and `keepdims`. With no elements, each gives its identity.
_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "ReduceL1": lambda x, *axes, **kept: r.sum(abs(x), *axes, **kept),
    "ReduceL2": lambda x, *axes, **kept: e.sqrt(r.sum(e.square(widened(x)), *axes, **kept)),
    "ReduceLogSum": lambda x, *axes, **kept: e.log(r.sum(widened(x), *axes, **kept)),
    "ReduceLogSumExp": logsumexp,
    "ReduceMax": partial(r.reduce, "max"),
    "ReduceMean": r.mean,
    "ReduceMin": partial(r.reduce, "min"),
    "ReduceProd": r.prod,
    "ReduceSum": r.sum,
    "ReduceSumSquare": lambda x, *axes, **kept: r.sum(e.square(widened(x)), *axes, **kept),
}


def _reduce(
    reduction: Callable[..., Array],
    x: Array,
    axes: Integers | None = None,
    *,
    keepdims: int,
    noop_with_empty_axes: int = 0,
) -> Array:
    listed = [] if axes is None else known.integers(axes, "axes")
    return reduction(x, listed if listed or noop_with_empty_axes else None, keepdims=bool(keepdims))


def _position(
    find: Callable[..., Array], x: Array, *, axis: int, keepdims: int, select_last_index: int = 0
) -> Array:
    if select_last_index:
        return e.subtract(x.shape[axis] - 1, find(flip(x, axis), axis, keepdims=bool(keepdims)))
    return find(x, axis, keepdims=bool(keepdims))


def _running(
    cumulative: Callable[..., Array], x: Array, axis: Array, *, exclusive: int, reverse: int
) -> Array:
    along = as_axis(known.required(axis, "axis").item(), x.ndim)
    totals = cumulative(flip(x, along) if reverse else x, along, include_initial=bool(exclusive))
    totals = part(totals, along, 0, x._shape[along])
    return flip(totals, along) if reverse else totals


for _name, _reduction in _REDUCTIONS.items():
    operator(_name)(partial(_reduce, _reduction))
operator("ArgMax")(partial(_position, r.argmax))
operator("ArgMin")(partial(_position, r.argmin))
operator("CumSum")(partial(_running, r.cumulative_sum))
operator("CumProd")(partial(_running, r.cumulative_prod))
