"""The ops of one kernel as a flat graph, in which each comes after those that it uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...ir.definition import OpDefinition, Trait
from ...ir.graph import Operation, Value
from ..kernel_ir.nodes import Buffer

#: Stands for the states of a loop, in front of its body.
STATE = OpDefinition("state")


def kernel_ops(fused: Iterable[Operation], stored: Iterable[Buffer]) -> list[Operation]:
    """An op that is put together in memory, such as a concat, is fused into no one kernel."""
    ops = [flat for op in dict.fromkeys(fused) for flat in _flattened(op)]
    makers = makers_of(ops)
    assembled = [x.origin for x in stored if x.origin and not x.origin.regions]
    makers = makers_of(assembled) | makers
    ordered: dict[Operation, None] = {}

    def add(op: Operation) -> None:
        if op not in ordered:
            for x in op.operands:
                if x in makers:
                    add(makers[x])
            ordered[op] = None

    for op in [*ops, *assembled]:
        add(op)
    return list(ordered)


def makers_of(ops: Iterable[Operation]) -> dict[Value, Operation]:
    """Not `Value.producer`, as a loop has been taken apart."""
    return {x: op for op in ops for x in op.results}


def _flattened(op: Operation) -> Iterator[Operation]:
    """A loop becomes its state, then its body, and then an op that takes the body's results."""
    if not op.has(Trait.LOOP):
        yield from [op] if op.results and not op.has(Trait.CONSTANT) else []
        return
    body = op["body"]
    yield Operation(STATE, op.operands, {}, op.location, body.arguments)
    for inner in body.operations:
        yield from _flattened(inner)
    yield Operation(op.definition, body.results, {}, op.location, op.results)
