"""The loops of reductions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import TYPE_CHECKING

from ....ir.expr import Symbol, bounds
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride
from ...kernel_ir.nodes import Load, Node, Reduce, limit
from ...llvm import BOOL, Value, Variable
from ..memory import Lanes
from ..planning.columns import ROWS_IN_GROUP, ROWS_IN_PASS
from ..planning.vectors import reduction_widths
from . import accumulators
from .accumulators import OrderedProduct, read, write

if TYPE_CHECKING:
    from .emitter import Emitter

#: NumPy adds whole rows one after another, however many they are.
_ROWS_IN_BLOCK = 64


def emit_reductions(emitter: Emitter, nodes: list[Reduce]) -> None:
    """Evaluate reductions that have the same axes, and are all vectors or all scalars."""
    loops = ReductionLoops(emitter, nodes)
    with emitter.scope(emitter.lanes if loops.result_lanes > 1 else None):
        loops.run()
    for node, accumulator in zip(nodes, loops.accumulators, strict=True):
        emitter.values[node] = accumulator.result(loops.result_lanes)


class ReductionLoops:
    """Vector results come from plain loops, each lane reducing on its own. For scalar results, one
    of the reduced axes goes across the lanes instead, and the lanes are folded at the end.
    """

    def __init__(self, emitter: Emitter, nodes: list[Reduce]) -> None:
        self.e, self.b, self.nodes = emitter, emitter.b, nodes
        self.bodies = [node.body for node in nodes]
        self.result_lanes = emitter.width(nodes[0])
        across = emitter.schedule.reduction_axes[nodes[0]] if self.result_lanes == 1 else None
        self.axes = sorted(nodes[0].axes, key=lambda axis: axis is across)
        self.widths = reduction_widths(nodes, across, emitter.level) if across else None
        self.block = min(map(accumulators.block_steps, nodes)) * (self.widths or (1,))[0]
        if self.result_lanes > 1 and emitter.lanes and _adds_rows(self.bodies, emitter.lanes.axis):
            self.block = max(self.block, _ROWS_IN_BLOCK)
        single_block = len(self.axes) == 1 and bounds(limit(self.axes[0]))[1] <= self.block
        lanes = self.widths.tail if self.widths else self.result_lanes
        self.accumulators = [
            accumulators.accumulator(self.b, n, lanes, self.result_lanes, single_block)
            for n in nodes
        ]

    def run(self) -> None:
        e, b = self.e, self.b
        if any(limit(axis) == 0 for axis in self.axes):
            return
        with ExitStack() as nest:
            nest.enter_context(unless_empty(e, self.nodes[0]))
            for depth, axis in enumerate(self.axes):
                e.hoist(self.bodies, self.axes[depth:])
                if axis is not self.axes[-1]:
                    nest.enter_context(e.at(axis, nest.enter_context(b.loop(e.size(limit(axis))))))
            self._innermost(self.axes[-1])

    def _innermost(self, axis: Symbol) -> None:
        e, b, size = self.e, self.b, self.e.size(limit(axis))
        step = self.widths.main if self.widths else 1
        whole = size & -step
        pay_for_row(e, self.nodes, axis, step)
        if bounds(limit(axis))[1] >= step:
            with b.loop(whole, step=self.block) as begin:
                self._block(axis, begin, b.min(begin + self.block, whole), step, tail=False)
        if self.widths and (count := e.tail_lanes(axis, self.widths)):
            with b.if_(whole < size):
                self._block(axis, whole, size, count, tail=True)

    def _block(self, axis: Symbol, begin: Value, end: Value, step: int, tail: bool) -> None:
        e, b = self.e, self.b
        partials, number = self.partials(step if self.widths else self.result_lanes), b.variable(0)
        with self._steps(begin, end, step) as i:
            lanes = self.widths and (e.tail(axis, i, self.widths) if tail else Lanes(axis, step))
            self.accumulate(partials, i, number.value, lanes)
            number.value += 1
        for each, variables in zip(self.accumulators, partials, strict=True):
            in_row = each.finish_tail if tail else each.finish_in_row
            finish = in_row if len(self.axes) == 1 else each.finish_block
            finish(read(variables), begin, step)

    @contextmanager
    def _steps(self, begin: Value, end: Value, step: int) -> Iterator[Value]:
        """Columns beside a band take their terms in its order, so equal ones have equal sums."""
        b = self.b
        if self.e.schedule.is_banded == 0 or self.result_lanes == 1:
            with b.loop(end, start=begin, step=step) as i:
                yield i
            return
        with b.loop(end, start=begin, step=ROWS_IN_PASS) as done:
            first, apart = self.rows_of_pass(done)
            with b.loop(b.min(end - done, ROWS_IN_PASS)) as n:
                yield first + n * apart

    def rows_of_pass(self, done: Value) -> tuple[Value, Value]:
        """After `done` rows, the first of a band's next pass, and the distance to each further one.

        The hardware follows one stream in a page, and neighbouring short rows would share one.
        """
        e, b = self.e, self.b
        if any(x.sees_order for x in self.nodes):
            return done, done.like(1)
        whole = e.size(e.schedule.is_banded * limit(self.axes[-1])) & -ROWS_IN_GROUP
        first = (done & -ROWS_IN_GROUP) + ((done & (ROWS_IN_GROUP - 1)) // ROWS_IN_PASS)
        apart = done.like(ROWS_IN_GROUP // ROWS_IN_PASS)
        return b.select(done < whole, first, done), b.select(done < whole, apart, 1)

    def partials(self, lanes: int) -> list[list[Variable]]:
        """For each reduction, its state at the start of a block."""
        return [[self.b.variable(x.splat(lanes)) for x in a.start()] for a in self.accumulators]

    def accumulate(
        self, partials: list[list[Variable]], i: Value, number: Value, lanes: Lanes | None = None
    ) -> None:
        """Take in the terms at `i` of the innermost axis, which is that step of its block."""
        e, b, axis = self.e, self.b, self.axes[-1]
        with e.at(axis, i, lanes):
            e.reduce_within(self.bodies)
            pay_for_step(e, self.nodes, axis)
            for n, variables in enumerate(partials):
                old = read(variables)
                new = self._step(n, old, number)
                if lanes and lanes.live is not None:
                    new = [b.select(lanes.mask(b), *pair) for pair in zip(new, old, strict=True)]
                write(variables, new)

    def _step(self, n: int, state: Sequence[Value], number: Value) -> Sequence[Value]:
        node, accumulator = self.nodes[n], self.accumulators[n]
        if isinstance(accumulator, OrderedProduct):
            x, lanes = self.e.value(node.body), self.e.lanes if self.widths else None
            live = lanes.mask(self.b) if lanes and lanes.live is not None else None
            accumulator.multiply(x.splat(lanes.width) if lanes else x, live)
            return state
        if node.fn == "sum" and (pair := self.e.factors(node.body)):
            return [self.b.muladd(pair[0], pair[1], state[0])]
        return accumulator.step(state, self.e.value(node.body), number)


def unless_empty(e: Emitter, node: Reduce) -> AbstractContextManager[None]:
    runs = e.b.const(BOOL, True)
    for axis in node.axes if e.may_be_empty(node) else ():
        runs &= e.size(limit(axis)) > 0
    return e.b.if_(runs)


def pay_for_row(e: Emitter, nodes: Sequence[Reduce], axis: Symbol, step: int) -> None:
    """Count a loop along `axis` toward the next poll, if memory does not bound its repeats."""
    first, repeated = nodes[0], k.loop_variables(*e.symbols) - set(e.kernel.axes)
    if not first.dot and not _reads_along([x.body for x in nodes], axis, *first.variables):
        repeated |= first.variables  # Such as all pairs of a tensor's elements.
    if repeated and _is_long([*repeated, axis]):
        e.countdown.spend(e.size(limit(axis)) // step + 1)


def pay_for_step(e: Emitter, nodes: Sequence[Reduce], axis: Symbol) -> None:
    """Count one step of that loop, if memory does not bound its length."""
    if _is_long([axis]) and not _reads_along([x.body for x in nodes], axis):
        e.countdown.spend()


def _adds_rows(bodies: Sequence[Node], axis: Symbol) -> bool:
    loads = [x for x in k.walk(bodies) if isinstance(x, Load) and axis in x.variables]
    return bool(loads) and all(lane_stride(x, axis) == 1 for x in loads)


def _is_long(axes: Sequence[Symbol]) -> bool:
    return math.prod(bounds(limit(axis))[1] for axis in axes) > 1024


def _reads_along(bodies: Sequence[Node], *axes: Symbol) -> bool:
    """If so, memory bounds the length of loops over `axes`, and they need not pay for polls."""
    return any(
        isinstance(x, Load) and x.variables >= {*axes} and not x.lookups for x in k.walk(bodies)
    )
