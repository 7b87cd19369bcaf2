"""Makes a widened body into steps of a plan again."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import (
    Allocate,
    Branch,
    Check,
    Conditional,
    InOrder,
    Launch,
    Read,
    Repeat,
    Step,
    flattened,
    with_scratch,
)


def without_dead_stores(steps: list[Step], local: set[Buffer]) -> list[Step]:
    """Nothing after the steps reads the `local` buffers."""
    while (fewer := _without(steps, local.difference(_read(steps)))) != steps:
        steps = fewer
    return steps


def with_memory(steps: list[Step], outer: tuple[Buffer, ...], mark: Step | None) -> list[Step]:
    """A check that fails runs `mark`, if there is one, and skips the rest of its block."""
    scalars = [x for x in _free(steps) if x.kind == "temporary" and x not in outer]
    return with_scratch(scalars, _scoped(steps, mark))


def _read(steps: list[Step]) -> Iterator[Buffer]:
    for step in flattened(steps):
        match step:
            case Conditional(Buffer() as flag) | Repeat(_, Buffer() as flag):
                yield flag
            case Launch() | Read():
                yield from (x.buffer for x in step.reads())


def _free(steps: list[Step]) -> tuple[Buffer, ...]:
    """The buffers that they use, and do not allocate."""
    inner = list(flattened(steps))
    own = {x.buffer for x in inner if isinstance(x, Allocate)}
    used = [*_read(steps), *(y for x in inner if isinstance(x, Launch) for y in x.buffers())]
    return tuple(x for x in dict.fromkeys(used) if x not in own)


def _without(steps: list[Step], dead: set[Buffer]) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        if not isinstance(step, Launch):
            new.append(step.with_blocks(lambda block: _without(block, dead)))
        elif stores := tuple(x for x in step.kernel.stores if x.buffer not in dead):
            new.append(Launch(replace(step.kernel, stores=stores)))
    return new


def _scoped(steps: list[Step], mark: Step | None) -> list[Step]:
    """An allocation or a check holds to the end of its block. A sure branch is just a block."""
    rest: list[Step] = []
    for step in reversed(steps):
        match step := step.with_blocks(lambda block: _scoped(block, mark)):
            case Allocate(buffer):
                rest = with_scratch([buffer], rest)
            case Check(condition) if mark:
                rest = [Branch(condition, rest, [mark], may_overflow=True)]
            case Branch(1, then):
                rest[:0] = then
            case Repeat():
                order = InOrder("it is within a band") if step.is_threaded else step.order
                rest.insert(0, replace(step, shared=_free([step]), order=order))
            case Conditional():
                rest.insert(0, replace(step, shared=_free([step])))
            case _:
                rest.insert(0, step)
    return rest
