"""Values with operators, in which the gradient rules of ops are written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from . import shapes
from .dtypes import DType
from .expr import Size, loop_counter
from .graph import Emitter, Value
from .patches import Patch
from .shapes import Shape
from .slices import Span, span


class Term:
    """Each method appends ops. As in the IR, only a 0-d operand broadcasts, and none promotes."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Emitter, value: Value) -> None:
        self.builder, self.value = builder, value

    @property
    def dtype(self) -> DType:
        return self.value.type.dtype

    @property
    def shape(self) -> Shape:
        return self.value.type.shape

    @property
    def rank(self) -> int:
        return self.value.type.rank

    def op(self, name: str, /, *others: Term, **attributes: Any) -> Term:
        """The op of that name, with this as its first operand."""
        return self._new(name, self.value, *(x.value for x in others), **attributes)

    def _new(self, name: str, /, *operands: Value, **attributes: Any) -> Term:
        return Term(self.builder, self.builder.value(name, *operands, **attributes))

    # Sources

    @staticmethod
    def zeros(builder: Emitter, dtype: DType, shape: Shape) -> Term:
        return Term(builder, builder.value("constant", value=np.zeros((), dtype))).expand(shape)

    def like(self, x: Term | Size | float) -> Term:
        """A number or a size, with this one's dtype. A term stays as it is."""
        if isinstance(x, Term):
            return x
        if isinstance(x, int | float):
            return self._new("constant", value=np.array(x, self.dtype))
        return self._new("size", value=x).cast(self.dtype)

    def full(self, number: float, shape: Shape) -> Term:
        return self.like(number).expand(shape)

    def positions(self, axis: int, shape: Shape) -> Term:
        """The index along `axis` of each element of a tensor of that shape."""
        return self._new("iota", size=shape[axis]).spread([axis], shape)

    # Arithmetic

    def apply(self, fn: str, *others: Term | Size | float) -> Term:
        return self.op("map", *map(self.like, others), fn=fn)

    def where(self, then: Term | float, otherwise: Term | float) -> Term:
        """This is the condition. One of the two must be a term."""
        typed = next(x for x in (then, otherwise) if isinstance(x, Term))
        return self.apply("where", typed.like(then), typed.like(otherwise))

    def cast(self, dtype: DType) -> Term:
        return self if dtype == self.dtype else self.op("cast", dtype=dtype)

    def sum(self, axes: Sequence[int]) -> Term:
        return self.op("reduce", fn="sum", axes=tuple(axes)) if axes else self

    def contract(
        self, own: Sequence[int], other: Term, its: Sequence[int], kept: Sequence[int]
    ) -> Term:
        """As `np.einsum`, with a label for each axis of the two operands and of the result."""
        summed = [label for label in own if label not in kept]
        new = {label: n for n, label in enumerate([*summed, *kept], -len(summed))}
        left, right = (tuple(new[label] for label in labels) for labels in (own, its))
        return self.op("contract", other, left=left, right=right)

    def equals(self, other: Term | float) -> Term:
        return self.apply("equal", other)

    def __neg__(self) -> Term:
        return self.apply("negative")

    def __add__(self, other: Term | Size | float) -> Term:
        return self.apply("add", other)

    def __sub__(self, other: Term | float) -> Term:
        return self.apply("subtract", other)

    def __rsub__(self, other: float) -> Term:
        return self.like(other) - self

    def __mul__(self, other: Term | Size | float) -> Term:
        return self.apply("multiply", other)

    def __truediv__(self, other: Term | float) -> Term:
        return self.apply("divide", other)

    def __lt__(self, other: Term | float) -> Term:
        return self.apply("less", other)

    def __gt__(self, other: Term | float) -> Term:
        return self.like(other) < self

    def __ge__(self, other: Term | float) -> Term:
        return self.like(other).apply("less_equal", self)

    def __and__(self, other: Term) -> Term:
        return self.apply("bitwise_and", other)

    def __or__(self, other: Term) -> Term:
        return self.apply("bitwise_or", other)

    # Views

    def expand(self, shape: Shape) -> Term:
        """This also renames sizes that are equal."""
        return self if shape == self.shape else self.op("expand", shape=shape)

    def reshape(self, shape: Shape) -> Term:
        return self if shape == self.shape else self.op("reshape", shape=shape)

    def permute(self, axes: Sequence[int]) -> Term:
        return self if [*axes] == sorted(axes) else self.op("permute", axes=tuple(axes))

    def spread(self, axes: Sequence[int], shape: Shape) -> Term:
        """Broadcast to `shape`, in which its own axes are `axes`."""
        sizes = dict(zip(axes, self.shape, strict=True))
        kept = self.reshape(tuple(sizes.get(n, 1) for n in range(len(shape)))) if axes else self
        return kept.expand(shape)

    def slice(self, axis: int, part: Span) -> Term:
        is_whole = part.covers(self.shape[axis])
        return self if is_whole else self.op("slice", axis=axis, **part._asdict())

    def part(self, spans: Sequence[Span]) -> Term:
        """A slice of every axis."""
        result = self
        for axis, each in enumerate(spans):
            result = result.slice(axis, each)
        return result

    def item(self, axis: int, position: Size) -> Term:
        rest = (*self.shape[:axis], *self.shape[axis + 1 :])
        return self.slice(axis, span(position, 1, 1)).reshape(rest)

    def flip(self, axis: int) -> Term:
        return self.slice(axis, span(self.shape[axis] - 1, -1, self.shape[axis]))

    def on_last(self, axes: Sequence[int], function: Callable[[Term], Term]) -> Term:
        """`function` of it with `axes` moved last, and with those of the result moved back."""
        order = [*(n for n in range(self.rank) if n not in axes), *axes]
        return function(self.permute(order)).permute(shapes.inverse(order))

    def scan(self, axis: int, step: Callable[[Term, Size], tuple[Term, Term]]) -> Term:
        """`carry, y = step(carry, position)` along `axis`, from zeros. Gives the stacked `y`."""
        count, rest = self.shape[axis], (*self.shape[:axis], *self.shape[axis + 1 :])
        builder, first = self.builder, self.full(0, rest).value
        counter = loop_counter(builder.new_name("step"), count)
        with builder.region([first.type]) as body:
            body.results = tuple(x.value for x in step(Term(builder, *body.arguments), counter))
        loop = {"body": body, "count": count, "counter": counter, "axes": (axis,)}
        return Term(builder, builder.create("for", first, **loop)[1])


class Scattered(NamedTuple):
    """Values for the places that a gather with these indices would read."""

    values: Term
    indices: Sequence[Term]
    axis: int


#: One of the terms of a cotangent. The last two are zero but for some elements, and are added in
#: place, so that a loop which reads one element at a time costs no more than that in reverse.
Share: TypeAlias = Term | Patch | Scattered
