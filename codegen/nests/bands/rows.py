"""Bands of rows. Their lanes are far apart, so they pay only as `Recurrence` kernels.

Those transpose strips of steps, and keep the states in registers.
"""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import LoopCounter, Size, index, symbols_of
from ....ir.sizes import all_of, le, lt, maximum, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Recurrence
from ...kernel_ir.nodes import Apply, Buffer, Node
from ...kernel_ir.plan import (
    Allocate,
    Definition,
    Launch,
    Repeat,
    Step,
    branch,
    flattened,
)
from ..effects import Obstacle, Place

#: Shorter rows would spend too long outside whole strips.
_SHORTEST = 64


def inner_loops(steps: list[Step]) -> list[Repeat]:
    return [x for x in flattened(steps) if isinstance(x, Repeat) and not x.is_fallback]


def goes_along_rows(loop: Repeat) -> bool:
    """Whether each step runs scalar loops along dense rows, and makes no array."""
    steps, loops = list(flattened(loop.body)), inner_loops(loop.body)
    named = {loop.counter, *(x.symbol for x in steps if isinstance(x, Definition))}
    return (
        bool(loops)
        and not any(isinstance(x, Allocate) and x.buffer.shape for x in steps)
        and all(_is_along_row(x) and named.isdisjoint(symbols_of(x.counter.count)) for x in loops)
    )


def _is_along_row(loop: Repeat) -> bool:
    if not isinstance(loop.control, LoopCounter) or not loop.is_innermost:
        return False
    kernels = [x.kernel for x in flattened(loop.body) if isinstance(x, Launch)]
    strides = {stride_of(offset, loop.counter) for x in kernels for _, offset in x.places()}
    return strides - {0} == {1} and not any(any(x.variables()) for x in kernels)


def are_long(loop: Repeat) -> Size:
    return all_of(*(le(_SHORTEST, x.counter.count) for x in inner_loops(loop.body)))


def scalars_of(loop: Repeat) -> set[Buffer]:
    """Those that its inner loops compute with. If all have lanes, a step is just one kernel."""
    steps = (x for inner in inner_loops(loop.body) for x in flattened(inner.body))
    kernels = [x.kernel for x in steps if isinstance(x, Launch)]
    stored = {x.buffer for kernel in kernels for x in kernel.stores if not x.buffer.shape}
    return stored.intersection(x.buffer for kernel in kernels for x in kernel.loads())


def with_recurrences(steps: list[Step]) -> list[Step]:
    """A kernel for each loop of a widened body, but for its fallbacks. Raises `Obstacle`."""
    new: list[Step] = []
    for step in steps:
        match step:
            case Repeat(is_fallback=True):
                new.append(step)
            case Repeat([Launch(kernel)]):
                new += branch(lt(*step.span), [Launch(_recurrence(step, kernel))], [])
            case Repeat():
                raise Obstacle("an inner loop has a check or a branch")
            case _:
                new.append(step.with_blocks(with_recurrences))
    return new


def _recurrence(loop: Repeat, step: Kernel) -> Kernel:
    counter, (start, stop) = loop.counter, loop.span
    places, written = {*step.places()}, {x.buffer for x in step.stores}
    if sum(buffer in written for buffer, _ in places) > len(written):
        raise Obstacle("one step may touch an element that another writes")
    axis = index(f"{counter}.raised", maximum(stop - start, 0))
    step = step.substituted({counter: start + axis})
    carried = [x for x in step.stores if axis not in symbols_of(x.offset)]
    if not any(_is_arithmetic(x) for x in k.walk(x.value for x in carried)):
        raise Obstacle("an inner loop has no latency to hide, so it is as fast one row at a time")
    (lane,), first = step.axes, [Place(x.buffer, x.offset).content for x in carried]
    states = {x: k.state(x.dtype, axis, n, lane) for n, x in enumerate(first)}
    current = k.rewriting(lambda x: states.get(x, x))
    node = k.loop(
        axis, False, zip(states.values(), first, (current(x.value) for x in carried), strict=True)
    )
    stores = [x._replace(value=current(x.value)) for x in step.stores if x not in carried]
    stores += (x._replace(value=k.final(node, n)) for n, x in enumerate(carried))
    return replace(step, stores=(*stores,), kind=Recurrence(node))


def _is_arithmetic(x: Node) -> bool:
    return isinstance(x, Apply) and x.dtype.kind == "f" and x.fn not in ("where", "cast")
