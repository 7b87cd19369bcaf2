"""Packs constant weights into panels at build time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

from ....ir import blobs
from ....ir.expr import Size, Symbol
from ....ir.sizes import floordiv, mod, stride_of, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir.nodes import Buffer, Load, Node, limit
from .arithmetic import QUAD, Arithmetic

#: So many are packed at a time, which bounds the memory that it takes.
_PANELS_AT_ONCE = 16
_SEVEN_BITS = 64


class Weights(NamedTuple):
    """A view of a constant, with batch axes, the axes of the sum, and columns."""

    buffer: Buffer
    start: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    batch_rank: int


def as_weights(
    x: Node, batch: Sequence[Symbol], depth: Sequence[Symbol], column: Symbol
) -> Weights | None:
    """None unless all of it is known now."""
    if not isinstance(x, Load) or x.buffer.data is None or x.lookups:
        return None
    axes = (*batch, *depth, column)
    start = substitute(x.index, dict.fromkeys(axes, 0))
    numbers = (start, *map(limit, axes), *(stride_of(x.index, axis) for axis in axes))
    known = tuple(n for n in numbers if isinstance(n, int))
    if len(known) < len(numbers) or 0 in (shape := known[1 : 1 + len(axes)]):
        return None
    return Weights(x.buffer, known[0], shape, known[1 + len(axes) :], len(batch))


_packed = WeakValueDictionary[tuple[Weights, Arithmetic], Buffer]()


def packed(weights: Weights, arithmetic: Arithmetic) -> Buffer:
    """All the kernels of a plan, and all their versions, get the same."""
    if not (panels := _packed.get((weights, arithmetic))):
        panels = _packed[weights, arithmetic] = _pack(weights, arithmetic)
    return panels


def _pack(weights: Weights, arithmetic: Arithmetic) -> Buffer:
    """With the batch axes, then one of panels, then one of each panel's elements."""
    buffer, start, shape, strides, rank = weights
    assert buffer.data is not None
    flat, lanes = buffer.data.reshape(-1), arithmetic.lanes
    steps = [stride * flat.itemsize for stride in strides]
    view = np.lib.stride_tricks.as_strided(flat[start:], shape, steps, writeable=False)

    def parts() -> Iterator[NDArray[Any]]:
        for point in np.ndindex(shape[:rank]):
            for first in range(0, shape[-1], width := lanes * _PANELS_AT_ONCE):
                columns = view[point][..., first : first + width]
                yield _panels(columns.reshape(-1, columns.shape[-1]), arithmetic)

    rows = arithmetic.panel_rows(prod(shape[rank:-1]))
    assert isinstance(rows, int)
    sizes = (*shape[:rank], -(-shape[-1] // lanes), rows * lanes)
    data = blobs.assembled(parts(), flat.dtype, sizes)
    return replace(k.dense_buffer("panels", "constant", buffer.dtype, sizes), data=data)


def place_in_panels(row: Size, column: Size, panels: Buffer, arithmetic: Arithmetic) -> Size:
    """The offset of an element of a real matrix."""
    group, lanes = QUAD if arithmetic.is_quads else 1, arithmetic.lanes
    within = (floordiv(row, group) * lanes + mod(column, lanes)) * group + mod(row, group)
    return floordiv(column, lanes) * panels.shape[-1] + within


def has_headroom(weights: Weights) -> bool:
    """As quantisers leave, if asked to reduce the range."""
    data = weights.buffer.data
    assert data is not None
    return data.dtype == np.int8 and max(-int(data.min()), int(data.max())) <= _SEVEN_BITS


def _panels(matrix: NDArray[Any], arithmetic: Arithmetic) -> NDArray[Any]:
    """As `Pack` makes them at run time."""
    if matrix.dtype.kind == "c":
        turned = np.empty_like(matrix)
        turned.real, turned.imag = -matrix.imag, matrix.real
        matrix = np.stack([matrix, turned], 1).reshape(-1, matrix.shape[1])
    group, lanes = QUAD if arithmetic.is_quads else 1, arithmetic.lanes
    padded = np.pad(matrix, [(0, -len(matrix) % group), (0, -matrix.shape[1] % lanes)])
    return padded.reshape(len(padded) // group, group, -1, lanes).transpose(2, 0, 3, 1)
