"""Collapses nested independent loops into one grid, whose points are the threads' steps."""

from __future__ import annotations

from typing import NamedTuple

from ....ir.expr import LoopCounter, Size, bounds
from ....ir.sizes import floordiv, maximum, minimum
from ...kernel_ir.plan import (
    Allocate,
    Check,
    Independent,
    Launch,
    Let,
    Read,
    Release,
    Repeat,
    Step,
)
from .effects import written
from .extents import Extents

#: No loop gets as far, so the count of a grid's steps can saturate here and never wrap.
_MOST_STEPS = 1 << 62


class Grid(NamedTuple):
    """The loops that threads share, the outermost first. With none, there is one thread."""

    loops: tuple[Repeat, ...] = ()

    @staticmethod
    def of(nest: Step, extents: Extents) -> Grid:
        loops: list[Repeat] = []
        loop: Step | None = nest
        while isinstance(loop, Repeat) and isinstance(loop.order, Independent):
            if any(map(extents.varies, loop.span)):
                break
            loops.append(loop)
            loop = _inner_loop(loop)
        return Grid(tuple(loops))

    @property
    def counters(self) -> list[LoopCounter]:
        return [x.control for x in self.loops if isinstance(x.control, LoopCounter)]

    @property
    def shape(self) -> list[Size]:
        """An inner loop with no steps keeps one point, as the checks before it must still run."""
        return [maximum(trip_count(x), min(depth, 1)) for depth, x in enumerate(self.loops)]

    @property
    def steps(self) -> Size:
        steps, *inner = self.shape or [1]
        for size in inner:
            if bounds(steps * size)[1] > _MOST_STEPS:
                steps = minimum(steps, maximum(floordiv(_MOST_STEPS, size), 1))
            steps *= size
        return steps


def trip_count(loop: Repeat) -> Size:
    start, stop = loop.span
    return stop - start


def _inner_loop(loop: Repeat) -> Repeat | None:
    """The loop that its body ends with, if all that loop's steps can repeat what comes before."""
    steps = [x for x in loop.body if not isinstance(x, Allocate | Release)]
    if not steps or not isinstance(inner := steps.pop(), Repeat):
        return None
    own = {x.buffer for x in loop.body if isinstance(x, Allocate)}
    changed = written([inner])

    def is_repeatable(step: Step) -> bool:
        return (
            isinstance(step, Check | Let | Read | Launch)
            and all(x.buffer in own and not x.buffer.shape for x in step.writes())
            and changed.isdisjoint(x.memory for x in step.buffers())
        )

    return inner if all(map(is_repeatable, steps)) else None
