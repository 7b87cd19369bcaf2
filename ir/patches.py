"""Elements for part of a tensor, and the same part of the tensor that it is a view of."""

from __future__ import annotations

from typing import NamedTuple

from .expr import product, total
from .graph import Emitter, Operation, Value
from .shapes import Shape, dense_strides, inverse
from .sizes import floordiv, maximum, mod
from .slices import Span


class Patch(NamedTuple):
    """Elements for a slice of every axis of a tensor."""

    piece: Value
    spans: tuple[Span, ...]

    def covers(self, x: Value) -> bool:
        return all(map(Span.covers, self.spans, x.type.shape))

    def applied(self, builder: Emitter, x: Value) -> Value:
        if self.covers(x):
            return self.piece
        starts, steps, _ = zip(*self.spans, strict=True)
        return builder.value("insert", x, self.piece, starts=starts, steps=steps)

    def through(self, builder: Emitter, op: Operation, view: Value) -> Patch:
        """The same elements, as a patch of the operand of a slice, a permute or a reshape.

        `view` stands for the result. If they are no slice of the operand, it gives all the others.
        """
        spans, (source,) = list(self.spans), op.operands
        if op.name == "slice":
            taken = Span(op["start"], op["step"], op["size"])
            spans[op["axis"]] = taken.then(spans[op["axis"]])
            return Patch(self.piece, tuple(spans))
        if op.name == "permute":
            back = inverse(op["axes"])
            piece = builder.value("permute", self.piece, axes=back)
            return Patch(piece, tuple(spans[axis] for axis in back))
        moved = _without_unit_axes(spans, view, source)
        if (moved := _as_run(spans, view, source) if moved is None else moved) is None:
            piece, moved = self.applied(builder, view), _covering(source.type.shape)
        else:
            piece = self.piece
        shape = tuple(span.size for span in moved)
        return Patch(builder.value("reshape", piece, shape=shape), moved)


def whole(piece: Value) -> Patch:
    return Patch(piece, _covering(piece.type.shape))


def _covering(shape: Shape) -> tuple[Span, ...]:
    return tuple(Span(0, 1, size) for size in shape)


def _without_unit_axes(spans: list[Span], view: Value, source: Value) -> tuple[Span, ...] | None:
    """The spans in `source`, if a reshape of it to `view` just adds and drops axes of size 1."""
    old, new = source.type.shape, view.type.shape
    kept = [span for span, size in zip(spans, new, strict=True) if size != 1 or span.size != 1]
    sizes = [[size for size in shape if size != 1] for shape in (old, new)]
    if sizes[0] != sizes[1] or len(kept) != len(sizes[0]):
        return None
    return tuple(Span(0, 1, 1) if size == 1 else kept.pop(0) for size in old)


def _as_run(spans: list[Span], view: Value, source: Value) -> tuple[Span, ...] | None:
    """The spans in `source`, if they take one element, or adjacent ones of a vector."""
    old, new = source.type.shape, view.type.shape
    strides = dense_strides(new)
    first = total(span.start * stride for span, stride in zip(spans, strides, strict=True))
    long = [n for n, span in enumerate(spans) if span.size != 1]
    if not long and 0 not in old:
        places = [floordiv(first, maximum(stride, 1)) for stride in dense_strides(old)]
        inner = (mod(x, maximum(size, 1)) for x, size in zip(places[1:], old[1:], strict=True))
        return tuple(Span(x, 1, 1) for x in (*places[:1], *inner))
    is_run = (
        long
        and spans[long[0]].step == 1
        and all(map(Span.covers, spans[long[0] + 1 :], new[long[0] + 1 :]))
    )
    return (
        (Span(first, 1, product(span.size for span in spans)),)
        if is_run and len(old) == 1
        else None
    )
