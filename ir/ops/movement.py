"""The ops that put elements in new places, or find their places."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from .. import dtypes, shapes
from ..definition import Trait
from ..dtypes import I64
from ..expr import Size, bounds, product
from ..shapes import Require, Shape
from ..slices import span
from ..terms import Scattered, Term
from ..types import TensorType
from .registry import choice, define, one_dtype

_PICKS = Trait.PICKS | Trait.COPIES
_VIEW = _PICKS | Trait.VIEW

# Views


def _sliced(x: Any, *, axis: int, start: int, step: int, size: int) -> Any:
    return x.take(start + step * np.arange(size), axis)


@define(
    1,
    _VIEW | Trait.HOST_CHECKED,
    axis="int",
    start="size",
    step="int",
    size="size",
    reference=_sliced,
)
def _slice(
    require: Require, x: TensorType, *, axis: int, start: Size, step: int, size: Size
) -> TensorType:
    return TensorType(x.dtype, shapes.slice(require, x.shape, axis, start, step, size))


@define(1, _VIEW, axes="ints", reference=np.transpose)
def _permute(require: Require, x: TensorType, *, axes: tuple[int, ...]) -> TensorType:
    return TensorType(x.dtype, shapes.permute(x.shape, axes))


def _expand_gradient(g: Term, y: Term, x: Term, *, shape: Shape) -> list[Term]:
    added = g.rank - x.rank
    pairs = list(zip(x.shape, shape[added:], strict=True))
    stretched = [n for n, (old, new) in enumerate(pairs) if old != new and shapes.stretches(old)]
    total = g.sum([*range(added), *(added + n for n in stretched)])
    sizes = tuple(old if n in stretched else new for n, (old, new) in enumerate(pairs))
    return [total.spread([n for n in range(x.rank) if n not in stretched], sizes)]


@define(
    1, _PICKS | Trait.GROWS, shape="sizes", reference=np.broadcast_to, gradient=_expand_gradient
)
def _expand(require: Require, x: TensorType, *, shape: Shape) -> TensorType:
    return TensorType(x.dtype, shapes.expand(require, x.shape, shape))


@define(1, _VIEW | Trait.GROWS, shape="sizes", reference=lambda x, shape: x.reshape(shape))
def _reshape(require: Require, x: TensorType, *, shape: Shape) -> TensorType:
    return TensorType(x.dtype, shapes.reshape(require, x.shape, shape))


# Copies


def _concat_gradient(g: Term, y: Term, *pieces: Term, axis: int) -> list[Term]:
    sizes = [x.shape[axis] for x in pieces]
    starts = accumulate(sizes, initial=0)
    return [g.slice(axis, span(start, 1, size)) for start, size in zip(starts, sizes, strict=False)]


@define(
    1,
    Trait.COPIES | Trait.GROWS,
    more=True,
    axis="int",
    reference=lambda *pieces, axis: np.concatenate(pieces, axis),
    gradient=_concat_gradient,
)
def _concat(require: Require, *pieces: TensorType, axis: int) -> TensorType:
    dtype = one_dtype("the operands of concat", *pieces)
    return TensorType(dtype, shapes.concat(require, [x.shape for x in pieces], axis))


def _index_shapes(op: str, indices: tuple[TensorType, ...]) -> list[Shape]:
    if (dtype := one_dtype(f"the indices of {op}", *indices)) != I64:
        raise TypeError(f"the indices of {op} must be i64, got {dtypes.name(dtype)}")
    return [index.shape for index in indices]


def _key(x: Any, indices: tuple[Any, ...], axis: int) -> tuple[Any, ...]:
    sized = zip(indices, x.shape[axis:], strict=False)
    inside = [np.clip(np.where(i < 0, i + size, i), 0, size - 1) for i, size in sized]
    return (slice(None),) * axis + tuple(inside)


@define(
    2,
    _PICKS | Trait.GROWS,
    more=True,
    axis="int",
    reference=lambda x, *indices, axis: x[_key(x, indices, axis)],
    gradient=lambda g, y, x, *indices, axis: [Scattered(g, indices, axis)],
)
def _gather(require: Require, x: TensorType, *indices: TensorType, axis: int) -> TensorType:
    """A negative index counts from the end, and one still outside the axis is clamped to it.

    So a gather is pure and always safe. The IndexError that users see is a `check` beside it.
    """
    picks = _index_shapes("gather", indices)
    return TensorType(x.dtype, shapes.gather(require, x.shape, picks, axis))


def _repeated(x: Any, ends: Any, *, size: int) -> Any:
    return x.take(np.searchsorted(ends, np.arange(size), "right"), mode="clip")


def _repeat_gradient(g: Term, y: Term, x: Term, ends: Term, *, size: Size) -> list[Scattered]:
    return [Scattered(g, [x.positions(0, x.shape).op("repeat", ends, size=size)], 0)]


@define(
    2,
    Trait.COPIES | Trait.GROWS,
    since=4,
    size="size",
    reference=_repeated,
    gradient=_repeat_gradient,
)
def _repeat(require: Require, x: TensorType, ends: TensorType, *, size: Size) -> TensorType:
    """Each element of a vector runs up to its place in `ends`, and the last one up to `size`."""
    if x.rank != 1 or ends != TensorType(I64, x.shape):
        raise TypeError(f"repeat takes a vector, and an i64 end for each element; got {x}, {ends}")
    shape = shapes.expand(require, (), (size,))
    return TensorType(x.dtype, shapes.gather(require, x.shape, [shape], 0))


def _inserted(x: Any, piece: Any, *, starts: tuple[int, ...], steps: tuple[int, ...]) -> Any:
    spans, result = zip(starts, steps, piece.shape, strict=True), x.copy()
    result[np.ix_(*(start + step * np.arange(size) for start, step, size in spans))] = piece
    return result


def _insert_gradient(
    g: Term, y: Term, x: Term, piece: Term, *, starts: Shape, steps: tuple[int, ...]
) -> list[Term]:
    taken = g.part(list(map(span, starts, steps, piece.shape)))
    return [g.op("insert", g.full(0, piece.shape), starts=starts, steps=steps), taken]


@define(
    2,
    Trait.COPIES | Trait.UPDATES | Trait.HOST_CHECKED,
    starts="sizes",
    steps="ints",
    reference=_inserted,
    gradient=_insert_gradient,
)
def _insert(
    require: Require, x: TensorType, piece: TensorType, *, starts: Shape, steps: tuple[int, ...]
) -> TensorType:
    """`x` with `piece` in the place of a slice of every axis."""
    dtype = one_dtype("the operands of insert", x, piece)
    return TensorType(dtype, shapes.insert(require, x.shape, piece.shape, starts, steps))


def _scattered(x: Any, values: Any, *indices: Any, fn: str, axis: int) -> Any:
    result, key = x.copy(), _key(x, indices, axis)
    if fn == "add":
        np.add.at(result, key, values)
    else:
        result[key] = values
    return result


def _scatter_gradient(
    g: Term, y: Term, x: Term, values: Term, *indices: Term, fn: str, axis: int
) -> list[Term]:
    taken, picked = g.op("gather", *indices, axis=axis), indices[0].shape
    if fn == "add":
        return [g, taken]
    if bounds(count := product(picked))[1] > 1:  # Of the values for one place, the last stays.
        numbers = g.positions(0, (count,)).reshape(picked)
        places = numbers.full(0, x.shape[axis : axis + len(indices)])
        last = places.op("scatter", numbers, *indices, fn=fn, axis=0).op("gather", *indices, axis=0)
        stays = last.equals(numbers).spread(range(axis, axis + len(picked)), taken.shape)
        taken = stays.where(taken, 0)
    return [g.op("scatter", g.full(0, values.shape), *indices, fn=fn, axis=axis), taken]


@define(
    3,
    Trait.COPIES | Trait.UPDATES,
    more=True,
    fn="str",
    axis="int",
    reference=_scattered,
    gradient=_scatter_gradient,
)
def _scatter(
    require: Require, x: TensorType, values: TensorType, *indices: TensorType, fn: str, axis: int
) -> TensorType:
    """`x` after each value, in row-major order, has been put where a gather would take it from."""
    choice(dict.fromkeys(["set", "add"]), fn, "scatter")
    dtype = one_dtype("the target and the values of scatter", x, values)
    picks = _index_shapes("scatter", indices)
    return TensorType(dtype, shapes.scatter(require, x.shape, values.shape, picks, axis))


# Order. NaN comes after every number, and -0.0 equals 0.0.


def _comparable(x: Any) -> Any:
    """NumPy does not put a bf16 NaN last."""
    return x if x.dtype.kind in "biu" else x.astype(np.float64)


@define(1, reference=lambda x: np.argsort(_comparable(x), kind="stable"))
def _sort(require: Require, x: TensorType) -> TensorType:
    """The positions that put the last axis in ascending order. Equal elements keep theirs."""
    _check_ordering("sort", x, (), 0)
    return TensorType(I64, x.shape)


def _stable_order(x: Any, *ranks: Any, descending: int) -> Any:
    """Sorting all is one way to partition."""
    if descending:
        return x.shape[-1] - 1 - _stable_order(x[..., ::-1], descending=0)[..., ::-1]
    return np.argsort(_comparable(x), kind="stable")


def _arranged(x: Any, *ranks: Any, descending: int) -> Any:
    return np.take_along_axis(x, _stable_order(x, descending=descending), -1)


def _check_ordering(name: str, x: TensorType, ranks: Sequence[TensorType], descending: int) -> None:
    if x.dtype.kind == "c" or not x.shape:
        raise TypeError(f"{name} needs a real tensor with at least one axis, got {x}")
    if len(ranks) > 1 or any((each.dtype, each.rank) != (I64, 1) for each in ranks):
        raise TypeError(f"{name} takes one i64 vector of ranks, got {', '.join(map(str, ranks))}")
    if descending not in (0, 1):
        raise ValueError(f"descending is 0 or 1, got {descending}")


def _arrange_gradient(g: Term, y: Term, x: Term, *ranks: Term, descending: int) -> list[Scattered]:
    rows = [x.positions(axis, x.shape) for axis in range(x.rank - 1)]
    if ranks:  # The order within a part is unspecified, so the result is sorted too.
        g = g.op("gather", *rows, y.op("order", descending=descending), axis=0)
    return [Scattered(g, [*rows, x.op("order", descending=descending)], 0)]


@define(1, more=True, since=4, descending="int", reference=_arranged, gradient=_arrange_gradient)
def _arrange(require: Require, x: TensorType, *ranks: TensorType, descending: int) -> TensorType:
    """Its last axis, stably sorted. If there are ranks, it need only be partitioned at each."""
    _check_ordering("arrange", x, ranks, descending)
    return TensorType(x.dtype, x.shape)


@define(1, more=True, since=4, descending="int", reference=_stable_order)
def _order(require: Require, x: TensorType, *ranks: TensorType, descending: int) -> TensorType:
    """The positions of the elements of an `arrange`. Of equal ones, the earlier is the lesser."""
    _check_ordering("order", x, ranks, descending)
    return TensorType(I64, x.shape)


@define(
    2,
    side="str",
    reference=lambda x, y, side: np.searchsorted(_comparable(x), _comparable(y), side),
)
def _search(require: Require, table: TensorType, queries: TensorType, *, side: str) -> TensorType:
    """How many elements of a sorted table precede each query; on the right, those equal too."""
    choice(dict.fromkeys(["left", "right"]), side, "side")
    if one_dtype("the operands of search", table, queries).kind == "c" or table.rank != 1:
        raise TypeError(f"search needs a real table with one axis, got {table}")
    return TensorType(I64, queries.shape)
