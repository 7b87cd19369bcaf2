"""Allocates each buffer just before its first use, and releases a temporary after its last."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import replace

from .nodes import Buffer
from .plan import Allocate, Plan, Release, Step


def allocate_buffers(plan: Plan) -> Plan:
    steps = list(_with_memory(plan.steps, ()))
    allocated = {step.buffer for step in steps if isinstance(step, Allocate)}
    unwritten = [x for x in plan.results if x.kind == "result" and x not in allocated]
    return replace(plan, steps=[*steps, *map(Allocate, unwritten)])


def _with_memory(steps: list[Step], outer: Collection[Buffer]) -> Iterator[Step]:
    """The `outer` buffers are live throughout."""
    touched = [list(dict.fromkeys(x.memory for x in step.buffers())) for step in steps]
    last = {buffer: n for n, buffers in enumerate(touched) for buffer in buffers}
    allocated = set(outer)
    for n, (step, buffers) in enumerate(zip(steps, touched, strict=True)):
        ours = [x for x in buffers if x.kind in ("result", "temporary") and x not in outer]
        yield from (Allocate(x) for x in ours if x not in allocated)
        allocated.update(ours)
        yield _with_inner_memory(step, buffers)
        yield from (Release(x) for x in ours if x.kind == "temporary" and last[x] == n)


def _with_inner_memory(step: Step, live: list[Buffer]) -> Step:
    return step.with_blocks(lambda block: list(_with_memory(block, {*live})))
