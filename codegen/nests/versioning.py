"""Gives each innermost loop a second version, without its affine checks and wraps.

If an index is affine in the counter, and in range at the first step and the last, it is so at all.
One test before the loop then chooses that version. The other keeps its checks, so an error still
comes at the step that causes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.expr import LoopCounter, Size, symbols_of
from ...ir.facts import Facts, conjuncts, margin
from ...ir.sizes import all_of, stride_of
from ..kernel_ir.plan import Branch, Check, Definition, Plan, Repeat, Step, flattened
from .proving import at_both_ends, proved, wrapped


def version_loops(plan: Plan) -> Plan:
    return plan.with_innermost_loops(_versions)


def _versions(loop: Repeat) -> list[Step]:
    if not isinstance(counter := loop.control, LoopCounter):
        return [loop]
    inner = {x.symbol for x in flattened(loop.body) if isinstance(x, Definition)}
    hoped = [
        x
        for x in dict.fromkeys(_hopes(loop.body))
        if inner.isdisjoint(symbols_of(x)) and stride_of(x, counter) is not None
        if at_both_ends(x, loop) != 0
    ]
    if not hoped:
        return [loop]
    guard, fast = all_of(*(at_both_ends(x, loop) for x in hoped)), proved([loop], Facts((*hoped,)))
    return [Branch(guard, fast, [replace(loop, is_fallback=True)], may_overflow=True)]


def _hopes(body: list[Step]) -> Iterator[Size]:
    """The sizes that are seldom negative: each margin of a check, and each index that wraps."""
    for step in body:
        if isinstance(step, Check):
            yield from (x for x in map(margin, conjuncts(step.condition)) if x is not None)
        yield from wrapped(step)
