"""The ops whose result is put together from their operands, piece by piece."""

from __future__ import annotations

from ...ir.graph import Operation, Value
from ...ir.slices import span
from ..kernel_ir.nodes import Indices, Placement
from .kinds import Element, NeedsHost


def concat_pieces(op: Operation, whole: Placement) -> list[tuple[Value, Placement]]:
    pieces, start, axis = [], whole.start, op["axis"]
    for piece in op.operands:
        pieces.append((piece, whole._replace(start=start)))
        start += piece.type.shape[axis] * whole.strides[axis]
    return pieces


def concat_source(op: Operation, at: Indices) -> Element:
    axis = op["axis"]
    i = at[axis]
    for piece in op.operands:
        size = piece.type.shape[axis]
        if not isinstance(i, int) or not isinstance(size, int):
            break
        if i < size:
            return piece, (*at[:axis], i, *at[axis + 1 :])
        i -= size
    raise NeedsHost("its body has a concat along an axis that is not short")


def insert_pieces(op: Operation, whole: Placement) -> list[tuple[Value, Placement]]:
    """As for any op that updates, what it writes over is fusion's to place."""
    _, piece = op.operands
    spans = list(map(span, op["starts"], op["steps"], piece.type.shape))
    start = whole.offset(tuple(x.start for x in spans))
    strides = (x.step * stride for x, stride in zip(spans, whole.strides, strict=True))
    return [(piece, Placement(whole.buffer, start, tuple(strides)))]


def insert_source(op: Operation, at: Indices) -> Element:
    x, piece = op.operands
    spans, inside = map(span, op["starts"], op["steps"], piece.type.shape), []
    for (start, step, size), i, length in zip(spans, at, x.type.shape, strict=True):
        if span(start, step, size).covers(length):
            inside.append(i)
        elif not (isinstance(i, int) and isinstance(start, int) and isinstance(size, int)):
            raise NeedsHost("its body assigns to part of an axis that is not short")
        elif i in (places := range(start, start + step * size, step)):
            inside.append(places.index(i))
        else:
            return x, at
    return piece, tuple(inside)
