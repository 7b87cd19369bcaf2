"""The steps of a plan as the code of one GPU thread. `codegen/host.py` is its counterpart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from ....ir import shapes
from ....ir.dtypes import I64
from ....ir.expr import LoopCounter, Size, Symbol, bounds, call, index, product, symbols_of
from ....ir.sizes import ceildiv
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Count, Kernel, Store
from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import (
    Allocate,
    Branch,
    Check,
    Conditional,
    Launch,
    Let,
    Read,
    Release,
    Repeat,
    RoutineCall,
    Step,
    Total,
    flattened,
)
from ..source import DeviceKernel, Source
from ..writer import literal
from .conditions import emit_condition
from .effects import allocated, written
from .grid import Grid, trip_count
from .routines import ROUTINES
from .statements import Column, Home, Register, SerialEmitter
from .status import STATUS, Failure, Failures

#: Small blocks spread even a short loop over many multiprocessors, and can still fill each.
_BLOCK = 64
#: An innermost loop of at most so many steps need not poll.
_SHORT_LOOP = 64


class StepEmitter:
    def __init__(
        self, nest: Step, grid: Grid, threads: Size, scratch: Mapping[Buffer, Buffer]
    ) -> None:
        """For each temporary with axes, `scratch` has a matrix with a column for each thread."""
        self.w, self._grid, self._threads, self._scratch = Source(), grid, threads, scratch
        self._symbols: dict[Symbol, str] = {}
        self._homes: dict[Buffer, Home] = {}
        #: What each selection has counted, by its position.
        self._counts: dict[Symbol, str] = {}
        self._nest, words = nest, 1 + max(map(_shown_symbols, flattened([nest])))
        self.failures = Failures([], k.dense_buffer("failures", "temporary", I64, (threads, words)))
        self._thread = self.w.let("thread", f"block() * {_BLOCK} + thread()")
        self._point, self._laps = self.w.let("step", self._thread), self.w.let("laps", "i64(0)")
        for buffer, matrix in scratch.items():
            column = self.w.let(buffer.name, f"advance({self.w.parameter(matrix)}, {self._thread})")
            self._homes[buffer] = Column(column, self.w.parameter(threads))

    def emit(self) -> DeviceKernel:
        if not self._grid.counters:
            self._run_alone()
            return self.w.finish(1, block=1)
        self._load_scalars()
        with self._each_point():
            self._block([self._nest])
        return self.w.finish(ceildiv(self._threads, _BLOCK), block=_BLOCK)

    def _run_alone(self) -> None:
        scalars = self._load_scalars()
        self._block([self._nest])
        for buffer, register in scalars.items():
            del self._homes[buffer]
            self._emitter().store(Store(buffer, 0, k.load(buffer, 0, {})), register.name)

    def _load_scalars(self) -> dict[Buffer, Register]:
        """Those from outside get registers too. It gives the ones that must be stored back."""
        steps, own, changed = (
            flattened([self._nest]),
            allocated([self._nest]),
            written([self._nest]),
        )
        registers = {}
        for buffer in dict.fromkeys(x for step in steps for x in step.buffers()):
            is_raced = buffer in changed and self._grid.counters
            if not (buffer.shape or buffer in own or is_raced):
                registers[buffer] = Register(self.w.let(buffer.name, self._scalar(buffer)))
        self._homes |= registers
        return {buffer: register for buffer, register in registers.items() if buffer in changed}

    @contextmanager
    def _each_point(self) -> Iterator[None]:
        """A grid-stride loop."""
        w, threads = self.w, self.w.parameter(self._threads, "threads")
        with w.suite(f"if {self._thread} >= {threads}"):
            w.line("return")
        with w.suite(f"while {self._point} < {w.parameter(self._grid.steps, 'steps')}"):
            indices = self._emitter().unravel(self._point, self._grid.shape)
            for loop, counter, i in zip(
                self._grid.loops, self._grid.counters, indices, strict=True
            ):
                self._define(counter, f"{i} + {w.parameter(loop.span[0])}" if loop.part else i)
            yield
            w.line(f"{self._point} += {threads}")
            if self.failures.kinds:
                self._poll()

    def _block(self, steps: list[Step]) -> None:
        outside = dict(self._symbols), dict(self._homes), dict(self._counts)
        self._steps(steps)
        self._symbols, self._homes, self._counts = outside

    def _steps(self, steps: list[Step]) -> None:
        for step in steps:
            self._step(step)

    def _step(self, step: Step) -> None:
        match step:
            case Check():
                self._check(step)
            case Allocate(buffer):
                self._allocate(buffer)
            case Release(buffer):
                if not buffer.shape:
                    del self._homes[buffer]
            case Let(symbol, value):
                self._define(symbol, self._emitter().index(value))
            case Read(symbol, buffer):
                self._define(symbol, self._scalar(buffer))
            case Total(symbol, position):
                self._define(symbol, self._counts[position])
            case Launch(kernel):
                count = self._emitter(kernel).emit()
                if count and isinstance(kernel.kind, Count):
                    self._counts[kernel.kind.position] = count
            case RoutineCall(routine):
                ROUTINES[routine](self._emitter(), step)
            case Conditional(condition, then, otherwise):
                self._either(self._scalar(condition), then, otherwise)
            case Branch(condition, then, otherwise):
                self._either(emit_condition(self._emitter(), condition), then, otherwise)
            case Repeat():
                self._repeat(step)
            case _:
                raise AssertionError(f"a thread cannot run a {type(step).__name__}")

    def _emitter(self, kernel: Kernel | None = None) -> SerialEmitter:
        """With no kernel, it is for sizes and scalars."""
        return SerialEmitter(
            kernel or Kernel((), ()), self.w, self._symbols, self._homes, self._poll
        )

    def _scalar(self, buffer: Buffer) -> str:
        node = k.load(buffer, 0, {})
        assert isinstance(node, k.Load)
        return self._emitter().load(node)

    def _define(self, symbol: Symbol, value: str) -> None:
        self._symbols[symbol] = self.w.let(symbol.text, f"i64({value})")

    # Control flow

    def _entering(self, condition: str, block: list[Step], other: Iterable[Step] = ()) -> str:
        """The test for running `block`, and not the `other`."""
        return condition

    def _either(self, condition: str, then: list[Step], otherwise: list[Step]) -> None:
        with self.w.suite(f"if {self._entering(condition, then, otherwise)}"):
            self._block(then)
        if otherwise:
            with self.w.suite("else"):
                self._block(otherwise)

    def _repeat(self, loop: Repeat) -> None:
        with self._each_step(loop):
            self._block(loop.body)
            for state, spare in loop.states:  # They may be laid out differently, so cannot swap.
                i = index("i", product(state.shape))
                self._emitter(Kernel((i,), (Store(state, i, k.load(spare, i, {})),))).emit()

    @contextmanager
    def _each_step(self, loop: Repeat) -> Iterator[None]:
        w, control = self.w, loop.control
        if not isinstance(control, LoopCounter):
            with w.suite(f"while {self._entering(self._scalar(control), loop.body)}"):
                self._poll()
                yield
        elif control in self._grid.counters:
            if control is self._grid.counters[0] or bounds(trip_count(loop))[0] > 0:
                yield
            else:
                with w.suite(f"if {w.parameter(trip_count(loop))} > 0"):
                    yield
        else:
            start, stop = map(self._emitter().index, loop.span)
            i = self._symbols[control] = w.let("i", f"i64({start})")
            with w.suite(f"while {self._entering(f'{i} < {stop}', loop.body)}"):
                if not loop.is_innermost or bounds(trip_count(loop))[1] > _SHORT_LOOP:
                    self._poll()
                yield
                w.line(f"{i} += 1")
            del self._symbols[control]

    def _poll(self) -> None:
        self.w.line(f"{self._laps} += 1")
        arguments = f"{self.w.parameter(STATUS)}, {self._point}, {self._laps}"
        with self.w.suite(f"if is_cancelled({arguments})"):
            self.w.line("return")

    def _check(self, check: Check) -> None:
        w, (kinds, table) = self.w, self.failures
        symbols = tuple(x for x in self._symbols if x in symbols_of(*check.sizes))
        if (failure := Failure(check.error, check.message, check.sizes, symbols)) not in kinds:
            kinds.append(failure)
        with w.suite(f"if not {emit_condition(self._emitter(), check.condition)}"):
            record = [str(kinds.index(failure)), *(self._symbols[x] for x in symbols)]
            place = f"{w.parameter(table)}, {self._thread} * {table.shape[1]}"
            w.line(f"fail({w.parameter(STATUS)}, {self._point}, {place}, {', '.join(record)})")
            w.line("return")

    # Memory

    def _allocate(self, buffer: Buffer) -> None:
        w, shape = self.w, buffer.shape
        if not shape:
            self._homes[buffer] = Register(w.let(buffer.name, literal(buffer.dtype, 0)))
        elif buffer in self._scratch and self._emitter().varies(elements := product(shape)):
            # The room was found by exact arithmetic, which says nothing of a size that wraps.
            fits = call("le", (elements, self._scratch[buffer].shape[0]), 0, 1)
            too_big = f"a tensor of shape {shapes.holes(shape)} is too big"
            self._check(Check(fits, "ValueError", too_big, shape))


def _shown_symbols(step: Step) -> int:
    """The most that its error's message needs."""
    if isinstance(step, Allocate):
        return len(symbols_of(*step.buffer.shape))
    return len(symbols_of(*step.sizes)) if isinstance(step, Check) else 0
