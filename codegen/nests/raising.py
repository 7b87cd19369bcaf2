"""Replaces a nest of the host's loops with kernels, which get vectors and threads as any other.

The nest stays as a fallback. It runs if a guard finds an assumption false, and to raise the error
if a kernel finds that a check of the data has failed.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.dtypes import BOOL
from ...ir.expr import LoopCounter, Size
from ...ir.facts import Facts
from ...ir.sizes import le
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import lane_stride
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Load, Loop, Reduce
from ..kernel_ir.plan import (
    Branch,
    Conditional,
    Launch,
    Plan,
    Read,
    Repeat,
    Step,
    with_scratch,
)
from .closing import effect_of
from .dependence import has_own_part
from .distribution import distributed
from .effects import NEVER, OVERFLOWS, Effect, Obstacle, Place, Write, needed_by
from .proving import Site, each_of, with_inner_loops, with_loops

#: Within another loop, a reduction of fewer terms is faster one by one.
_FEW_TERMS = 12


def raise_loops(plan: Plan) -> Plan:
    return with_loops(plan, _outermost_possible)


def _outermost_possible(loop: Repeat, site: Site) -> list[Step]:
    try:
        return _raised(loop, *site) if loop.shared else [loop]
    except Obstacle as cause:
        return [with_inner_loops(replace(loop, obstacle=str(cause)), site, _outermost_possible)]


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
    threaded = [x for x in around if x.is_threaded]
    if not all(has_own_part(buffer, x) for x in threaded for buffer in _speculative(effect)):
        raise Obstacle("it writes only some elements, and other threads may write the rest")
    written = {place.buffer for place in effect.writes}
    if any(isinstance(x, Load) and x.buffer in written for x in needed_by([effect.fails])):
        raise Obstacle("a check in it depends on what it writes")
    if effect.bounded and any(x.buffer in written for x in effect.loads()):
        raise Obstacle(OVERFLOWS)  # The fallback might succeed, so it must find its inputs intact.


def _pays(loop: Repeat, effect: Effect, kernels: list[Kernel], is_nested: bool) -> Iterator[Size]:
    """The conditions for that, if it ever does."""
    nodes = [x for kernel in kernels for x in k.walk(kernel.roots)]
    if _speculative(effect) and any(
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


def _speculative(effect: Effect) -> list[Buffer]:
    return [x.buffer for x, y in effect.writes.items() if x.buffer.shape and y.is_speculative]
