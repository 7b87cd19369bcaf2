"""Where a traced tensor's elements would lie under NumPy, which decides if a reshape is a view.

The IR has no memory, so none of this shapes the compiled code.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, combinations, count, pairwise
from operator import mul
from typing import Any

from ...ir.errors import Location
from ...ir.expr import Size, Symbol, bounds
from ...ir.graph import Operation
from ...ir.shapes import Shape
from ...ir.sizes import all_of, any_of, eq, le, maximum, substitute
from ...ir.types import TensorType
from ..core.memory_order import Order, is_row_major, kept_order, order_of


@dataclass(eq=False, repr=False)
class Assumption:
    """Something about a call that is checked only if a write could show the difference."""

    #: Gives the condition. None if nothing that is known at run time would settle it.
    condition: Callable[[], Size] | None
    #: What must hold for the condition to mean anything.
    premises: frozenset[Assumption] = frozenset()
    at: Location | None = None
    #: Puts checks in an order that does not change from run to run.
    made: int = field(default_factory=count().__next__)

    def with_premises(self) -> list[Assumption]:
        found = [self]
        for assumption in found:
            found += assumption.premises.difference(found)
        return found


@dataclass(frozen=True, repr=False)
class Layout:
    type: TensorType
    order: Order
    #: In bytes. None for a tensor that is dense in `order`.
    view_strides: Shape | None = None
    premises: frozenset[Assumption] = frozenset()

    @cached_property
    def strides(self) -> Shape:
        if self.view_strides is not None:
            return self.view_strides
        strides: list[Size] = [0] * self.type.rank
        step: Size = self.type.dtype.itemsize
        for axis in reversed(self.order):
            strides[axis], step = step, step * self.type.shape[axis]
        return tuple(strides)


def dense(type: TensorType, premises: frozenset[Assumption] = frozenset()) -> Layout:
    return Layout(type, _non_unit_axes(type.shape), premises=premises)


def of_array(x: Any) -> Layout:
    """Of an ndarray or an eager tensor."""
    strides = getattr(x, "_storage", x).strides
    return Layout(TensorType(x.dtype, x.shape), order_of(x.shape, strides), strides)


def of_argument(type: TensorType, strides: Sequence[Symbol]) -> Layout:
    """Its strides are the caller's, and are assumed to descend from each axis to the next."""

    def descending() -> Size:
        sizes, steps = type.shape, [maximum(x, -x) for x in strides]
        pairs = combinations(range(type.rank), 2)
        in_order = (
            any_of(eq(sizes[i], 1), eq(sizes[j], 1), le(steps[j], steps[i])) for i, j in pairs
        )
        return any_of(_is_empty(sizes), all_of(*in_order))

    order = _non_unit_axes(type.shape)
    return Layout(
        type, order, tuple(strides), frozenset([Assumption(descending)] * (len(order) > 1))
    )


def of_result(type: TensorType, operands: Sequence[Layout | None], follows: bool) -> Layout | None:
    """Of a new tensor, or None if that is unknown. An elementwise one `follows` its operands."""
    if len(axes := _non_unit_axes(type.shape)) < 2:
        return dense(type)
    known = [x for x in operands if x]
    if len(known) < len(operands):
        return None
    premises = frozenset().union(*(x.premises for x in known if len(x.order) > 1))
    if all(is_row_major(x.order) for x in known):
        return dense(type, premises)
    orders = {(x.type.rank, x.order) for x in known if len(x.order) > 1}
    # Among three axes, a size that turns out to be 1 could settle a disagreement.
    if not follows or (len(orders) > 1 and len(axes) > 2):
        return None
    order = tuple(axis for axis in kept_order(type.rank, orders) if axis in axes)
    return Layout(type, order, premises=premises)


def of_copy(type: TensorType, source: Layout | None) -> Layout | None:
    """As `astype` and `zeros_like` give."""
    return of_result(type, [unless_broadcast(source)], follows=True)


def unless_broadcast(x: Layout | None) -> Layout | None:
    """Ufuncs pass over an axis that was broadcast, but other functions may put it innermost."""
    return x if x and len(x.order) == len(_non_unit_axes(x.type.shape)) else None


