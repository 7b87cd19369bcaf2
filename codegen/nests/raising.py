"""Replaces a nest of the host's loops with kernels, which get vectors and threads as any other.

The nest stays as a fallback. It runs if a guard finds an assumption false, and to raise the error
if a kernel finds that a check of the data has failed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...ir.counters import counter_margins
from ...ir.dtypes import BOOL
from ...ir.expr import LoopCounter, Size
from ...ir.facts import Facts
from ...ir.sizes import le
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import lane_stride
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Load, Loop, Reduce
from ..kernel_ir.plan import (
    Branch,
    Conditional,
    Independent,
    Launch,
    Plan,
    Read,
    Repeat,
    Step,
    flattened,
    with_scratch,
)
from .closing import effect_of
from .distribution import distributed
from .effects import NEVER, Effect, Obstacle, Place, Write, needed_by
from .proving import each_of

#: Within another loop, a reduction of fewer terms is faster one by one.
_FEW_TERMS = 12


def raise_loops(plan: Plan) -> Plan:
    if not any(isinstance(x, Repeat) for x in flattened(plan.steps)):
        return plan
    return replace(plan, steps=_block(plan.steps, Facts((*counter_margins(plan.func),)), ()))


def _block(steps: list[Step], facts: Facts, around: tuple[Repeat, ...]) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        inside = around
        if isinstance(step, Repeat) and step.shared:
            try:
                new += _raised(step, facts, around)
                continue
            except Obstacle as cause:
                step, inside = replace(step, obstacle=str(cause)), (*around, step)
        new.append(step.with_blocks(partial(_block, facts=facts, around=inside)))
    return new


def _raised(loop: Repeat, facts: Facts, around: tuple[Repeat, ...]) -> list[Step]:
    effect = effect_of(loop, facts)
    _check_safe(effect, around)
    failed = k.dense_buffer("failed", "temporary", BOOL, ())
    if can_fail := effect.fails is not NEVER:
        effect.writes[Place(failed, 0)] = Write((), effect.fails)
    scratch, kernels = distributed(effect)
    guard = each_of([*effect.assumptions, *_pays(loop, effect, kernels, bool(around))])
    fast, slow = with_scratch(scratch, map(Launch, kernels)), replace(loop, is_fallback=True)
    if not can_fail:
        return _guarded(guard, fast, slow)
    give_up = Launch(Kernel((), (Store(failed, 0, k.const(BOOL, True)),)))
    again = Conditional(failed, [slow], [], loop.shared)
    return with_scratch([failed], [*_guarded(guard, fast, give_up), again])


def _guarded(guard: Size, fast: list[Step], slow: Step) -> list[Step]:
    return fast if guard == 1 else [Branch(guard, fast, [slow], may_overflow=True)]


def _check_safe(effect: Effect, around: tuple[Repeat, ...]) -> None:
    if any(isinstance(x.order, Independent) for x in around) and _is_speculative(effect):
        raise Obstacle("it writes only some elements, and other threads may write the rest")
    written = {place.buffer for place in effect.writes}
    if any(isinstance(x, Load) and x.buffer in written for x in needed_by([effect.fails])):
        raise Obstacle("a check in it depends on what it writes")


def _pays(loop: Repeat, effect: Effect, kernels: list[Kernel], is_nested: bool) -> Iterator[Size]:
    """The conditions for that, if it ever does."""
    nodes = [x for kernel in kernels for x in k.walk(kernel.roots)]
    if _is_speculative(effect) and any(
        lane_stride(x, axis) is None
        for kernel in kernels
        for axis in kernel.axes[-1:]
        for x in kernel.loads()
    ):
        raise Obstacle("it has a branch, and the elements that it reads are not evenly spaced")
    if not is_nested or any(len(kernel.axes) > 1 for kernel in kernels):
        return
    is_plain = not any(isinstance(x, Reduce | Loop) for x in nodes)
    if is_plain and not any(isinstance(x, Conditional | Read) for x in loop.body):
        raise Obstacle("")
    if isinstance(loop.control, LoopCounter) and loop.is_innermost:
        start, stop = loop.span
        if (is_long := le(start + _FEW_TERMS, stop)) == 0:
            raise Obstacle("it is short")
        yield is_long


def _is_speculative(effect: Effect) -> bool:
    return any(place.buffer.shape and x.is_speculative for place, x in effect.writes.items())
