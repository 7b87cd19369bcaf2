"""Follows a value back through the writes, loops and branches that could make it in place."""

from __future__ import annotations

from collections.abc import Iterator

from ...ir.definition import Trait
from ...ir.graph import Operation, Value
from ..loops.forms import OnHost, form_of


def chain(x: Value, operations: list[Operation]) -> Iterator[tuple[Value, int]]:
    """`x` and each earlier version of it, with the position of the op that makes the next."""
    yield x, len(operations)
    for position, op in reversed(list(enumerate(operations))):
        if x in op.results:
            if (earlier := _earlier(op, op.results.index(x))) is None:
                return
            x = earlier
            yield x, position


def origin(x: Value, operations: list[Operation]) -> Value:
    *_, (first, _) = chain(x, operations)
    return first


def _earlier(op: Operation, result: int) -> Value | None:
    if op.has(Trait.UPDATES | Trait.RESIZES):
        return op.operands[0]
    if op.has(Trait.LOOP) and isinstance(form_of(op), OnHost):
        return op.operands[result] if result < len(op.operands) else None
    if op.has(Trait.BRANCHES):
        for region in op.regions.values():
            first = origin(region.results[result], region.operations)
            if not any(first in inner.results for inner in region.operations):
                return first
    return None
