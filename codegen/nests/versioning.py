"""Gives each innermost loop a second version, without its affine checks and wraps.

If an index is affine in the counter, and in range at the first step and the last, it is so at all.
One test before the loop then chooses that version. The other keeps its checks, so an error still
comes at the step that causes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.expr import Size, symbols_of
from ...ir.facts import Facts
from ...ir.sizes import stride_of
from ..kernel_ir.plan import Branch, Plan, Repeat, Step, named_in
from .proving import Site, at_both_ends, each_of, proved, with_innermost_loops
from .speculation import checked, guesses, wrapped


def version_loops(plan: Plan) -> Plan:
    return with_innermost_loops(plan, _versions)


def _versions(loop: Repeat, site: Site) -> list[Step]:
    inner = named_in(loop.body)
    hoped = [
        x
        for x in dict.fromkeys(_hopes(loop, site.facts))
        if inner.isdisjoint(symbols_of(x)) and stride_of(x, loop.counter) is not None
        if at_both_ends(x, loop) != 0
    ]
    if not hoped:
        return [loop]
    guard = each_of([at_both_ends(x, loop) for x in hoped])
    fast = proved([loop], site.facts.given(*hoped))
    return [Branch(guard, fast, [replace(loop, is_fallback=True)], may_overflow=True)]


def _hopes(loop: Repeat, facts: Facts) -> Iterator[Size]:
    """The sizes that are seldom negative."""
    for step in loop.body:
        yield from (*checked(step), *wrapped(step))
    yield from (x.margin for x in guesses(loop, facts, borders=False))
