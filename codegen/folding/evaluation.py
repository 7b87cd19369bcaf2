"""The ops whose results NumPy gives bit for bit as any kernel would, and how to get those.

Nothing big is made in memory: a result is a view, or is assembled from slabs in a file.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import numpy as np
from numpy.typing import NDArray

from ...ir import blobs
from ...ir.definition import Trait
from ...ir.graph import Operation, Value
from ...ir.scalar import REDUCTIONS, SCALAR_OPS

Array: TypeAlias = NDArray[Any]
#: A shape, with 1 for each axis along which a value is known not to change.
Extent: TypeAlias = tuple[int, ...]
#: The widest of any dtype, as a slab of a narrow result may come from one of a wide operand.
_ITEMSIZE = 16


def can_evaluate(op: Operation) -> bool:
    """Given its operands. A sum of floats has each level's own rounding, as `exp` does."""
    if op.name not in _RULES or [*op.sizes()]:
        return False
    if not all(isinstance(size, int) and size for size in op.result.type.shape):
        return False
    if op.name == "map":
        return SCALAR_OPS[op["fn"]].rounds_alike(op.operands[0].type.dtype)
    if op.name == "reduce":
        return op.operands[0].type.dtype.kind in "biu" and not REDUCTIONS[op["fn"]].gives_index
    return True


def shape_of(x: Value) -> Extent:
    return cast(Extent, x.type.shape)


def extent_of(op: Operation, operands: Sequence[Extent]) -> Extent:
    shape = shape_of(op.result)
    match op.name:
        case "permute":
            return tuple(operands[0][axis] for axis in op["axes"])
        case "slice":
            return tuple(map(min, operands[0], shape))
        case _ if operands and (op.name == "expand" or op.has(Trait.ELEMENTWISE)):
            return tuple(np.broadcast_shapes((1,) * len(shape), *operands))
    return shape


def evaluate(op: Operation, operands: Sequence[Array], extent: Extent) -> Array:
    """The operands and the result have their extents for shapes."""
    pairs = zip(operands, op.operands, strict=True)
    whole = [np.broadcast_to(array, shape_of(x)) for array, x in pairs]
    with np.errstate(all="ignore"):
        return _RULES[op.name](op, whole, extent)


def dense(array: Array) -> Array:
    return array if array.flags.c_contiguous else blobs.assembled([array], array.dtype, array.shape)


def _cut(array: Array, extent: Extent) -> Array:
    return array[tuple(slice(size) for size in extent)] if array.ndim else array


def _reference(op: Operation, operands: Sequence[Array], **changes: Any) -> Array:
    assert op.definition.reference
    result = op.definition.reference(*operands, **{**op.attributes, **changes})
    return np.asarray(result, op.result.type.dtype)


def _at_once(op: Operation, operands: list[Array], extent: Extent) -> Array:
    """For a view, or a result that is seldom big."""
    return _cut(_reference(op, operands), extent)


def _slice(op: Operation, operands: list[Array], extent: Extent) -> Array:
    before, span = [slice(None)] * op["axis"], slice(op["start"], None, op["step"] or 1)
    return _cut(operands[0][(*before, span)], extent)


def _reshape(op: Operation, operands: list[Array], extent: Extent) -> Array:
    return dense(operands[0]).reshape(extent)


def _in_slabs(
    parts: Callable[[Operation, list[Array], Extent], Iterator[Array]],
) -> Callable[[Operation, list[Array], Extent], Array]:
    return lambda op, xs, shape: blobs.assembled(parts(op, xs, shape), op.result.type.dtype, shape)


@_in_slabs
def _elementwise(op: Operation, operands: list[Array], extent: Extent) -> Iterator[Array]:
    for at in blobs.slabs(extent, _ITEMSIZE):
        yield _reference(op, [_cut(x, extent)[at] if x.ndim else x for x in operands])


def _outer_slabs(op: Operation, shape: Extent, axes: int) -> Iterator[tuple[Any, ...]]:
    """Those that cut only the first `axes` of its result."""
    return blobs.slabs(shape[:axes], math.prod(shape[axes:]) * op.result.type.dtype.itemsize)


@_in_slabs
def _concat(op: Operation, operands: list[Array], shape: Extent) -> Iterator[Array]:
    for at in _outer_slabs(op, shape, op["axis"]):
        pieces = [x[at] for x in operands]
        axis = op["axis"] - (len(shape) - pieces[0].ndim)
        yield from [np.concatenate(pieces, axis)] if axis else pieces


@_in_slabs
def _gather(op: Operation, operands: list[Array], shape: Extent) -> Iterator[Array]:
    source, *indices = operands
    for at in _outer_slabs(op, shape, op["axis"] or indices[0].ndim):
        if op["axis"]:
            axis = op["axis"] - (source.ndim - source[at].ndim)
            yield _reference(op, [source[at], *indices], axis=axis)
        else:
            yield _reference(op, [source, *(index[at] for index in indices)])


_RULES: dict[str, Callable[[Operation, list[Array], Extent], Array]] = {
    **dict.fromkeys(["iota", "permute", "expand", "reduce"], _at_once),
    **dict.fromkeys(["map", "cast", "bitcast"], _elementwise),
    "slice": _slice,
    "reshape": _reshape,
    "concat": _concat,
    "gather": _gather,
}
