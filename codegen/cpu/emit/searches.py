"""The loops of reductions that end at their first hit: `any`, `all`, and positions of booleans."""

from __future__ import annotations

from contextlib import ExitStack
from functools import reduce
from typing import TYPE_CHECKING

from ....ir.expr import Symbol
from ....ir.scalar import REDUCTIONS
from ...kernel_ir.nodes import Reduce, limit
from ...llvm import BOOL, I64, Value
from ..planning.vectors import widths
from .reductions import pay_for_row, pay_for_step, unless_empty

if TYPE_CHECKING:
    from .emitter import Emitter


class _Search:
    def __init__(self, e: Emitter, node: Reduce) -> None:
        self.e, self.node = e, node
        self.found, self._position = e.b.variable(False, BOOL), e.b.variable(0)

    def step(self, axis: Symbol) -> None:
        e, b, lanes = self.e, self.e.b, self.e.lanes
        assert lanes
        x = e.value(self.node.body).splat(lanes.width)
        hits = x if self.node.sought else ~x
        hits = (hits if lanes.live is None else hits & lanes.mask(b)).lane_bits().to(I64)
        if REDUCTIONS[self.node.fn].gives_index:
            position = e.symbols[axis] + b.extern("llvm.cttz.i64", I64, [I64, BOOL], hits, False)
            is_first = hits.ne(0) & ~self.found.value
            self._position.value = b.select(is_first, position, self._position.value)
        self.found.value |= hits.ne(0)

    def result(self) -> Value:
        if REDUCTIONS[self.node.fn].gives_index:
            return self._position.value
        return self.found.value if self.node.sought else ~self.found.value


def emit_searches(e: Emitter, nodes: list[Reduce], across: Symbol) -> None:
    """Scalar results of searches with the same axes, of which `across` goes across the lanes."""
    b, searches, done = e.b, [_Search(e, node) for node in nodes], e.b.label()
    bodies = [node.body for node in nodes]
    axes = sorted(nodes[0].axes, key=lambda axis: axis is across)
    lanes = widths(bodies, across, e.level)
    with e.scope(None), ExitStack() as nest:
        nest.enter_context(unless_empty(e, nodes[0]))
        for depth, axis in enumerate(axes):
            e.hoist(bodies, axes[depth:])
            if axis is not across:
                nest.enter_context(e.at(axis, nest.enter_context(b.loop(e.size(limit(axis))))))
        pay_for_row(e, nodes, across, lanes.main)
        for _ in e.sweep(across, b.const(I64, 0), e.size(limit(across)), lanes):
            e.reduce_within(bodies)
            pay_for_step(e, nodes, across)
            for search in searches:
                search.step(across)
            # To leave a row's tail would save little, and the branch would often be mispredicted.
            if len(axes) > 1 or (e.lanes and e.lanes.live is None):
                with b.if_(reduce(Value.__and__, (x.found.value for x in searches))):
                    b.goto(done)
    b.place(done)
    for search in searches:
        e.values[search.node] = search.result()
