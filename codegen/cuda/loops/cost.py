"""Weighs a thread that goes through a statement alone against a launch that shares it out."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ....ir.expr import LoopCounter, Size, total
from ....ir.shapes import Shape
from ....ir.sizes import floordiv, le, maximum
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Loop, Reduce, limit
from ...kernel_ir.plan import (
    Conditional,
    Independent,
    Launch,
    Read,
    Repeat,
    Step,
    Total,
    Work,
    flattened,
)
from .extents import Extents
from .grid import Grid, trip_count

#: The elements that one thread is taken to go through in the time of a launch. It is an estimate.
_LAUNCH = 256
#: The host's wait for a value, in launches.
_WAIT = 2
#: What we take a while loop's count to be, where the steps around it could run in parallel.
_WHILE_STEPS = _LAUNCH


def parallel_work(steps: Iterable[Step]) -> Iterator[Shape]:
    """The iteration spaces that launches would share among threads."""
    for step in steps:
        match step:
            case Launch(kernel):
                yield from _spaces(kernel)
            case Repeat(order=Independent()):
                yield from _all_work([step])
            case Work():
                yield step.reads()[-1].buffer.shape
            case _:
                yield from parallel_work(x for block in step.blocks() for x in block)


def is_cheaper_alone(steps: list[Step], extents: Extents, grid: Grid, threads: Size) -> Size:
    """Whether so many threads, each running `steps` alone, beat the host."""
    work = total(_typical(space, extents, grid) for space in parallel_work(steps))
    return le(work, _LAUNCH * _launches(steps) * threads)


def _typical(space: Shape, extents: Extents, grid: Grid) -> Size:
    """Unknown work is none. Steps are taken to divide what data bounds, as sparse rows do."""
    if (most := extents.elements(space)) is None:
        return 0
    return floordiv(most, maximum(grid.steps, 1)) if extents.depends_on_data(*space) else most


def _spaces(kernel: Kernel) -> Iterator[Shape]:
    """A recurrence of one point is as serial in a launch of its own."""
    nests = [frozenset(kernel.axes)]
    for node in k.walk(kernel.roots):
        if isinstance(node, Reduce) or (isinstance(node, Loop) and kernel.axes):
            nests.append(node.variables | {*node.axes})
    for axes in dict.fromkeys(nests):
        if not any(axes < other for other in nests):
            yield tuple(map(limit, sorted(axes, key=str)))


def _all_work(steps: Iterable[Step]) -> Iterator[Shape]:
    for step in steps:
        if isinstance(step, Repeat):
            count = trip_count(step) if isinstance(step.control, LoopCounter) else _WHILE_STEPS
            yield from ((count, *space) for space in _all_work(step.body))
        elif isinstance(step, Work):
            yield from parallel_work([step])
        else:
            yield from _all_work(x for block in step.blocks() for x in block)


def _launches(steps: list[Step]) -> int:
    """What the host would spend on a step of each loop."""
    return sum(
        1 if isinstance(step, Work) else _WAIT * isinstance(step, Read | Total | Conditional)
        for step in flattened(steps)
    )
