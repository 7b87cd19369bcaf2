"""Turns a `while` into a counted loop, which can keep a value for each step."""

from __future__ import annotations

from collections.abc import Container, Sequence

from ..builder import Builder
from ..copying import Copier
from ..definition import Trait
from ..dtypes import I64
from ..expr import Size, loop_counter
from ..graph import Operation, Value
from ..terms import Term
from .activity import active_values
from .cotangents import Cotangents
from .regions import no_gradient


def as_counted(cotangents: Cotangents, op: Operation) -> list[Operation]:
    """Appends ops that give the same results, and hands the cotangents over to those ops."""
    builder, active, count = cotangents.builder, cotangents.active, _count(cotangents.builder, op)
    start, counter = len(builder.operations), loop_counter(builder.new_name("step"), count)
    first = _first_states(builder, op)
    with builder.region(x.type for x in first) as body:
        body.results = _step(builder, op, body.arguments, active)
    loop = {"body": body, "count": count, "counter": counter, "axes": ()}
    results, made = builder.create("for", *first, **loop)[1:], builder.operations[start:]
    pairs = [(x, y) for x, y in zip(op.results, results, strict=True) if x in cotangents.shares]
    inputs = [x for each in made for x in each.inputs() if x in active]
    active |= active_values(made, inputs, (y for _, y in pairs))
    for x, y in pairs:
        cotangents.add(y, cotangents.take(x))
    return made


def _count(builder: Builder, op: Operation) -> Size:
    """The steps that its slowest element takes."""
    first, steps = _first_states(builder, op), Term.zeros(builder, I64, op.operands[0].type.shape)
    with builder.region(x.type for x in (*first, steps.value)) as body:
        *states, before = body.arguments
        body.results = (*_step(builder, op, states, ()), (Term(builder, before) + 1).value)
    steps = Term(builder, builder.create("while", *first, steps.value, body=body)[-1])
    most = steps.op("reduce", fn="max", axes=tuple(range(steps.rank))).value
    builder.create("read", most, symbol=(count := builder.new_symbol("read", most.type)))
    return count


def _first_states(builder: Builder, op: Operation) -> list[Value]:
    """A vector of size ? can be used only once, so it is made again."""
    states = list(op.operands)
    for n, x in enumerate(states):
        if x.type.is_unsized:
            if not x.producer or x.producer.name != "unsize":
                raise no_gradient(op, "a list that is not measured before the loop")
            states[n] = builder.value("unsize", *x.producer.operands)
    return states


def _step(
    builder: Builder, op: Operation, states: Sequence[Value], active: Container[Value]
) -> tuple[Value, ...]:
    """An element that has finished keeps its states, and no NaN of its step reaches a gradient."""
    body, running = op["body"], Term(builder, states[0])
    copier = Copier(builder, skipped=Trait.EFFECT | Trait.INSPECTS_ARGUMENT)
    copier.new.update(zip(body.arguments, states, strict=True))

    def blend(x: Value, otherwise: Value) -> Value:
        mask = running.spread(range(running.rank), x.type.shape)
        return mask.where(Term(builder, x), Term(builder, otherwise)).value

    for x in (*body.arguments, *body.captures()) if running.rank else ():
        if x in active and x.type.shape[: running.rank] == running.shape:
            copier.new[x] = blend(copier[x], builder.value("detach", copier[x]))
    copier.copy(body.operations)
    builder.locate = lambda: op.location
    results = [copier[x] for x in body.results]
    return tuple(map(blend, results, states) if running.rank else results)