def of_view(source: Layout | None, op: Operation) -> Layout | None:
    """Of the result of any view but a reshape."""
    if source is None:
        return None
    type, strides = op.result.type, list(source.strides)
    #: The axis of the source that each one steps along.
    axes: list[int | None] = [*range(source.type.rank)]
    match op.name:
        case "slice":
            strides[op["axis"]] *= op["step"]
        case "permute":
            axes = list(op["axes"])
        case "expand":
            added, old = type.rank - source.type.rank, source.type.shape
            axes = [n if n in _non_unit_axes(old) else None for n in range(-added, len(old))]
        case "gather" if op.operands[1].type.rank:  # A diagonal or a run-time step.
            return None
        case "window":
            return None
        case "gather":
            del axes[op["axis"] : op["axis"] + len(op.operands) - 1]
    order = (axes.index(axis) for axis in source.order if axis in axes)
    return Layout(
        type,
        tuple(axis for axis in order if axis in _non_unit_axes(type.shape)),
        tuple(0 if axis is None else strides[axis] for axis in axes),
        source.premises,
    )


class Reshape:
    """Whether NumPy's reshape to `type` is a view, which it must be dense to be if `packed`.

    It is decided as if the arguments were C-contiguous, which `as_if` says in strides, and symbolic
    sizes above 1.
    """

    def __init__(
        self,
        shape: Shape,
        source: Layout | None,
        type: TensorType,
        packed: bool,
        as_if: Mapping[Symbol, Size],
    ) -> None:
        self._shape, self._source, self._type, self._packed = shape, source, type, packed
        self._axes = _non_unit_axes(shape)
        self._ends = list(accumulate(shape, mul))
        #: An axis that ends where one of the new shape does need not run on into the next.
        self._breaks = [] if packed else list(accumulate(type.shape, mul))
        pairs = pairwise([*self._axes, *[len(shape)] * packed])
        seams = [(i, j) for i, j in pairs if self._ends[i] not in self._breaks]
        #: Whether any layout would give a view.
        self.is_certain = 0 in shape or not seams
        self.is_view = self.is_certain or (
            source is not None and all(substitute(self._collapses(*x), as_if) == 1 for x in seams)
        )

    def assumption(self, at: Location | None) -> Assumption:
        def holds() -> Size:
            return any_of(_is_empty(self._shape), eq(self.condition(), int(self.is_view)))

        source = self._source
        return Assumption(holds, source.premises, at) if source else Assumption(None, at=at)

    def condition(self) -> Size:
        """For a view, whichever sizes turn out to be 1."""
        sizes, collapsible = self._shape, []
        for i, j in combinations([*self._axes, *[len(sizes)] * self._packed], 2):
            apart = [eq(size, 1) for size in (sizes[i], *sizes[j : j + 1])]
            apart += [1 - eq(size, 1) for size in sizes[i + 1 : j]]
            apart += [eq(self._ends[i], end) for end in self._breaks]
            collapsible.append(any_of(self._collapses(i, j), *apart))
        return all_of(*collapsible)

    def layout(self, assumed: frozenset[Assumption]) -> Layout | None:
        """Of the result."""
        source, shape = self._source, self._type.shape
        if self._packed or 0 in shape or (self.is_certain and not self._axes):
            return dense(self._type)
        if source is None:
            return None
        # Only a source that is not row-major could give a view that is not.
        premises = source.premises | (frozenset() if is_row_major(source.order) else assumed)
        if not self.is_view:
            return dense(self._type, premises)
        strides: list[Size] = [0] * len(shape)
        parents, axis, step = {}, self._axes[-1], source.strides[self._axes[-1]]
        ending = {self._ends[n]: n for n in self._axes}
        for n in reversed(_non_unit_axes(shape)):
            if self._breaks[n] in ending:
                axis = ending[self._breaks[n]]
                step = source.strides[axis]
            parents[n], strides[n], step = axis, step, step * shape[n]
        order = (n for axis in source.order for n in sorted(parents) if parents[n] == axis)
        return Layout(self._type, tuple(order), tuple(strides), premises)

    def _collapses(self, outer: int, inner: int) -> Size:
        """Whether one stride walks both axes. An `inner` past the last axis is one element."""
        assert self._source
        strides = self._source.strides
        if inner == len(strides):
            return eq(strides[outer], self._type.dtype.itemsize)
        return eq(strides[outer], strides[inner] * self._shape[inner])


def _non_unit_axes(shape: Shape) -> Order:
    return tuple(axis for axis, size in enumerate(shape) if bounds(size)[1] > 1)


def _is_empty(shape: Shape) -> Size:
    return any_of(*(eq(size, 0) for size in shape))
