"""Replaces what depends only on constants with constants, unless that would take much more room.

So a broadcast, a fill or an iota stays lazy, and narrow weights stay narrow.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from ...ir.dead_code import eliminate_dead_code
from ...ir.definition import Trait
from ...ir.graph import Func, Operation, Region, Value, nested
from ...ir.ops import OPS
from .evaluation import Array, Extent, can_evaluate, dense, evaluate, extent_of, shape_of

#: A value on the way to a constant may be so many times its sources, and this much more.
_PASSING_GROWTH, _PASSING_BYTES = 16, 1 << 20
#: A constant of up to so many bytes, such as a bias, may be so many times its sources.
_SMALL_BYTES, _SMALL_GROWTH = 64 << 10, 8
#: Sources may be joined by a constant of up to this share of their size, such as their sums.
_SHARE = 1 / 8


class _Known(NamedTuple):
    """A value that could be computed now."""

    op: Operation
    extent: Extent
    #: The constants that it comes from, other than scalars, and the bytes of those.
    sources: frozenset[Value]
    source_bytes: int

    @property
    def bytes(self) -> int:
        return math.prod(self.extent) * self.op.result.type.dtype.itemsize


class _Use(NamedTuple):
    """Of a known value, at run time."""

    value: Value
    #: A contraction picks its own layout, and widens its operands in registers.
    is_contracted: bool


def fold_constants(func: Func) -> Func:
    """Takes over `func`'s operations."""
    known = _known_values(func)
    stored = {x for uses in _families(_uses(func, known), known) for x in _best_cut(uses, known)}
    if stored := {x for x in stored if known[x].op.operands}:
        arrays = _evaluated(stored, known)
        for block in _blocks(func):
            block.operations = [new for op in block.operations for new in _replaced(op, arrays)]
        eliminate_dead_code(func)
    return func


def _blocks(func: Func) -> list[Func | Region]:
    return [func, *(x for op in nested(func.operations) for x in op.regions.values())]


def _known_values(func: Func) -> dict[Value, _Known]:
    """In the order of their ops."""
    known: dict[Value, _Known] = {}
    for op in nested(func.operations):
        if op.has(Trait.CONSTANT):
            sources = frozenset(op.results if op["value"].size > 1 else ())
            known[op.result] = _Known(op, op["value"].shape, sources, op["value"].nbytes)
        elif all(x in known for x in op.operands) and can_evaluate(op):
            sources = frozenset().union(*(known[x].sources for x in op.operands))
            extent = extent_of(op, [known[x].extent for x in op.operands])
            new = _Known(op, extent, sources, sum(known[x].bytes for x in sources))
            if new.bytes <= _PASSING_GROWTH * new.source_bytes + _PASSING_BYTES:
                known[op.result] = new
    return known


def _uses(func: Func, known: dict[Value, _Known]) -> list[_Use]:
    """A view of a symbolic size passes its own uses on."""
    contracted, uses = set[Value](), list[_Use]()
    for op in reversed([*nested(func.operations)]):
        if op.results and op.results[0] in known:
            continue
        contracts = op.has(Trait.ACCUMULATES) and len(op.operands) > 1
        if op.name == "contract":  # Its labels could permute, so a permutation is meant to be kept.
            contracted.update(x for x in op.operands if x.producer and x.producer.name != "permute")
        elif contracts or (op.name in ("expand", "reshape") and op.result in contracted):
            contracted.update(op.operands)
        uses += (_Use(x, x in contracted) for x in op.operands)
    uses += (_Use(x, False) for block in _blocks(func) for x in block.results)
    return [use for use in uses if use.value in known and known[use.value].sources]


def _families(uses: list[_Use], known: dict[Value, _Known]) -> Iterable[list[_Use]]:
    """Uses that share a source are judged together, as it stays unless they all do without it."""
    leaders: dict[Value, Value] = {}

    def leader(x: Value) -> Value:
        while (above := leaders.get(x, x)) is not x:
            leaders[x], x = leaders.get(above, above), above
        return x

    for use in uses:
        first, *others = {leader(x) for x in known[use.value].sources}
        leaders |= dict.fromkeys(others, first)
    families: dict[Value, list[_Use]] = {}
    for use in uses:
        families.setdefault(leader(next(iter(known[use.value].sources))), []).append(use)
    return families.values()


def _best_cut(uses: list[_Use], known: dict[Value, _Known]) -> set[Value]:
    """The values to store: the last ones before the uses that the room allows."""
    before = sum(known[x].bytes for x in {x for use in uses for x in known[use.value].sources})
    room = before * (1 + _SHARE) + min(before * _SMALL_GROWTH, _SMALL_BYTES)
    for may_store in _fits_in_place, _is_summary:
        cut = set(_cut(uses, known, may_store))
        if sum(known[x].bytes for x in cut) <= room:
            return cut
    return set()


def _fits_in_place(x: _Known, is_contracted: bool) -> bool:
    small = 0 if is_contracted else min(x.source_bytes * _SMALL_GROWTH, _SMALL_BYTES)
    return x.bytes <= max(x.source_bytes, small)


def _is_summary(x: _Known, is_contracted: bool) -> bool:
    return x.bytes <= x.source_bytes * _SHARE and x.op.name != "slice"


def _cut(
    uses: list[_Use], known: dict[Value, _Known], may_store: Callable[[_Known, bool], bool]
) -> Iterator[Value]:
    pending, seen = list(uses), set[_Use]()
    while pending:
        use = pending.pop()
        if use in seen or not (x := known[use.value]).sources:
            continue
        seen.add(use)
        is_free = x.op.name in ("expand", "reshape", *["permute"] * use.is_contracted)
        if x.op.has(Trait.CONSTANT) or (not is_free and may_store(x, use.is_contracted)):
            yield use.value
        else:
            # Beneath a reshape that joins or splits axes, a permutation has no strides.
            is_contracted = use.is_contracted and not _regroups(x.op)
            pending += (_Use(operand, is_contracted) for operand in x.op.operands)


def _regroups(op: Operation) -> bool:
    if op.name != "reshape" or not (inner := op.operands[0].producer) or inner.name != "permute":
        return False
    old, new = ([size for size in shape_of(x) if size != 1] for x in (*op.operands, op.result))
    return old != new


def _evaluated(stored: set[Value], known: dict[Value, _Known]) -> dict[Value, Array]:
    """Each value on the way is dropped after its last use."""
    users = Counter(stored)
    for x, (op, *_) in reversed(known.items()):
        users.update(op.operands if x in users else ())
    arrays: dict[Value, Array] = {}
    for x, (op, extent, *_) in known.items():
        if x not in users:
            continue
        if op.has(Trait.CONSTANT):
            arrays[x] = op["value"]
            continue
        array = evaluate(op, [arrays[operand] for operand in op.operands], extent)
        arrays[x] = dense(array) if x in stored else array
        for operand in op.operands:
            users[operand] -= 1
            if not users[operand]:
                del arrays[operand]
    return arrays


def _replaced(op: Operation, arrays: dict[Value, Array]) -> Iterator[Operation]:
    if not op.results or (array := arrays.get(op.results[0])) is None:
        yield op
        return
    x, new = op.result, Operation(OPS["constant"], (), {"value": array}, op.location)
    if array.shape != x.type.shape:
        yield new.give([x.type._replace(shape=array.shape)])
        new = Operation(OPS["expand"], new.results, {"shape": x.type.shape}, op.location)
    new.results, x.producer = (x,), new
    yield new
