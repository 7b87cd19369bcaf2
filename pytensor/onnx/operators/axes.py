"""Helpers for working along one axis."""

from __future__ import annotations

from ....ir.dtypes import F32, is_half
from ....ir.expr import Size
from ....ir.shapes import show
from ....ir.slices import span
from ...core.array import Array
from ...core.backend import backend_of, current
from ...core.operands import as_axis, as_number, converted
from ...functions.manipulation import reshape
from .. import known


def along(vector: Array, axis: int, rank: int) -> Array:
    """Shaped to broadcast along that axis of a tensor of that rank."""
    if vector.ndim != 1:
        raise ValueError(f"expected a vector, got shape {show(vector._shape)}")
    return reshape(vector, (*vector._shape, *[1] * (rank - 1 - as_axis(axis, rank))))


def positions(length: Size, axis: int, rank: int) -> Array:
    """0, 1, 2 and so on, along that axis."""
    return along(current().iota(length), axis, rank)


def part(x: Array, axis: int, start: Size, length: Size) -> Array:
    """Unlike a slice, it must lie inside the axis."""
    return backend_of(x).slice(x, as_axis(axis, x.ndim), span(start, 1, length))


def check_lengths(lengths: Array, steps: Size) -> None:
    """Those of a batch of sequences, which are padded to so many steps."""
    fit = (lengths >= 0) & (lengths <= as_number(steps))
    known.require(fit, "a sequence's length is negative, or is more than the number of steps")


def widened(x: Array) -> Array:
    """Half floats as f32, so that an operator of several steps rounds once."""
    return converted(x, F32) if is_half(x.dtype) else x
