"""The ops of one kernel as a flat graph, in which each comes after those that it uses."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ...ir.graph import Operation, Value
from ..kernel_ir.kernel import Buffer


def kernel_ops(fused: Iterable[Operation], stored: Iterable[Buffer]) -> list[Operation]:
    """An op that is put together in memory, such as a concat, is fused into no one kernel."""
    ops = [flat for op in dict.fromkeys(fused) for flat in _flattened(op)]
    makers = makers_of(ops)
    assembled = [x.origin for x in stored if x.origin and not x.origin.body]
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
    if not op.body:
        yield from [op] if op.results and op.name != "constant" else []
        return
    yield Operation("state", op.operands, {}, op.location, op.body.arguments)
    for inner in op.body.operations:
        yield from _flattened(inner)
    yield Operation(op.name, op.body.results, {}, op.location, op.results)
