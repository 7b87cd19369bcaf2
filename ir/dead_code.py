"""Keeps the checks and the results, and whatever they need, be it a value or a symbol."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress

from .definition import Trait
from .expr import symbols_of
from .graph import Func, Operation


def eliminate_dead_code(func: Func) -> None:
    """A loop's state may be needed only by a later step, so marking goes on until it settles."""
    live: set[object] = {*func.results}
    has_regions, marked = any(op.regions for op in func.operations), -1
    while marked < len(live):
        marked = len(live)
        _mark(func.operations, live)
        if not has_regions:
            break
    func.operations = _swept(func.operations, live)


def _mark(operations: Sequence[Operation], live: set[object]) -> bool:
    """Whether any of them has an effect."""
    has_effect = False
    for op in reversed(operations):
        is_used = op in live or not live.isdisjoint([*op.results, op.symbol])
        inner = False
        for region in op.regions.values():
            live.update(compress(region.results, _needed(op, live)) if is_used else ())
            inner |= _mark(region.operations, live)
        if is_used or inner or op.has(Trait.EFFECT):
            has_effect |= inner or op.has(Trait.EFFECT)
            operands = (
                compress(op.operands, _needed(op, live)) if op.has(Trait.LOOP) else op.operands
            )
            live.update([op], operands, symbols_of(*op.sizes()))
    return has_effect


def _needed(op: Operation, live: set[object]) -> list[bool]:
    """For each value that its regions yield."""
    if not op.has(Trait.LOOP | Trait.BRANCHES):
        return [True] * len(op.results)
    used = [True] * op.has(Trait.MASKED) + [x in live for x in op.results]
    for n, state in enumerate(op["body"].arguments if op.has(Trait.LOOP) else ()):
        used[n] |= state in live
    return used


def _swept(operations: list[Operation], live: set[object]) -> list[Operation]:
    kept = [op for op in operations if op in live]
    for op in (op for op in kept if op.regions):
        used, states = _needed(op, live), len(op.operands)
        op.results = tuple(compress(op.results, used[op.has(Trait.MASKED) :]))
        for region in op.regions.values():
            region.operations = _swept(region.operations, live)
            region.results = tuple(compress(region.results, used))
        if op.has(Trait.LOOP):
            body = op["body"]
            op.operands, body.arguments = (
                tuple(compress(x, used)) for x in (op.operands, body.arguments)
            )
            if "axes" in op.attributes:
                op.attributes = {
                    **op.attributes,
                    "axes": tuple(compress(op["axes"], used[states:])),
                }
    return kept
