"""Kernels with a loop at each point. Points go across lanes, and states stay in registers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack

from ...ir.expr import Symbol
from .. import abi
from .. import kernel as k
from ..analysis import point_count
from ..kernel import Buffer, Loop, Store, limit
from ..llvm import BOOL, I64, U64, Function, Type, Value, Variable
from .emitter import Emitter
from .schedule import Schedule, Widths, widths


def emit_loop_kernel(
    b: Function, schedule: Schedule, pointers: dict[Buffer, Value], symbols: dict[Symbol, Value]
) -> None:
    """A task takes a row-major range of the points, each of which is one vector of elements."""
    e, kernel = _LoopEmitter(b, schedule, pointers, symbols), schedule.kernel
    across = schedule.vector_axis
    outer = [axis for axis in kernel.axes if axis is not across]
    lanes = _widths(e, across) if across else Widths(1, 1)
    count = e.size(point_count([*outer, *([across] if across else [])], lanes.main))
    begin, end = abi.share(count, *b.arguments[1:])
    with b.loop(end, start=begin) as point, ExitStack() as nest:
        if across:
            point, vector = _divmod(point, e.size(point_count([across], lanes.main)))
        for axis in reversed(outer):
            point, i = (
                _divmod(point, e.size(limit(axis))) if axis is not outer[0] else (point, point)
            )
            nest.enter_context(e.at(axis, i))
        if across:
            first = vector * lanes.main
            for _ in e.sweep(
                across, first, b.min(first + lanes.main, e.size(limit(across))), lanes
            ):
                e.run_point()
        else:
            e.run_point()


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    x, y = x.to(U64), y.to(U64)
    return (x // y).to(I64), (x % y).to(I64)


def _widths(e: Emitter, axis: Symbol) -> Widths:
    return widths(e.kernel.roots, axis, e.level)


class _LoopEmitter(Emitter):
    #: In a while loop whose elements are lanes, those that have not finished.
    _running: Value | None = None

    def run_point(self) -> None:
        loop, at_steps = self.kernel.loop, self.kernel.stores_at_steps()
        assert loop
        self.iterate(loop, at_steps)
        for store in self.kernel.stores:
            if store not in at_steps:
                self.store(store)

    def iterate(self, loop: Loop, stores: Sequence[Store] = ()) -> None:
        b, finals = self.b, self.finals(loop)
        states = {n: self._variable(loop, n) for n in finals}
        if loop.stops:
            running = self._mask(self.evaluate(loop.first[:1])[0].splat(self.width(loop.states[0])))
        with b.if_(running.any() if loop.stops else self.size(limit(loop.axis)) > 0):
            with self.scope(self.lanes):
                others = (n for n in range(loop.stops, len(loop.states)) if n not in finals)
                carried = states | {n: self._variable(loop, n) for n in others}
                self.hoist([*loop.next, *(store.value for store in stores)], [loop.axis])
                if loop.stops:
                    self._while(loop, carried, running)
                else:
                    self._for(loop, carried, stores)
        self.values[loop] = b.poison(BOOL)
        self.values |= {x: states[n].value.splat(self.width(x)) for n, x in finals.items()}

    def _variable(self, loop: Loop, n: int) -> Variable:
        (first,) = self.evaluate([loop.first[n]])
        return self.b.variable(first.splat(self.width(loop.states[n])))

    def _mask(self, running: Value) -> Value:
        """Lanes past the end of the axis, or that an outer loop has finished, might never stop."""
        if running.type.lanes > 1 and self._running is not None:
            return running & self._running
        if running.type.lanes > 1 and self.lanes and self.lanes.live is not None:
            return running & self.lanes.mask(self.b)
        return running

    def _step(self, loop: Loop, states: dict[int, Variable]) -> dict[int, Value]:
        """The next values."""
        self.values |= {loop.states[n]: state.value for n, state in states.items()}
        values = self.evaluate(loop.next)
        return {n: x.splat(self.width(loop.states[n])) for n, x in enumerate(values)}

    def _for(self, loop: Loop, states: dict[int, Variable], stores: Sequence[Store]) -> None:
        count, is_outer = self.size(limit(loop.axis)), _has_loops(loop)
        with (self.b.loop if is_outer else self.countdown.loop)(count) as i, self.at(loop.axis, i):
            new = self._step(loop, states)
            self.evaluate([store.value for store in stores])
            for store in stores:
                self.store(store)
            for n, state in states.items():
                state.value = new[n]
            if is_outer:
                self.countdown.spend()

    def _while(self, loop: Loop, states: dict[int, Variable], first: Value) -> None:
        """A finished lane computes on, but keeps the values of the states that outlive the loop."""
        b, outer, finals = self.b, self._running, self.finals(loop)
        # As a vector of bools, the mask would be packed and unpacked at every step.
        word = Type("int", min(max(x.dtype.itemsize for x in loop.states) * 8, 64))
        mask = b.variable(-first.to(word))
        with b.forever() as end, self.at(loop.axis, b.const(I64, 0)):
            running = mask.value < 0
            self._running = running if running.type.lanes > 1 else outer
            self.values[loop.states[0]] = b.const(running.type, True)
            new = self._step(loop, states)
            for n, state in states.items():
                is_kept = n in finals and running.type.lanes > 1
                state.value = b.select(running, new[n], state.value) if is_kept else new[n]
            mask.value &= -new[0].to(word)
            with b.if_(~(mask.value < 0).any()):
                b.goto(end)
            self.countdown.spend()
        self._running = outer


def _has_loops(loop: Loop) -> bool:
    return any(isinstance(node, Loop) for node in k.walk(loop.next))
