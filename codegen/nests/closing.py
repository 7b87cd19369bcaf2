"""The effect of a whole loop, from that of one step.

A place that moves with the counter is written along a new axis. One that stays is a state of a
`Loop` node, or a reduction if the steps only accumulate it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.dtypes import BOOL
from ...ir.expr import Call, LoopCounter, Size, Symbol, index, symbols_of, total
from ...ir.facts import Facts, conjuncts, margin
from ...ir.sizes import lt, maximum, stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.accumulations import nested, reduced
from ..kernel_ir.kernel import Rewrite
from ..kernel_ir.nodes import Buffer, Indexed, Loop, Node, Reduce, State, limit
from ..kernel_ir.plan import Independent, Repeat, flattened, named_in
from .dependence import fields_apart, passes_by, private
from .effects import NEVER, OVERFLOWS, Effect, Obstacle, Place, Write, either, needed_by
from .execution import Execution
from .proving import at_both_ends, proved, within
from .speculation import guesses, wrapped

_CARRIES = "each step uses a value from the one before"


def effect_of(loop: Repeat, facts: Facts) -> Effect:
    """Raises `Obstacle`."""
    if loop.states:
        raise Obstacle("each step replaces a whole array")
    hoped = [*_unwrapped(loop), *(x.margin for x in guesses(loop, facts, borders=False))]
    body = proved(loop.body, within(loop, facts).given(*hoped)) if hoped else loop.body
    step = Execution(facts, lambda inner: effect_of(inner, facts)).run(body)
    if isinstance(counter := loop.control, Buffer):
        return _while(loop, counter, step)
    whole = _for(loop, counter, step)
    whole.assumptions += (at_both_ends(x, loop) for x in hoped)
    whole.assumptions += (x for y in step.assumptions for x in throughout(y, loop, facts))
    if 0 in whole.assumptions:
        raise Obstacle("an index in it leaves its array, wraps, or meets one that it writes")
    return whole


def _unwrapped(loop: Repeat) -> Iterator[Size]:
    """The indices that move evenly with its counter, which we assume not to be negative."""
    if not isinstance(counter := loop.control, LoopCounter):
        return
    steps = list(flattened(loop.body))
    inner = named_in(loop.body)
    counters = [x.control for x in steps if isinstance(x, Repeat)]
    for x in dict.fromkeys(x for step in steps for x in wrapped(step)):
        if stride_of(x, counter) not in (None, 0) and symbols_of(x).isdisjoint([*inner, *counters]):
            yield x


def throughout(condition: Size, loop: Repeat, facts: Facts) -> Iterator[Size]:
    """Conditions from before the loop, under which that holds at every step."""
    counter = loop.counter
    for part in conjuncts(condition):
        slack = margin(part)
        if counter not in symbols_of(part):
            yield part
        elif not isinstance(part, Call) or slack is None or stride_of(slack, counter) is None:
            raise Obstacle("a check in it cannot be made before the loop")
        elif all(map(facts.is_exact, part.arguments)):
            yield at_both_ends(slack, loop)
        else:
            raise Obstacle(OVERFLOWS)


def _while(loop: Repeat, control: Buffer, step: Effect) -> Effect:
    """A point stops at its first failure, which might otherwise keep it running for ever."""
    running = Place(control, 0)
    again = step.writes.get(running, Write((), running.content)).value
    if step.fails is not NEVER:
        again = k.apply("bitwise_and", again, k.apply("bitwise_invert", step.fails))
    depth = sum(isinstance(x, Repeat) for x in flattened(loop.body))
    carried = {running: Write((), again)} | {x: y for x, y in step.writes.items() if x != running}
    assumptions = [*step.assumptions, *_undisturbed(carried, step, loop)]
    axis = index(f"while.{depth}", k.TYPICAL_STEPS)
    writes, fails = _recurrence(axis, carried, step.fails, stops=True)
    return Effect(writes | {running: Write((), NEVER)}, assumptions, fails, step.ops, step.bounded)


def _for(loop: Repeat, counter: LoopCounter, step: Effect) -> Effect:
    (start, stop), whole = loop.span, Effect(ops=step.ops, bounded=step.bounded)
    if counter in symbols_of(*map(limit, _variables(step))):
        raise Obstacle("the length of an inner loop or of a slice changes from step to step")
    moving = {x: write for x, write in step.writes.items() if counter in symbols_of(x.offset)}
    staying = {x: write for x, write in step.writes.items() if x not in moving}
    whole.assumptions += _private(moving, step, loop, counter)
    whole.assumptions += _undisturbed(staying, step, loop)
    if any(x.buffer.shape for x in staying):
        whole.assumptions.append(lt(start, stop))
    states = {x.content for x in staying}
    if not states.isdisjoint(k.walk([step.fails, *(x.value for x in moving.values())])):
        raise Obstacle(_CARRIES)

    axis = index(f"{counter}.raised", maximum(stop - start, 0))
    at_step, across = k.substitution({counter: start + axis}), k.rewriting(_tagging(axis))
    for place, (axes, value, is_speculative) in moving.items():
        offset = k.substituted_index(place.offset, {counter: start + axis})
        write = Write((axis, *axes), across(at_step(value)), is_speculative)
        whole.writes[place._replace(offset=offset)] = write
    staying = {place: x._replace(value=at_step(x.value)) for place, x in staying.items()}
    whole.writes |= _recurrence(axis, staying, NEVER, reorders=loop.reorders)[0]
    if step.fails is not NEVER:
        whole.fails = nested("max", axis, across(at_step(step.fails)))
    return whole


def _recurrence(
    axis: Symbol,
    carried: dict[Place, Write],
    fails: Node,
    stops: bool = False,
    reorders: bool = False,
) -> tuple[dict[Place, Write], Node]:
    """The last value of each place, and whether any step fails."""
    if not carried:
        return {}, fails
    axes, *others = {x.axes for x in carried.values()}
    if others:
        raise Obstacle(_CARRIES)
    states = {
        x.content: k.state(x.buffer.dtype, axis, n, total(axes)) for n, x in enumerate(carried)
    }
    current = k.rewriting(lambda node: states.get(node, node))
    rows = [(states[x.content], x.content, current(new.value)) for x, new in carried.items()]
    if axes and any(
        isinstance(x, Reduce | Loop) and axes[-1] not in x.variables
        for x in k.walk(new for _, _, new in rows)
    ):
        raise Obstacle("each element would repeat a reduction")
    if fails is not NEVER:
        failed = k.state(BOOL, axis, len(rows), 0)
        rows.append((failed, NEVER, either(failed, current(fails))))
    node = k.loop(axis, stops, rows)
    finals: list[Node] = [k.final(node, n) for n in range(len(rows))]
    if reorders and (totals := reduced(node)):
        finals = list(map(k.rewriting(_tagging(axis)), totals))
    writes = {
        place: Write(axes, final, write.is_speculative or stops)
        for (place, write), final in zip(carried.items(), finals, strict=False)
    }
    return writes, fails if fails is NEVER else finals[-1]


def _tagging(axis: Symbol) -> Rewrite:
    """An inner loop has states of its own at each point of a new axis."""
    return lambda x: k.rebuilt(x, (), x.index + axis) if isinstance(x, State) else x


def _private(
    moving: dict[Place, Write], step: Effect, loop: Repeat, counter: LoopCounter
) -> Iterator[Size]:
    """That no step touches what another writes. A promise says nothing of speculative writes."""
    for place, (axes, _, is_speculative) in moving.items():
        is_promised = isinstance(loop.order, Independent) and not is_speculative
        yield private(place, axes, counter, is_promised)
        yield from fields_apart(_offsets(place.buffer, step), [counter, *axes])


def _undisturbed(staying: dict[Place, Write], step: Effect, loop: Repeat) -> Iterator[Size]:
    """That every access is to one of these places, or passes them all by."""
    for place, write in staying.items():
        offsets = _offsets(place.buffer, step)
        near = [x for x in offsets if isinstance(x - place.offset, int)]
        yield from fields_apart(near, write.axes)
        yield from (passes_by(x, place.offset, loop) for x in offsets if x not in near)


def _offsets(buffer: Buffer, step: Effect) -> list[Size]:
    """Those of all its accesses, which each point must make for itself."""
    loads = [x for x in step.loads() if x.buffer.memory is buffer.memory]
    reductions = k.reductions(step.nodes())
    swept = {x for r in reductions for x in needed_by([r.body]) if x.variables & {*r.axes}}
    if any(x.lookups or x in swept or x.buffer is not buffer for x in loads):
        raise Obstacle("one step may touch an element that another writes")
    return [*(x.offset for x in step.writes if x.buffer is buffer), *(x.index for x in loads)]


def _variables(step: Effect) -> Iterator[Symbol]:
    yield from (axis for x in step.writes.values() for axis in x.axes)
    for node in step.nodes():
        if isinstance(node, Reduce | Loop | Indexed):
            yield from node.lookups if isinstance(node, Indexed) else node.axes
