"""Reductions down columns, for a band of them at a time, whose state waits on the stack.

A pass takes a few rows across the whole band, which is as many long runs as the hardware follows.
Each column's terms come in the same order and blocks as in a plain vector loop.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from ....ir.expr import Symbol, product
from ...kernel_ir.nodes import Reduce, limit
from ...llvm import Value, Variable
from ..memory import Lanes
from ..planning.columns import ROWS_IN_PASS, reductions_along
from .accumulators import read, write
from .reductions import ReductionLoops, pay_for_row

if TYPE_CHECKING:
    from .emitter import Emitter

_BAND_BYTES = 8192
#: A task gets a multiple of so many columns: as many as leave this many tasks, up to a band.
_NARROWEST, _FEWEST_TASKS = 128, 4


def unit_of_work(e: Emitter, axis: Symbol) -> Value:
    """Runs are cut short only where the other axes give the threads too little to share."""
    points = product(map(limit, e.kernel.axes[: e.schedule.shared_axes]))
    share = e.size(points) // _FEWEST_TASKS & -_NARROWEST
    return e.b.min(e.b.max(share, _NARROWEST), _band_width(reductions_along(e.kernel, axis)))


def sweep_bands(e: Emitter, axis: Symbol, begin: Value, end: Value) -> Iterator[None]:
    """A loop of whole vectors, in whose body the reductions have been evaluated."""
    nodes = reductions_along(e.kernel, axis)
    with e.b.loop(end, start=begin, step=(width := _band_width(nodes))) as first:
        band = _Band(e, axis, first, e.b.min(first + width, end), width)
        for node in nodes:
            band.reduce(node)
        with band.vectors():
            yield


def _band_width(nodes: Sequence[Reduce]) -> int:
    return _BAND_BYTES // len(nodes) // max(x.dtype.itemsize for x in nodes)


class _Band:
    def __init__(self, e: Emitter, axis: Symbol, first: Value, end: Value, width: int) -> None:
        self.e, self.b, self.first, self.end, self.width = e, e.b, first, end, width
        self.lanes = Lanes(axis, e.schedule.widths.main)
        self._finished: list[ReductionLoops] = []
        self._homes: dict[Variable, Value] = {}

    @contextmanager
    def vectors(self) -> Iterator[None]:
        e, lanes = self.e, self.lanes
        with self.b.loop(self.end, start=self.first, step=lanes.width) as i:
            with e.at(lanes.axis, i, lanes):
                for loops in self._finished:
                    (accumulator,), (node,) = loops.accumulators, loops.nodes
                    self._restore(accumulator.total)
                    e.values[node] = accumulator.result(lanes.width)
                yield

    def reduce(self, node: Reduce) -> None:
        e, b, (row,), lanes = self.e, self.b, node.axes, self.lanes.width
        with self.vectors():
            loops = ReductionLoops(e, [node])
            (accumulator,), (partial,) = loops.accumulators, loops.partials(lanes)
            self._save([*partial, *accumulator.total])
        carried, rows = partial or accumulator.total, e.size(limit(row))

        @contextmanager
        def sweep() -> Iterator[None]:
            with self.vectors():
                self._restore(carried)
                e.hoist([node.body], [row])
                yield
                self._save(carried)

        with b.loop(rows, step=ROWS_IN_PASS) as top:
            bottom, (first, apart) = b.min(top + ROWS_IN_PASS, rows), loops.rows_of_pass(top)
            # Unrolled, each load keeps to one row, whose stride the hardware then learns.
            with b.if_(top + ROWS_IN_PASS <= rows), sweep():
                for n in range(ROWS_IN_PASS):
                    loops.accumulate([partial], first + apart * n, (top + n) % loops.block)
            with b.else_(), sweep(), b.loop(rows, start=top) as i:
                loops.accumulate([partial], i, i % loops.block)
            if partial:
                with b.if_(bottom.eq(rows) | (bottom % loops.block).eq(0)), self.vectors():
                    self._restore([*partial, *accumulator.total])
                    accumulator.finish_block(read(partial), top, 1)
                    write(partial, [x.splat(lanes) for x in accumulator.start()])
                    self._save([*partial, *accumulator.total])
        pay_for_row(e, [node], row, 1)
        self._finished.append(loops)

    def _place(self, x: Variable) -> Value:
        if x not in self._homes:
            self._homes[x] = self.b.array(x.value.type.scalar, self.width)
        return self._homes[x] + (self.e.symbols[self.lanes.axis] - self.first)

    def _save(self, variables: Sequence[Variable]) -> None:
        for x in variables:
            self._place(x).store(x.value)

    def _restore(self, variables: Sequence[Variable]) -> None:
        write(variables, [self._place(x).load(self.lanes.width) for x in variables])
