"""Sequences of tensors, whose lengths and positions are known on import."""

from __future__ import annotations

from ....ir.limits import MAX_RESULTS
from ...core.array import Array
from ...core.operands import as_axis
from ...functions.manipulation import concat, squeeze, stack
from .. import known
from ..tensors import dtype_of
from .movement import pieces
from .table import Tensors, operator


def _place(xs: Tensors, position: Array, room: int = 0) -> int:
    place, count = int(known.required(position, "position").item()), len(xs.items)
    if not -count <= place < count + room:
        raise IndexError(f"position {place} is out of bounds for a sequence of {count}")
    return place + count if place < 0 else place


@operator("SequenceEmpty")
def _empty(*, dtype: int = 1) -> Tensors:
    return Tensors(dtype_of(dtype), [])


@operator("SequenceConstruct")
def _construct(*xs: Array) -> Tensors:
    return Tensors(xs[0].dtype, xs)


@operator("SequenceLength")
def _length(xs: Tensors) -> Array:
    return known.vector([len(xs.items)])[0]


@operator("SequenceAt")
def _at(xs: Tensors, position: Array) -> Array:
    return xs.items[_place(xs, position)]


@operator("SequenceInsert")
def _insert(xs: Tensors, x: Array, position: Array | None = None) -> Tensors:
    place = len(xs.items) if position is None else _place(xs, position, room=1)
    return Tensors(xs.dtype, [*xs.items[:place], x, *xs.items[place:]])


@operator("SequenceErase")
def _erase(xs: Tensors, position: Array | None = None) -> Tensors:
    place = _place(xs, known.vector([-1]) if position is None else position)
    return Tensors(xs.dtype, [*xs.items[:place], *xs.items[place + 1 :]])


@operator("SplitToSequence")
def _split(x: Array, split: Array | None = None, *, axis: int, keepdims: int) -> Tensors:
    if split is not None and split.ndim:
        return Tensors(x.dtype, pieces(x, axis, known.sizes(split)))
    length = known.static(x._shape[as_axis(axis, x.ndim)], "the size that it splits")
    each = 1 if split is None else int(known.required(split, "split"))
    if each < 1 or length > each * MAX_RESULTS:
        raise ValueError(f"it can make up to {MAX_RESULTS} pieces; got {length} in parts of {each}")
    parts = pieces(x, axis, [min(each, length - start) for start in range(0, length, each)])
    return Tensors(
        x.dtype, [squeeze(z, axis) for z in parts] if split is None and not keepdims else parts
    )


@operator("ConcatFromSequence")
def _concat(xs: Tensors, *, axis: int, new_axis: int) -> Array:
    return (stack if new_axis else concat)(xs.items, axis)
