"""Spares a call whose results have no elements the work on temporaries, which may have many."""

from __future__ import annotations

from dataclasses import replace

from ...ir.sizes import all_of, any_of, lt
from .plan import Allocate, Check, Definition, Plan, Step, branch, flattened


def skip_work_for_empty_results(plan: Plan) -> Plan:
    """Whatever a size or a check needs is still done. A kernel with no points never runs anyway."""
    end = max((n + 1 for n, step in enumerate(plan.steps) if _is_needed(step)), default=0)
    head, tail = plan.steps[:end], plan.steps[end:]
    kinds = {step.buffer.kind for step in flattened(tail) if isinstance(step, Allocate)}
    if "temporary" not in kinds:
        return plan
    wanted = any_of(*(all_of(*(lt(0, n) for n in x.type.shape)) for x in plan.func.results))
    return replace(plan, steps=[*head, *branch(wanted, tail, list(filter(_is_kept, tail)))])


def _is_needed(step: Step) -> bool:
    """Whether it names a size, or may raise because of what the steps before it computed."""
    if step.blocks():
        return any(isinstance(inner, Check) for inner in flattened([step]))
    return isinstance(step, Definition)


def _is_kept(step: Step) -> bool:
    if isinstance(step, Allocate):
        return step.buffer.kind == "result"
    return isinstance(step, Check)
