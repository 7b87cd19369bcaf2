"""Reverses branches and counted loops.

A region is swept in a draft, which reads the region's own values. The op then yields the cheapest
of those as further results, and the draft is copied into a new region, with all that it recomputes.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeAlias

from .. import dtypes
from ..builder import Builder
from ..copying import Copier
from ..dataflow import Name, dependents, gives, slice_for, uses
from ..definition import Trait
from ..dtypes import I64
from ..expr import Size, Symbol, loop_counter, symbol, symbols_of
from ..graph import Operation, Region, Value
from ..ops import OPS
from ..patches import Patch
from ..shapes import slice as sliced_shape
from ..sizes import le, maximum, stride_of, substitute
from ..slices import Span, span
from ..terms import Term
from ..types import TensorType
from .cotangents import Cotangents
from .keeping import bytes_of, typical, values_to_keep

Sweep: TypeAlias = Callable[[Cotangents, Sequence[Operation]], None]


def no_gradient(op: Operation, what: str) -> TypeError:
    name, at = op.attributes.get("fn", op.name), f" at {op.location}" if op.location else ""
    return TypeError(f"cannot differentiate `{name}`{at}: there is no gradient for {what}")


class _Draft:
    """The reverse of one region of `op`."""

    def __init__(self, outer: Cotangents, op: Operation, region: Region) -> None:
        self.op, self.region, self.builder = op, region, outer.builder.draft()
        self.cotangents = Cotangents(self.builder, outer.active)
        #: The region's operations, as far as the reverse can repeat them.
        self._forward = list(region.operations)

    @cached_property
    def _own(self) -> set[Name]:
        """Once the sweep is over, as that gives inner ops more results."""
        return {*self.region.arguments, *(x for op in self.region.operations for x in gives(op))}

    def is_fixed(self, *sizes: Size) -> bool:
        """Whether they mean the same outside the region."""
        return symbols_of(*sizes).isdisjoint({*self._own, self.op.symbol})

    def kept(self, wanted: Sequence[Value], runs: int) -> list[Value]:
        """The values of the region that must outlive it, for the draft to give those `wanted`."""

        def price(x: Value) -> int | None:
            if x not in self._own:
                return bytes_of(x)
            shape = x.type.shape
            can_leave = self.is_fixed(*shape) and all(le(0, size) == 1 for size in shape)
            return 2 * runs * bytes_of(x) if can_leave and not x.type.is_unsized else None

        reverse = slice_for(self.builder.operations, wanted)
        made = {x for op in reverse for x in gives(op)}
        used = [*wanted, *(x for op in reverse for x in uses(op, Trait.EFFECT))]
        used = [x for x in used if x not in made]
        for forward in [*map(self._without_items, self._forward)], self._forward:
            if (kept := values_to_keep(forward, used, price, {*forward})) is not None:
                self._forward = forward
                return [x for x in kept if x in self._own]
        raise no_gradient(self.op, "a read of symbolic size from a list that it resizes")

    def _without_items(self, op: Operation) -> Operation:
        """A list cannot be kept, but its length can. The reverse reads that for a `measure`."""
        if op.name != "measure":
            return op
        length = Operation(OPS["size"], (), {"value": op.symbol}, op.location).give(
            [TensorType(I64)]
        )
        self.region.operations.append(length)
        self._own.add(length.result)
        return Operation(OPS["read"], length.results, {"symbol": op.symbol}, op.location)

    def replay(self, copier: Copier, wanted: Sequence[Value]) -> tuple[Value, ...]:
        """`copier` has been given what is kept."""
        operations = [*self._forward, *self.builder.operations]
        copier.copy(slice_for(operations, wanted, {*copier.new}))
        copier.builder.locate = lambda: self.op.location
        return tuple(copier[x] for x in wanted)


def _copier(builder: Builder) -> Copier:
    """The forward pass has made the checks."""
    return Copier(builder, skipped=Trait.EFFECT | Trait.INSPECTS_ARGUMENT)


def _add_result(op: Operation, type: TensorType) -> Value:
    op.results += (Value(type._replace(scalar=False), op),)
    return op.results[-1]


# Branches


def reverse_branch(cotangents: Cotangents, op: Operation, sweep: Sweep) -> None:
    """Each side adds to the cotangents of the captured values, which are its results."""
    builder, regions = cotangents.builder, {}
    seeds = {n: cotangents.take(x) for n, x in enumerate(op.results) if x in cotangents.shares}
    captured = [x for x in dict.fromkeys(op.inputs()) if x in cotangents.active]
    earlier = {x: cotangents.take(x) for x in captured if x in cotangents.shares}
    for key, region in op.regions.items():
        draft = _Draft(cotangents, op, region)
        for x, total in [*earlier.items(), *((region.results[n], y) for n, y in seeds.items())]:
            draft.cotangents.add(x, total)
        sweep(draft.cotangents, region.operations)
        wanted, copier = [draft.cotangents.take(x).value for x in captured], _copier(builder)
        copier.new |= {x: _yielded(builder, op, region, x) for x in draft.kept(wanted, 1)}
        with builder.region(()) as regions[key]:
            regions[key].results = draft.replay(copier, wanted)
    for x, result in zip(captured, builder.create("if", *op.operands, **regions), strict=True):
        cotangents.add(x, Term(builder, result))


def _yielded(builder: Builder, op: Operation, region: Region, x: Value) -> Value:
    """`x` as a result of the branch. The other side gives zeros."""
    if x in region.results:
        return op.results[region.results.index(x)]
    for side in op.regions.values():
        draft = builder.draft()
        draft.locate = lambda: op.location
        side.results += (x if side is region else Term.zeros(draft, *x.type[:2]).value,)
        side.operations += draft.operations
    return _add_result(op, x.type)


# Loops


class _State(NamedTuple):
    """A cotangent that the reverse loop carries, and that ends as a share of `target`."""

    target: Value
    first: Value
    #: In the draft, before a step and after it.
    before: Value
    after: Value


class _Stack(NamedTuple):
    """A share of `target`, of which each step gives the next slice along `axis`."""

    target: Value
    piece: Value
    axis: int
    spans: tuple[Span, ...]


def reverse_loop(cotangents: Cotangents, op: Operation, sweep: Sweep) -> None:
    builder, count = cotangents.builder, op["count"]
    if le(count, 0) == 1:
        for x, last in zip(op.operands, op.results, strict=False):
            cotangents.add(x, cotangents.take(last))
        return
    draft = _Draft(cotangents, op, op["body"])
    states, stacks = _reverse_step(cotangents, draft, sweep)
    changing = [x for x in states if x.after is not x.before]
    wanted = [*(x.after for x in changing), *(x.piece for x in stacks)]
    history = {x: _stacked(op, x) for x in draft.kept(wanted, typical(count))}

    counter, copier = loop_counter(builder.new_name("step"), count), _copier(builder)
    copier.renamed[op["counter"]] = step = count - 1 - counter
    first = [_unsized(builder, x.target, x.first) for x in changing]
    with builder.region(x.type for x in first) as body:
        copier.new |= {x.before: x.first for x in states}
        for state, argument in zip(changing, body.arguments, strict=True):
            copier.new[state.before] = x = builder.measured(argument)
            if argument.type.is_unsized:
                copier.renamed |= dict.fromkeys(symbols_of(*state.before.type.shape), *x.type.shape)
        for x, (stack, axis) in history.items():
            copier.bind(x, Term(builder, stack).item(axis, step).value)
        given = draft.replay(copier, wanted)
        after = (_unsized(builder, x.target, y) for x, y in zip(changing, given, strict=False))
        body.results = (*after, *given[len(changing) :])
    loop = {"body": body, "count": count, "counter": counter, "axes": tuple(x.axis for x in stacks)}
    if "independent" in op.attributes:
        loop["independent"] = int(op["independent"] and not changing)
    results = iter(builder.create(op.name, *first, **{**op.attributes, **loop}))
    for state in states:
        last = state.first if state.after is state.before else builder.measured(next(results))
        cotangents.add(state.target, Term(builder, last))
    for each, result in zip(stacks, results, strict=True):
        cotangents.add(each.target, Patch(result, each.spans))


def _unsized(builder: Builder, x: Value, cotangent: Value) -> Value:
    """The cotangent of `x`, as a state."""
    return builder.value("unsize", cotangent) if x.type.is_unsized else cotangent


def _reverse_step(
    outer: Cotangents, draft: _Draft, sweep: Sweep
) -> tuple[list[_State], list[_Stack]]:
    op, body, inner = draft.op, draft.region, draft.cotangents

    def carried(x: Value) -> Value:
        shape = (symbol(draft.builder.new_name("length")),) if x.type.is_unsized else x.type.shape
        before = Value(TensorType(dtypes.working(x.type.dtype), shape))
        inner.add(x, Term(draft.builder, before))
        return before

    captured = {x: carried(x) for x in body.captures() if x in outer.active}
    rows = zip(op.operands, body.arguments, body.results, op.results, strict=False)
    own = [(x, y, carried(z), last) for x, y, z, last in rows if _any_active(outer, [y, last])]
    count = len(op.operands)
    for y, stack, axis in zip(body.results[count:], op.results[count:], op["axes"], strict=True):
        if stack in outer.shares:
            inner.add(y, Term(draft.builder, outer.take(stack).value).item(axis, op["counter"]))
    sweep(inner, body.operations)

    states = [
        _State(x, outer.take(last).value, before, inner.take(argument).value)
        for x, argument, before, last in own
    ]
    stacks = [stack for x in captured for stack in _take_stacks(draft, x)]
    for x, before in captured.items():
        if (after := inner.take(x).value) is not before:
            states.append(_State(x, outer.take(x).value, before, after))
    return states, stacks


def _any_active(cotangents: Cotangents, values: Iterable[Value]) -> bool:
    return any(x in cotangents.active for x in values)


def _take_stacks(draft: _Draft, x: Value) -> list[_Stack]:
    """The patches that move with the counter. They need no zeros, and no step waits for another."""
    pieces: dict[tuple[int, tuple[Span, ...]], Term] = {}
    shares, left = draft.cotangents.shares[x], []
    for share in shares:
        if isinstance(share, Patch) and (key := _swept(draft, x, share.spans)):
            piece = Term(draft.builder, share.piece).item(key[0], 0)
            piece = piece.expand(tuple(y.size for n, y in enumerate(key[1]) if n != key[0]))
            pieces[key] = pieces[key] + piece if key in pieces else piece
        else:
            left.append(share)
    shares[:] = left
    return [_Stack(x, piece.value, *key) for key, piece in pieces.items()]


def _swept(draft: _Draft, x: Value, spans: Sequence[Span]) -> tuple[int, tuple[Span, ...]] | None:
    """The one axis along which a slice of `x` moves, and what it covers from the last step back."""
    counter: Symbol = draft.op["counter"]
    moving = [n for n, each in enumerate(spans) if not draft.is_fixed(each.start, each.size)]
    if len(moving) != 1 or spans[axis := moving[0]].size != 1:
        return None
    start, count = spans[axis].start, draft.op["count"]
    stride, last = stride_of(start, counter), substitute(start, {counter: count - 1})
    if not isinstance(stride, int) or not stride or not draft.is_fixed(last):
        return None
    conditions: list[Size] = []  # The other slices need not fit if there are no steps.
    for n, each in enumerate(spans):
        if n != axis:
            sliced_shape(lambda fits, *_: conditions.append(fits), x.type.shape, n, *each)
    covered = (*spans[:axis], span(last, -stride, maximum(count, 0)), *spans[axis + 1 :])
    return (axis, covered) if all(fits == 1 for fits in conditions) else None


def _stacked(op: Operation, x: Value) -> tuple[Value, int]:
    """The values of `x` at all steps, as a result of the loop, and the axis of the steps."""
    body, states = op["body"], len(op.operands)
    if x in (ys := body.results[states:]):
        return op.results[states + ys.index(x)], op["axes"][ys.index(x)]
    body.results += (x,)
    op.attributes = {**op.attributes, "axes": (*op["axes"], 0)}
    if op.attributes.get("independent") and x in dependents(body.operations, body.arguments):
        op.attributes = {**op.attributes, "independent": 0}
    shape = (maximum(op["count"], 0), *x.type.shape)
    return _add_result(op, TensorType(x.type.dtype, shape)), 0
