"""The thread's side of `frame.py`.

Python has no `goto`. So a kernel that resumes goes down through its loops and branches to the
`Resize` that it left, and skips all else on the way. The resizes are numbered from 1, in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from itertools import pairwise

from ....ir.dtypes import I64
from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import Exchange, Length, Resize, Step, flattened
from ..source import DeviceKernel
from ..writer import literal
from .frame import FINISHED, RESUME, Frame
from .grid import Grid
from .statements import Column, Register
from .steps import StepEmitter


class CoroutineEmitter(StepEmitter):
    def __init__(self, nest: Step, scratch: Mapping[Buffer, Buffer], frame: Frame) -> None:
        super().__init__(nest, Grid(), 1, scratch)
        w, self._frame = self.w, frame
        #: The resize to go to, and 0 from there on.
        self._goal = w.let("goal", w.parameter(RESUME))
        #: How many resizes have been emitted.
        self._resizes = 0
        #: The variables for the address, the length and the capacity of each vector.
        self._vectors = {
            x.storage: [w.let("vector", w.parameter(y)) for y in x] for x in frame.vectors
        }
        self._homes |= {x: Column(names[0], "1") for x, names in self._vectors.items()}

    def emit(self) -> DeviceKernel:
        self._run_alone()
        self._leave(FINISHED)
        return self.w.finish(1, block=1)

    def _steps(self, steps: list[Step]) -> None:
        """The steps between two resizes are skipped together."""
        holders = [n for n, step in enumerate(steps) if _count_resizes([step])]
        cuts = sorted({0, *holders, *(n + 1 for n in holders), len(steps)})
        last = self._last_in(steps)
        for run in (steps[start:end] for start, end in pairwise(cuts)):
            may_skip = self._last_in(run) < last
            with self.w.suite(f"if {self._is_not_after(run)}") if may_skip else nullcontext():
                super()._steps(run)

    def _step(self, step: Step) -> None:
        match step:
            case Length(symbol, storage):
                self._define(symbol, self._vectors[storage][1])
            case Exchange(first, second):
                x, y = (", ".join(self._vectors[storage]) for storage in (first, second))
                self.w.line(f"{x}, {y} = {y}, {x}")
            case Resize(view):
                self._resize(view)
            case _:
                super()._step(step)

    def _entering(self, condition: str, block: list[Step], other: Iterable[Step] = ()) -> str:
        if not _count_resizes([*block, *other]):
            return condition
        return f"({self._is_not_after(block)} if {self._goal} else {condition})"

    def _resize(self, view: Buffer) -> None:
        w, (_, length, capacity) = self.w, self._vectors[view.memory]
        self._resizes += 1
        frame, variables = w.parameter(self._frame.memory), self._variables()
        with w.suite(f"if {self._goal}"):
            w.line(f"{self._goal} = i64(0)")
            for n, (name, zero) in enumerate(variables):
                w.line(f"{name} = restore({frame}, {self._frame.slot(n)}, {zero})")
        w.line(f"{length} = i64({self._emitter().index(view.shape[0])})")
        with w.suite(f"if {length} > {capacity}"):
            for n, (name, _) in enumerate(variables):
                w.line(f"save({frame}, {self._frame.slot(n)}, {name})")
            self._leave(self._resizes)

    def _variables(self) -> list[tuple[str, str]]:
        """Those in scope, each with a value of its type."""
        sizes = [*self._symbols.values(), *self._counts.values()]
        return [(name, literal(I64, 0)) for name in sizes] + [
            (home.name, literal(x.dtype, 0))
            for x, home in self._homes.items()
            if isinstance(home, Register)
        ]

    def _leave(self, point: int) -> None:
        words = [f"i64({point})"]
        for pointer, *sizes in self._vectors.values():
            words += [f"address({pointer})", *sizes]
        for n, word in enumerate(words):
            self.w.line(f"{self.w.parameter(self._frame.memory)}[{n}] = {word}")
        self.w.line("return")

    def _last_in(self, coming: list[Step]) -> int:
        return self._resizes + _count_resizes(coming)

    def _is_not_after(self, coming: list[Step]) -> str:
        return f"{self._goal} <= {self._last_in(coming)}"


def _count_resizes(steps: Iterable[Step]) -> int:
    return sum(isinstance(x, Resize) for x in flattened(steps))
