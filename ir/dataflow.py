"""What the operations of one block need of each other: values, and the sizes that they name."""

from __future__ import annotations

from collections.abc import Container, Iterable, Sequence
from typing import TypeAlias

from .definition import Trait
from .expr import Symbol, symbols_of
from .graph import Operation, Value, nested

Name: TypeAlias = Value | Symbol


def uses(op: Operation, ignoring: Trait = Trait.NONE) -> list[Name]:
    """All that it needs from outside itself. A stride needs no elements, and so no value."""
    ops = [x for x in nested([op]) if not x.has(Trait.INSPECTS_ARGUMENT | ignoring)]
    regions = [region for x in ops for region in x.regions.values()]
    values = [*(y for x in ops for y in x.operands), *(y for x in regions for y in x.results)]
    sizes = [*(n for x in ops for n in x.sizes()), *(n for x in values for n in x.type.shape)]
    own = {*(y for x in ops for y in gives(x)), *(y for x in regions for y in x.arguments)}
    names: list[Name] = [*values, *sorted(symbols_of(*sizes), key=str)]
    return [x for x in dict.fromkeys(names) if x not in own]


def gives(op: Operation) -> list[Name]:
    return [*op.results, *([] if op.symbol is None else [op.symbol])]


def dependents(operations: Iterable[Operation], roots: Iterable[Name]) -> set[object]:
    """The roots, and the values, sizes and operations that depend on any of them."""
    found: set[object] = {*roots}
    for op in operations:
        if not found.isdisjoint(uses(op)):
            found |= {op, *gives(op)}
    return found


def slice_for(
    operations: Sequence[Operation], wanted: Iterable[Name], known: Container[Name] = ()
) -> list[Operation]:
    """Those that compute what is `wanted` from what is `known`, in order, and with no checks."""
    needed, found = {*wanted}, []
    for op in reversed(operations):
        if any(x in needed and x not in known for x in gives(op)):
            found.append(op)
            needed.update(uses(op, Trait.EFFECT))
    return found[::-1]
