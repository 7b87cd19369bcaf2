"""A kernel as a task: `void task(int64 *data, int64 number, int64 count)` does its share of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from itertools import count
from typing import assert_never

from ....ir.expr import Symbol
from ... import abi
from ...kernel_ir.analysis import row_depth
from ...kernel_ir.kernel import Count, Fill, Parallel, Recurrence, Scan, Scatter
from ...kernel_ir.nodes import limit
from ...llvm import BOOL, I64, U64, VOID, Function, Module, Value, pointer
from ..planning.schedule import Schedule
from .banded import sweep_bands, unit_of_work
from .emitter import Emitter
from .recurrences import LoopEmitter, emit_loop_kernel
from .scans import emit_scan
from .scatter import emit_scatter
from .selection import SELECTION_UNIT, Filler, Tally


def emit_task(module: Module, name: str, schedule: Schedule) -> Function:
    """`data` holds the context, the kernel's buffers, its symbols, and a selection's counts."""
    b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=schedule.level.name)
    kernel, (data, task, tasks) = schedule.kernel, b.arguments
    words = (data.pointing_to(I64)[n] for n in count(1))
    pointers = {x: next(words).to(pointer(abi.memory_type(x.dtype))) for x in kernel.buffers()}
    symbols = {symbol: next(words) for symbol in kernel.symbols()}
    e = LoopEmitter(b, schedule, pointers, symbols)
    is_selection = isinstance(kernel.kind, Count | Fill)
    emit_share(e, task, tasks, next(words).to(pointer(I64)) + task if is_selection else None)
    return module.merged(b)


def emit_share(e: LoopEmitter, task: Value, tasks: Value, counts: Value | None = None) -> None:
    """One task's share of a kernel. A selection needs the address of the task's count."""
    axes, lanes = e.kernel.axes, e.schedule.widths
    match kind := e.kernel.kind:
        case Parallel():
            with e.streaming():
                is_banded = e.schedule.is_banded != 0
                unit = unit_of_work(e, axes[-1]) if is_banded else lanes.wide or lanes.main
                _Nest(e, axes, unit, e.store_all).run(task, tasks)
        case Scan():
            _Nest(e, axes[:-1], lanes.main, lambda: emit_scan(e, kind)).run(task, tasks)
        case Count():
            assert counts is not None
            tally = Tally(e, kind)
            _Nest(e, axes, SELECTION_UNIT, tally.step).run(task, tasks)
            counts[1] = tally.total.value
        case Fill():
            assert counts is not None
            filler = Filler(e, kind, counts[0], counts[1])
            _Nest(e, axes, SELECTION_UNIT, filler.step).run(task, tasks)
        case Scatter():
            emit_scatter(e, kind, task, tasks)
        case Recurrence(loop):
            emit_loop_kernel(e, loop, task, tasks)
        case _:
            assert_never(kind)


def task_data(context: Value, words: Sequence[Value]) -> Value:
    data = context.b.array(I64, 1 + len(words))
    for n, word in enumerate([context, *words]):
        data[n] = word.to(I64)
    return data


class _Nest:
    """The parallel loops. A task takes a row-major range of the points of the shared axes.

    Along the vector axis, that range counts in `unit`s of elements. So an element is in the main
    loop or in the tail whatever the number of tasks.
    """

    def __init__(
        self, e: Emitter, axes: Sequence[Symbol], unit: Value | int, body: Callable[[], None]
    ) -> None:
        self.e, self.b, self.axes, self.unit, self.body = e, e.b, axes, unit, body
        self.kernel, self.vector_axis = e.kernel, e.schedule.vector_axis
        self.extents = [
            (e.size(limit(axis)) + unit - 1) // unit
            if axis is self.vector_axis
            else e.size(limit(axis))
            for axis in self.kernel.axes[: e.schedule.shared_axes]
        ]
        self.first: list[Value] = []
        self.last: list[Value] = []

    def run(self, task: Value, tasks: Value) -> None:
        b = self.b
        begin, end = abi.share(reduce(Value.__mul__, self.extents, b.const(I64, 1)), task, tasks)
        with b.if_(begin < end):
            self.first, self.last = self._unravel(begin), self._unravel(end - 1)
            self._loop(0, b.const(BOOL, True), b.const(BOOL, True))

    def _unravel(self, point: Value) -> list[Value]:
        indices, rest = [], point.to(U64)
        for extent in reversed(self.extents[1:]):
            indices.append(rest % extent.to(U64))
            rest //= extent.to(U64)
        return [index.to(I64) for index in (rest, *reversed(indices))]

    def _loop(self, depth: int, at_first: Value, at_last: Value) -> None:
        """`at_first` and `at_last` say whether the outer loops are at the ends of our range."""
        e, b, axes = self.e, self.b, self.axes
        if depth == len(axes):
            self.body()
            return
        if e.schedule.row_buffer and depth == row_depth(self.kernel):
            e.begin_row()
        e.hoist(self.kernel.roots, self.kernel.axes[depth:])
        axis, size = axes[depth], e.size(limit(axes[depth]))
        begin, end = b.const(I64, 0), size
        if depth < len(self.extents):
            unit = self.unit if axis is self.vector_axis else 1
            begin = b.select(at_first, self.first[depth] * unit, 0)
            end = b.select(at_last, b.min((self.last[depth] + 1) * unit, size), size)
        if axis is self.vector_axis:
            if e.schedule.is_banded != 0:
                whole = b.max(b.min(end, size & -e.schedule.widths.main), begin)
                whole = b.select(e.size(e.schedule.is_banded).ne(0), whole, begin)
                for _ in sweep_bands(e, axis, begin, whole):
                    self.body()
                begin = whole
            for _ in e.sweep(axis, begin, end, e.schedule.widths):
                self._loop(depth + 1, at_first, at_last)
            if isinstance(
                self.kernel.kind, Count | Fill
            ):  # Its tasks are few, however long they are.
                e.countdown.spend(end - begin)
        else:
            with b.loop(end, start=begin) as i, e.at(axis, i):
                self._loop(depth + 1, at_first & i.eq(begin), at_last & (i + 1).eq(end))
