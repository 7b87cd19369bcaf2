"""Computes both sides of a small branch and selects, so that a kernel can run its loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir.definition import Trait
from ...ir.graph import Func, Operation
from ...ir.ops import OPS
from ..op_rules.checks import new_checks
from ..op_rules.kinds import Constant, Inline
from ..op_rules.table import rule_of

#: The most work, in additions, that is worth doing for nothing to save a branch.
_CHEAP = 12


def convert_branches(func: Func) -> Func:
    """Takes over `func`'s values."""
    return replace(func, operations=list(_block(func.operations)))


def _block(operations: list[Operation]) -> Iterator[Operation]:
    for op in operations:
        for region in op.regions.values():
            region.operations = list(_block(region.operations))
        inner = [x for region in op.regions.values() for x in region.operations]
        if not op.has(Trait.BRANCHES) or not _can_speculate(op, inner):
            yield op
            continue
        yield from inner
        for x, *sides in zip(op.results, op["then"].results, op["otherwise"].results, strict=True):
            x.producer = Operation(
                OPS["map"], (*op.operands, *sides), {"fn": "where"}, op.location, (x,)
            )
            yield x.producer


def _can_speculate(branch: Operation, inner: list[Operation]) -> bool:
    """It must give only scalars, from a little arithmetic that can neither fail nor overrun."""
    cost = 0
    for op in inner:
        if not isinstance(rule := rule_of(op), Inline | Constant) or any(new_checks(op, {1})):
            return False
        if isinstance(rule, Inline) and not rule.is_free:
            if op.result.type.shape or not op.has(Trait.ELEMENTWISE):
                return False
            cost += rule.cost(op)
    return cost <= _CHEAP and not any(x.type.shape for x in branch.results)
