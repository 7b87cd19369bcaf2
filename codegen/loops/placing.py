"""Puts each loop inside kernels if its elements allow that, and otherwise on the host."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...ir.definition import Trait
from ...ir.graph import Func, Operation, Region, Value
from ..op_rules.index_maps import IndexMaps
from ..op_rules.kinds import NeedsHost
from .checks import hoist_checks
from .drafts import Draft
from .forms import ON_HOST, InKernels, OnHost, Part, in_form
from .recurrences import ScalarLoop, parts_of


def place_loops(func: Func) -> Func:
    return replace(func, operations=_block(func.operations, func.results, ""))


def _block(operations: list[Operation], results: Sequence[Value], path: str) -> list[Operation]:
    """`path` tells the block from the others of its function."""
    if not any(op.regions for op in operations):
        return operations
    used = {*results, *(x for op in operations for x in op.inputs())}
    placed: list[Operation] = []
    for n, op in enumerate(operations):
        inner = {key: _region(x, f"{path}.{n}{key[0]}") for key, x in op.regions.items()}
        op = replace(op, attributes={**op.attributes, **inner}) if inner else op
        placed += _placed(op, used, f"{path}.{n}") if op.has(Trait.LOOP) else [op]
    return placed


def _region(region: Region, path: str) -> Region:
    return replace(region, operations=_block(region.operations, region.results, path))


def _placed(op: Operation, used: set[Value], path: str) -> list[Operation]:
    if op.attributes.get("independent") and op["axes"]:  # In a kernel, they would run in order.
        return [in_form(op, OnHost(f"{ON_HOST}, as it stacks independent steps"))]
    try:
        before, loop, after = hoist_checks(op, path)
        used = used.union(*(x.operands for x in after))
        parts = _parts(loop, [n for n, x in enumerate(loop.results) if x in used])
    except NeedsHost as cause:
        *before, loop = _with_one_condition(op) if op.has(Trait.MASKED) else [op]
        return [*before, in_form(loop, OnHost(f"{ON_HOST}, as {cause}"))]
    return [*before, in_form(loop, InKernels(parts)), *after]


def _parts(op: Operation, wanted: list[int]) -> list[Part]:
    """The fewest kernels that can run it, with short axes unrolled only if that helps."""
    plain, unrolled = (parts_of(op, wanted, unroll) for unroll in (False, True))
    first, second = sorted([plain, unrolled], key=len)
    try:
        return _tried(op, first)
    except NeedsHost:
        return _tried(op, second)


def _tried(op: Operation, parts: list[Part]) -> list[Part]:
    sums = [x for part in parts for x in ScalarLoop(op, part, IndexMaps()).sums()]
    if len(set(sums)) < len(sums):
        raise NeedsHost("several loops would compute one of its sums, each in an order of its own")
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
    loop = Operation(op.definition, (first, *op.operands), {"body": region}, op.location, results)
    return [*before.operations, loop]
