"""Turns a write to a view into a write to what it was taken from, one view op at a time."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ...ir.builder import Builder
from ...ir.expr import product, total
from ...ir.graph import Operation, Value
from ...ir.shapes import Shape, dense_strides
from ...ir.sizes import floordiv, maximum, mod
from ...ir.slices import Span
from ..core.memory_order import inverse


class Patch(NamedTuple):
    """New elements for a slice of every axis of a tensor."""

    piece: Value
    spans: tuple[Span, ...]

    def applied(self, builder: Builder, x: Value) -> Value:
        if all(map(Span.covers, self.spans, x.type.shape)):
            return self.piece
        starts, steps, _ = zip(*self.spans, strict=True)
        return builder.value("insert", x, self.piece, starts=starts, steps=steps)

    def through(self, builder: Builder, op: Operation, view: Value, source: Value) -> Patch:
        """The same write as a patch of `source`, from which `op` takes `view`."""
        spans = list(self.spans)
        match op.name:
            case "slice":
                taken = Span(op["start"], op["step"], op["size"])
                spans[op["axis"]] = taken.then(spans[op["axis"]])
                return Patch(self.piece, tuple(spans))
            case "permute":
                back = inverse(op["axes"])
                piece = builder.value("permute", self.piece, axes=back)
                return Patch(piece, tuple(spans[axis] for axis in back))
            case "reshape":
                moved = _without_unit_axes(spans, view, source)
                if (moved := _as_run(spans, view, source) if moved is None else moved) is None:
                    piece, moved = self.applied(builder, view), _covering(source.type.shape)
                else:
                    piece = self.piece
                shape = tuple(span.size for span in moved)
                return Patch(builder.value("reshape", piece, shape=shape), moved)
            case "expand":  # One that is written to has only renamed sizes that are equal.
                return whole(
                    builder.value("expand", self.applied(builder, view), shape=source.type.shape)
                )
            case "bitcast":
                return Patch(
                    builder.value("bitcast", self.piece, dtype=source.type.dtype), self.spans
                )
            case "gather":
                values, indices = self.applied(builder, view), op.operands[1:]
                return whole(
                    builder.value("scatter", source, values, *indices, fn="set", axis=op["axis"])
                )
        # What is left is the `map` that takes a part of complex numbers.
        parts = {fn: builder.value("map", source, fn=fn) for fn in ("real", "imag")}
        parts[op["fn"]] = self.applied(builder, view)
        return whole(complex_from(builder, source.type.dtype, **parts))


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


def complex_from(builder: Builder, dtype: Any, real: Value, imag: Value) -> Value:
    """Exactly, where `real + 1j * imag` would spread NaN and lose the sign of a zero."""

    def apply(fn: str, *operands: Value) -> Value:
        return builder.value("map", *operands, fn=fn)

    def imaginary(x: float) -> Value:
        return builder.value("constant", value=np.array(complex(0, x), dtype))

    size = apply("multiply", builder.value("cast", apply("abs", imag), dtype=dtype), imaginary(1))
    for test, special in ("isinf", np.inf), ("isnan", np.nan):
        size = apply("where", apply(test, imag), imaginary(special), size)
    negated = apply("where", apply("signbit", imag), size, apply("conj", size))
    return apply("subtract", apply("conj", builder.value("cast", real, dtype=dtype)), negated)
