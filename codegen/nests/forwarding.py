"""Builds a row in its place, where a step makes a new array and then copies it into a bigger one.

That is `out[i] = row`, and what a loop stacks.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ...ir.expr import LoopCounter, Size, Symbol, symbols_of
from ...ir.sizes import stride_of, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Parallel, Recurrence, Scan, Store
from ..kernel_ir.nodes import Buffer, Load, Node, limit
from ..kernel_ir.plan import (
    Allocate,
    Conditional,
    Definition,
    InOrder,
    Launch,
    Plan,
    Release,
    Repeat,
    Step,
    flattened,
)
from .fills import is_whole
from .proving import Site, with_inner_loops, with_loops


class _Move(NamedTuple):
    """The element of `row` at offset `n` belongs at `start + n * scale` in `target`."""

    row: Buffer
    target: Buffer
    start: Size
    scale: Size


def forward_rows(plan: Plan) -> Plan:
    return with_loops(plan, _outermost_first)


def _outermost_first(loop: Repeat, site: Site) -> list[Step]:
    body = loop.body
    for n in reversed(range(len(body))):
        for store in step.kernel.stores if isinstance(step := body[n], Launch) else ():
            body = _forwarded(body, n, store) or body
    body = [x for x in body if not isinstance(x, Launch) or x.kernel.roots]
    used = {x.memory for step in flattened(body) for x in step.buffers()}
    body = [x for x in body if not isinstance(x, Allocate | Release) or x.buffer in used]
    return [with_inner_loops(replace(loop, body=body), site, _outermost_first)]


def _forwarded(steps: list[Step], n: int, store: Store) -> list[Step] | None:
    """As many steps, in which the `n`th need not make that store."""
    copy = steps[n]
    assert isinstance(copy, Launch)
    if not (move := _move(copy.kernel, store)) or Allocate(move.row) not in steps:
        return None
    rest = replace(copy.kernel, stores=tuple(x for x in copy.kernel.stores if x != store))
    first, last = steps.index(Allocate(move.row)), steps.index(Release(move.row))
    life = [*steps[first:n], Launch(rest)]
    if any(move.row in x.buffers() for x in flattened(steps[n + 1 : last])):
        return None
    if not _can_move(move, list(flattened(life))):
        return None
    return [*steps[:first], *(_moved(x, move) for x in life), *steps[n + 1 :]]


def _move(kernel: Kernel, store: Store) -> _Move | None:
    """If it copies a whole temporary to a slice that the counters select, and so needs no check."""
    (target, offset, value), axes = store, kernel.axes
    if not (axes and kernel.is_parallel and isinstance(value, Load)) or target.kind == "argument":
        return None
    row, extents = value.buffer, {x: limit(x) for x in axes}
    counts = {x: x.count for x in symbols_of(offset) if isinstance(x, LoopCounter)}
    if not is_whole(store, extents | counts) or not is_whole(
        Store(row, value.index, value), extents
    ):
        return None
    start, scale = substitute(offset, dict.fromkeys(axes, 0)), stride_of(offset, axes[-1])
    if scale is None or offset != start + value.index * scale:
        return None
    return _Move(row, target, start, scale)


def _can_move(move: _Move, life: list[Step]) -> bool:
    if any(move.target in x.buffers() or x == Allocate(move.target) for x in life):
        return False
    named = {x.symbol for x in life if isinstance(x, Definition)}
    return all(_allows(x, move, named) for x in life if move.row in x.buffers())


def _allows(step: Step, move: _Move, named: set[Symbol]) -> bool:
    """Indices from data are better off in a dense row than scattered down a column."""
    match step:
        case Launch(Kernel(kind=Parallel() | Recurrence() | Scan()) as kernel):
            offsets = (offset for buffer, offset in kernel.places() if buffer is move.row)
            return move.scale == 1 or named.isdisjoint(symbols_of(*offsets))
        case Repeat(order=order):
            totals = [x.buffer for x in order.accumulators] if isinstance(order, InOrder) else []
            return move.row not in chain(totals, *step.states)
    return isinstance(step, Conditional)


def _moved(step: Step, move: _Move) -> Step:
    row, target, start, scale = move

    def load(x: Node) -> Node:
        if not isinstance(x, Load) or x.buffer is not row:
            return x
        lookups = dict(zip(x.lookups, x.operands, strict=True))
        return k.load(target, start + x.index * scale, lookups)

    match step := step.with_blocks(lambda block: [_moved(x, move) for x in block]):
        case Launch(kernel) if row in kernel.buffers():
            kernel = kernel.rewritten(k.rewriting(load))
            stores = (
                Store(target, start + x.offset * scale, x.value) if x.buffer is row else x
                for x in kernel.stores
            )
            return Launch(replace(kernel, stores=(*stores,)))
        case Repeat() | Conditional():
            return replace(step, shared=tuple(target if x is row else x for x in step.shared))
    return step
