"""Kernels with a loop at each point. Points go across lanes, and states stay in registers."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

from ....ir.expr import Symbol, product
from ... import abi
from ...kernel_ir.kernel import Store
from ...kernel_ir.nodes import Load, Loop, limit
from ...llvm import BOOL, I64, PTR, U64, Type, Value, Variable
from ..planning.loop_schedule import accesses
from ..planning.vectors import Widths
from .emitter import Emitter
from .loop_memory import STRIP, Streams

#: The most that the states of a band may take of the stack.
_BAND_BYTES = 1 << 16
#: Padding, so that the CPU does not take a load of one state to depend on a store to another.
_SKEW = 272
_TYPICAL_THREADS = 4


def emit_loop_kernel(e: LoopEmitter, loop: Loop, task: Value, tasks: Value) -> None:
    """A task takes a row-major range of the points. Along the vector axis, each is one band."""
    b, kernel, schedule = e.b, e.kernel, e.schedule
    across, lanes = schedule.vector_axis, schedule.widths
    outer = [axis for axis in kernel.axes if axis is not across]
    length, others = limit(across) if across else 1, product(map(limit, outer))
    width, is_wide = b.const(I64, lanes.main), b.const(BOOL, False)
    if schedule.steps_across_columns:
        width = _band_width(e, loop, e.size(length), e.size(others), lanes)
        is_wide = width > lanes.main
    bands = (e.size(length) + width - 1) // width
    begin, end = abi.share(e.size(others) * bands, task, tasks)
    with b.loop(end, start=begin) as point, ExitStack() as nest:
        point, number = _divmod(point, bands)
        for axis in reversed(outer):
            point, i = _divmod(point, e.size(limit(axis)))
            nest.enter_context(e.at(axis, i))
        first = number * width
        last = b.min(first + width, e.size(length))
        if across and schedule.steps_across_columns:
            with b.if_(is_wide), e.streaming():
                e.run_band(
                    loop, across, first, last, lanes._replace(main=lanes.tail, wide=lanes.main)
                )
            nest.enter_context(b.else_())
        for _ in e.sweep(across, first, last, lanes) if across else [None]:
            e.run_point(loop)


def _band_width(e: Emitter, loop: Loop, length: Value, others: Value, lanes: Widths) -> Value:
    """As wide as still gives each thread a band, as memory is fastest in whole rows."""
    b, (data, _, tasks) = e.b, e.b.arguments
    threads = abi.threads(abi.CONTEXT.at(data.pointing_to(PTR)[0]))
    threads = b.min(b.select(threads > 0, threads, _TYPICAL_THREADS), tasks)
    for_each = (threads + others - 1) // others
    most = for_each * _widest_band(loop)
    bands = (length + most - 1) // most * for_each
    return ((length + bands - 1) // bands + lanes.main - 1) & -lanes.main


def _widest_band(loop: Loop) -> int:
    return _BAND_BYTES // max(sum(x.dtype.itemsize for x in loop.states), 1) & -64


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    x, y = x.to(U64), y.to(U64)
    return (x // y).to(I64), (x % y).to(I64)


class LoopEmitter(Emitter):
    """One that can also run `Loop` nodes."""

    #: In a while loop whose elements are lanes, those that have not finished.
    _running: Value | None = None

    def run_point(self, loop: Loop) -> None:
        self.iterate(loop, self.kernel.stores_at_steps())
        self._store_finals()

    def run_band(self, loop: Loop, across: Symbol, start: Value, end: Value, lanes: Widths) -> None:
        """Each step for all the band's vectors in turn, so that memory is read in long runs."""
        b, stores = self.b, self.kernel.stores_at_steps()
        sweep = partial(self.sweep, across, start, end, lanes)
        finals, count = self.finals(loop), self.size(limit(loop.axis))
        types = [abi.memory_type(state.dtype) for state in loop.states]
        kept = [b.array(type, _widest_band(loop) + _SKEW) for type in types]

        def place(n: int) -> Value:
            return kept[n] + (self.symbols[across] - start)

        def save(n: int, value: Value) -> None:
            place(n).store(value.to(types[n]))

        def saved(n: int) -> Value:
            state = loop.states[n]
            return place(n).load(self.width(state)).to(abi.register_type(state.dtype))

        for _ in sweep():
            for n in finals:
                save(n, self._first(loop, n))
        with b.if_(count > 0), self.scope(None):
            for _ in sweep():
                for n in sorted(set(range(len(kept))) - set(finals)):
                    save(n, self._first(loop, n))
            roots = [*loop.next, *(store.value for store in stores)]
            self.hoist(roots, [loop.axis, across])
            with b.loop(count) as step, self.at(loop.axis, step):
                self.hoist((x for x in accesses(loop, stores) if isinstance(x, Load)), [across])
                for _ in sweep():
                    self.values |= {state: saved(n) for n, state in enumerate(loop.states)}
                    new = self._next(loop)
                    for store in stores:
                        self.store(store)
                    for n, value in enumerate(new):
                        save(n, value)
                self.countdown.spend((end - start) // lanes.main + 1)
        for _ in sweep():
            self.values |= {x: saved(n).splat(self.width(x)) for n, x in finals.items()}
            self._store_finals()

    def _store_finals(self) -> None:
        stores = [x for x in self.kernel.stores if x not in self.kernel.stores_at_steps()]
        self.evaluate([store.value for store in stores])
        for store in stores:
            self.store(store)

    def iterate(self, loop: Loop, stores: Sequence[Store] = ()) -> None:
        b, finals = self.b, self.finals(loop)
        states = {n: b.variable(self._first(loop, n)) for n in finals}
        if loop.stops:
            running = self._mask(self._first(loop, 0))
        with b.if_(running.any() if loop.stops else self.size(limit(loop.axis)) > 0):
            with self.scope(self.lanes):
                others = (n for n in range(loop.stops, len(loop.states)) if n not in finals)
                carried = states | {n: b.variable(self._first(loop, n)) for n in others}
                self.hoist([*loop.next, *(store.value for store in stores)], [loop.axis])
                if loop.stops:
                    self._while(loop, carried, running)
                else:
                    self._for(loop, carried, stores)
        self.values[loop] = b.poison(BOOL)
        self.values |= {x: states[n].value.splat(self.width(x)) for n, x in finals.items()}

    def _first(self, loop: Loop, n: int) -> Value:
        return self.evaluate([loop.first[n]])[0].splat(self.width(loop.states[n]))

    def _next(self, loop: Loop) -> list[Value]:
        pairs = zip(self.evaluate(loop.next), loop.states, strict=True)
        return [value.splat(self.width(state)) for value, state in pairs]

    def _mask(self, running: Value) -> Value:
        """Lanes past the end of the axis, or that an outer loop has finished, might never stop."""
        if running.type.lanes > 1 and self._running is not None:
            return running & self._running
        if running.type.lanes > 1 and self.lanes and self.lanes.live is not None:
            return running & self.lanes.mask(self.b)
        return running

    def _for(self, loop: Loop, states: dict[int, Variable], stores: Sequence[Store]) -> None:
        b, count, streams = self.b, self.size(limit(loop.axis)), Streams(self, loop, stores)
        with b.loop(count, step=STRIP) as begin:
            end = begin + b.min(count - begin, STRIP)
            with streams.strip(begin, end), b.loop(end, start=begin) as i, self.at(loop.axis, i):
                self.values |= {loop.states[n]: state.value for n, state in states.items()}
                streams.load()
                new = self._next(loop)
                streams.store()
                for n, state in states.items():
                    state.value = new[n]
            self.countdown.spend(end - begin)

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
            self.values |= {loop.states[n]: state.value for n, state in states.items()}
            new = self._next(loop)
            for n, state in states.items():
                is_kept = n in finals and running.type.lanes > 1
                state.value = b.select(running, new[n], state.value) if is_kept else new[n]
            mask.value &= -new[0].to(word)
            with b.if_(~(mask.value < 0).any()):
                b.goto(end)
            self.countdown.spend()
        self._running = outer
