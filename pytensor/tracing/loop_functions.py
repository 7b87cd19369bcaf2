"""Records `pt.scan`, `pt.fori_loop` and `pt.while_loop`, whose bodies are functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ...ir.expr import Size, loop_counter
from ...ir.graph import Region
from ...ir.sizes import le
from ..core import operands
from ..core.backend import ForBody, WhileBody
from ..methods import Array
from . import locations
from .aliases import Alias

if TYPE_CHECKING:
    from .tracer import Trace


def for_loop(
    trace: Trace, count: Size, body: ForBody, states: list[Array], axis: int | None
) -> tuple[list[Array], list[Array]]:
    counter, stacked = loop_counter(trace.builder.new_name("i"), count), list[Array]()

    def step(arguments: list[Array]) -> list[Array]:
        new, stacked[:] = body(counter, arguments)
        return new + stacked

    try:
        region, carried = loop_body(trace, states, step)
    except IndexError as error:
        if axis is not None:  # The shapes of the stacks are not known.
            raise
        _raise_if_run(trace, error, count)
        return [x.copy() for x in states], []
    axes = tuple(operands.as_axis(axis, y.ndim + 1) for y in stacked)
    loop = {"body": region, "count": count, "counter": counter, "axes": axes}
    results = _loop(trace, "for", states, carried, **loop)
    return results[: len(states)], results[len(states) :]


def while_loop(trace: Trace, active: Array, body: WhileBody, states: list[Array]) -> list[Array]:
    def step(arguments: list[Array]) -> list[Array]:
        again, new, _ = body(arguments[0], arguments[1:])
        if active.ndim and trace.aliases.scope.written:
            raise TypeError(
                "the body of a loop whose elements stop on their own cannot write to a tensor "
                "from outside it; make that part of the state"
            )
        return [again, *new]

    try:
        region, carried = loop_body(trace, [active, *states], step)
    except IndexError as error:
        _raise_if_run(trace, error, trace.read(active.any()))
        return states
    return _loop(trace, "while", [active, *states], carried, body=region)


def loop_body(
    trace: Trace, states: Sequence[Array], step: Callable[[list[Array]], Sequence[Array]]
) -> tuple[Region, list[Alias]]:
    """What `step` does with placeholders for `states`, as the body of a loop.

    Also gives the bases from outside that it writes, which are further states. A first pass
    finds those.
    """
    types, count = [trace.value(x).type for x in states], len(states)
    carried: list[Alias] = []
    while True:
        block = trace.block([*types, *(base.value.type for base in carried)], is_statement=False)
        body, start = block.region, block.scope.start
        spoiled = trace.aliases.doubts.spoiled_before(start)
        with trace.inside(block):
            for base, value in zip(carried, body.arguments[count:], strict=True):
                trace.aliases.carry(base, value)
            given = list(map(trace.value, step(list(map(trace._new, body.arguments[:count])))))
            body.results = (*given[:count], *(base.value for base in carried), *given[count:])
        found = [base for base in block.scope.written if base not in carried]
        if not found and len(trace.aliases.doubts.spoiled_before(start)) == len(spoiled):
            return body, carried
        carried += found


def _raise_if_run(trace: Trace, error: IndexError, steps: Size) -> None:
    """For a body with an index that is never in bounds. A loop of no `steps` is still right."""
    if le(steps, 0) == 0 or not locations.was_raised_by_us(error):
        raise error
    trace.require(le(steps, 0), IndexError, str(error))


def _loop(
    trace: Trace, name: str, states: Sequence[Array], carried: Sequence[Alias], /, **attributes: Any
) -> list[Array]:
    first = [*map(trace.value, states), *(base.value for base in carried)]
    results = list(trace.builder.create(name, *first, **attributes))
    place = len(states) - (name == "while")  # Its condition is no result.
    for base in carried:
        trace.aliases.replace(base, results.pop(place))
    return list(map(trace._new, results))
