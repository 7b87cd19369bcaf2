"""Decides where each loop of the plan runs: across threads, on one thread, or on the host.

Where that depends on sizes, the plan gets both the launch and the host's loop, behind one test.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial

from ....ir.shapes import Shape
from ...kernel_ir.plan import Branch, Conditional, Independent, InOrder, Plan, Repeat, Step
from ..writer import TooDeep
from .effects import changed_vectors
from .launch import PlacedLoop
from .nest import Nest, Unfit

_TOO_BIG = "its statements or temporaries are too big for one thread"


def offload_loops(plan: Plan) -> Plan:
    return replace(plan, steps=_block(_lists_in_order(plan.steps)))


def _lists_in_order(steps: list[Step]) -> list[Step]:
    """Only a lone thread can ask the host for more memory."""
    in_order = InOrder("its steps make lists, or arrays whose length changes")
    return [
        replace(x, order=in_order)
        if isinstance(x, Repeat) and isinstance(x.order, Independent) and changed_vectors(x)
        else x
        for x in (step.with_blocks(_lists_in_order) for step in steps)
    ]


def _block(steps: list[Step], tested: frozenset[Shape] = frozenset()) -> list[Step]:
    """An enclosing loop's test has found the `tested` work to be too much for one thread."""
    return [new for step in steps for new in _placed(step, tested)]


def _placed(step: Step, tested: frozenset[Shape]) -> list[Step]:
    if isinstance(step, Repeat) and step.shared:
        try:
            return _placed_loop(step, tested)
        except Unfit as cause:
            return [_on_host(step, str(cause), tested)]
        except TooDeep:
            return [_on_host(step, "it is nested too deeply for one kernel", tested)]
    if isinstance(step, Conditional) and step.condition.kind != "scalar":
        with suppress(Unfit, TooDeep):
            if (nest := Nest(step)).work and nest.pays() == 1:
                return [*nest.prologue(), *nest.launch()]
    return [step.with_blocks(partial(_block, tested=tested))]


def _placed_loop(loop: Repeat, tested: frozenset[Shape]) -> list[Step]:
    nest = Nest(loop)
    work = frozenset(x for x in nest.work if not all(isinstance(size, int) for size in x))
    if (pays := nest.pays()) == 1:
        return [*nest.prologue(), *nest.launch()]
    if pays == 0 or (work and work == tested and not nest.grid.loops):
        raise Unfit(_TOO_BIG)
    either = Branch(pays, nest.launch(), [_on_host(loop, _TOO_BIG, work)], may_overflow=True)
    return [*nest.prologue(), either]


def _on_host(loop: Repeat, reason: str, tested: frozenset[Shape]) -> Repeat:
    order = f"in order, as {loop.order.reason}, and " if isinstance(loop.order, InOrder) else ""
    placement = f"{order}on the host, which launches each statement, as {reason}"
    return PlacedLoop(**vars(loop.with_blocks(partial(_block, tested=tested))), placement=placement)
