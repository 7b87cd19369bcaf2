"""The ops whose result is put together from their operands, piece by piece."""

from __future__ import annotations

from ...ir.dtypes import BOOL
from ...ir.graph import Operation, Value
from ...ir.sizes import eq
from ...ir.slices import span
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Indices, Node, Placement
from .index_maps import Access, IndexMaps
from .kinds import Element, Inline, NeedsHost, Scope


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


def is_stack(op: Operation, most: int) -> bool:
    """Whether it is a concat of up to `most` pieces, each one element thick."""
    pieces = op.operands if op.name == "concat" else ()
    return 0 < len(pieces) <= most and all(x.type.shape[op["axis"]] == 1 for x in pieces)


def _stacked(op: Operation, at: Indices, maps: IndexMaps) -> Access:
    return Access([(*at[: op["axis"]], 0, *at[op["axis"] + 1 :])] * len(op.operands))


def _chosen_piece(op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
    (chosen, *others), i = scope.operands(op, access), at[op["axis"]]
    for n, piece in enumerate(others, 1):
        is_wanted = k.cast(k.index_value(eq(i, n), scope.lookups(at)), BOOL)
        chosen = k.apply("where", is_wanted, piece, chosen)
    return chosen


#: A stack as a choice among all its pieces, which folds away once its axis is unrolled.
CHOICE = Inline(_stacked, _chosen_piece)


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
