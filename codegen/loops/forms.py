"""Gives each loop one of two forms: inside kernels if its elements allow it, or run by the host.

A loop of the first form gets the attribute `parts`, and loses its checks, as a kernel cannot raise.
One of the second gets `refusal`, which says why; if it is a while loop, its first state becomes one
bool that says whether to go on, and its body freezes the finished elements.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from ...ir.graph import Operation, Region, Value
from ..op_rules.index_maps import IndexMaps
from .checks import move_checks_out
from .drafts import Draft
from .recurrences import Part, Recurrence, Refusal, parts_of


def place_loops(
    operations: list[Operation], results: Sequence[Value], path: str = ""
) -> list[Operation]:
    """`path` tells the block from the others of its function."""
    if not any(op.body for op in operations):
        return operations
    used = {*results, *(x for op in operations for x in op.inputs())}
    placed: list[Operation] = []
    for n, op in enumerate(operations):
        placed += _placed(op, op.body, used, f"{path}.{n}") if op.body else [op]
    return placed


def _placed(op: Operation, body: Region, used: set[Value], path: str) -> list[Operation]:
    body = replace(body, operations=place_loops(body.operations, body.results, path))
    op = replace(op, attributes={**op.attributes, "body": body})
    try:
        before, loop, after = move_checks_out(op, path)
        used = used.union(*(x.operands for x in after))
        parts = _parts(loop, [n for n, x in enumerate(loop.results) if x in used])
    except Refusal as refusal:
        *before, loop = _with_one_condition(op) if op.name == "while" else [op]
        reason = f"the host runs this loop, as {refusal}"
        return [*before, replace(loop, attributes={**loop.attributes, "refusal": reason})]
    return [*before, replace(loop, attributes={**loop.attributes, "parts": parts}), *after]


def _parts(op: Operation, wanted: list[int]) -> list[Part]:
    """The fewest kernels that can run it, with short axes spelled out only if that helps."""
    plain, unrolled = (parts_of(op, wanted, unroll) for unroll in (False, True))
    first, second = sorted([plain, unrolled], key=len)
    try:
        return _tried(op, first)
    except Refusal:
        return _tried(op, second)


def _tried(op: Operation, parts: list[Part]) -> list[Part]:
    sums = [x for part in parts for x in Recurrence(op, part, IndexMaps()).sums()]
    if len(set(sums)) < len(sums):
        raise Refusal("several loops would compute one of its sums, each in an order of its own")
    return parts


def _with_one_condition(op: Operation) -> list[Operation]:
    body, before = op["body"], Draft(op.location)
    running, inside = body.arguments[0], Draft(op.location, body.operations)
    if not running.type.shape:
        return [replace(op, results=(Value(running.type, op), *op.results))]
    pairs = zip(body.results, body.arguments, strict=True)
    kept = [
        inside.value("map", inside.spread(running, old.type.shape), new, old, fn="where")
        for new, old in pairs
    ]
    first, again = before.reduced("max", op.operands[0]), inside.reduced("max", kept[0])
    region = Region((Value(first.type), *body.arguments), inside.operations, (again, *kept))
    results = (Value(first.type, op), Value(running.type, op), *op.results)
    loop = Operation("while", (first, *op.operands), {"body": region}, op.location, results)
    return [*before.operations, loop]


def writes_in_place(body: Region) -> dict[Operation, None]:
    """In order, the chains of assignments that lead from a state to its next value, and no more.

    The host can make them in the state's own memory, so that a step does not copy all of it.
    """
    users = Counter([*body.results, *(x for op in body.operations for x in op.inputs())])
    writes = {op.result: op for op in body.operations if op.name in ("insert", "scatter")}
    found: set[Operation] = set()
    for old, new in zip(body.arguments, body.results, strict=False):
        chain = []
        while new in writes and users[new] == 1:
            chain.append(writes[new])
            new = writes[new].operands[0]
        # A state that is written to a state would be staged, and so lose its own memory.
        if new is old and not any(old in op.operands[1:] for op in writes.values()):
            found.update(chain)
    return dict.fromkeys(op for op in body.operations if op in found)
