"""Measures the temporaries whose sizes depend on data, in a launch before the loop's own.

The inspector is a program slice of a step: its checks and its scalar statements, as far as they
need nothing that the loop writes. It finds the most elements that any step will ask for.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from ....ir.dtypes import I64
from ....ir.expr import LoopCounter, Size, Symbol, call, symbol, symbols_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import (
    Allocate,
    Check,
    Conditional,
    Launch,
    Let,
    Read,
    Release,
    Repeat,
    Step,
    Traffic,
    Work,
    with_scratch,
)
from .conditions import emit_condition
from .effects import allocated, written
from .extents import Extents
from .grid import Grid
from .launch import DeviceLoop
from .steps import StepEmitter

#: In elements. It stands for any greater size, and for one that overflows.
_TOO_MANY = 1 << 40


@dataclass(frozen=True)
class Measure(Work):
    """Raises the one element of `most` to `elements`, atomically."""

    most: Buffer
    elements: Size

    def writes(self) -> list[Traffic]:
        return Traffic.whole(self.most)

    def lines(self) -> Iterator[str]:
        yield f"measure {self.most.name}, {self.elements}"


class Inspector:
    def __init__(self, grid: Grid, extents: Extents) -> None:
        self._grid, self._extents, loop = grid, extents, grid.loops[0]
        #: The temporaries that it measures, and the most elements that any of them has.
        self.measured: set[Buffer] = set()
        self.room = symbol(f"{loop.control}.room", 0, _TOO_MANY)
        self._most = k.dense_buffer("room", "temporary", I64, ())
        own = set(allocated(loop.body))
        #: The memory whose contents the slice does not know.
        self._unknown = (written(loop.body) - own) | {x for x in own if x.shape}
        (self._slice,) = self._sliced([loop], set())

    def steps(self, threads: Size) -> list[Step]:
        """They give `room` its value."""
        clear = Launch(Kernel((), (Store(self._most, 0, k.const(I64, 0)),)))
        emitter = _Emitter(self._slice, self._grid, threads, {})
        nothing = self._slice.with_blocks(lambda _: [])  # It does none of fusion's work.
        launch = DeviceLoop(nothing, self._slice, threads, emitter.emit(), emitter.failures, None)
        return with_scratch([self._most], [clear, launch, Read(self.room, self._most)])

    def _sliced(self, steps: list[Step], known: set[Symbol]) -> list[Step]:
        """What follows a check that it cannot make may rely on that check, and so is left out."""
        kept, known, is_safe = list[Step](), set(known), True
        for step in steps:
            if is_safe and (new := self._kept(step, known)):
                kept.append(new)
                known |= {new.symbol} if isinstance(new, Let | Read) else set()
            else:
                is_safe &= not isinstance(step, Check)
                self._unknown |= written([step])
                kept += self._measures(step, known)
        return kept

    def _kept(self, step: Step, known: set[Symbol]) -> Step | None:
        def knows(*sizes: Size) -> bool:
            return (symbols_of(*sizes) & self._extents.own) <= known

        match step:
            case Allocate(buffer) | Release(buffer) if not buffer.shape:
                return step
            case Check(size) | Let(_, size) if knows(size):
                return step
            case Read(_, buffer) if buffer not in self._unknown:
                return step
            case Launch(kernel) if kernel.is_parallel and not kernel.axes:
                used = {x.memory for x in kernel.buffers()}
                return step if used.isdisjoint(self._unknown) and knows(*kernel.symbols()) else None
            case Conditional(condition) if condition not in self._unknown:
                return step.with_blocks(lambda block: self._sliced(block, known))
            case Repeat(control=LoopCounter() as counter) if counter in self._grid.counters:
                return replace(step, body=self._sliced(step.body, known | {counter}), shared=())
        return None

    def _measures(self, step: Step, known: set[Symbol]) -> Iterator[Measure]:
        extents = self._extents.given(known)
        for buffer in allocated([step]):
            if isinstance(self._extents.elements(buffer.shape), int):
                continue
            elements = extents.elements(buffer.shape)
            if elements is not None and extents.depends_on_data(elements):
                self.measured.add(buffer)
                yield Measure(self._most, elements)


class _Emitter(StepEmitter):
    def _step(self, step: Step) -> None:
        if not isinstance(step, Measure):
            super()._step(step)
            return
        e, fits = self._emitter(), call("le", (step.elements, _TOO_MANY), 0, 1)
        elements = f"where({emit_condition(e, fits)}, i64({e.index(step.elements)}), {_TOO_MANY})"
        self.w.line(f"raise_to({self.w.parameter(step.most)}, {elements})")

    def _check(self, check: Check) -> None:
        """The loop itself will raise the error, unless an earlier one comes first."""
        with self.w.suite(f"if not {emit_condition(self._emitter(), check.condition)}"):
            self.w.line("return")
