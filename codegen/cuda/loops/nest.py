"""A loop or a branch as it would run on the GPU: its threads, its memory, and whether it pays."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ....ir.expr import Size, total
from ....ir.sizes import all_of, floordiv, le, maximum, minimum
from ...kernel_ir.nodes import Buffer, dense_buffer
from ...kernel_ir.plan import (
    Branch,
    Independent,
    Launch,
    Length,
    Release,
    Repeat,
    Step,
    Stride,
    flattened,
    with_scratch,
)
from ...kernel_ir.transforms import unroll_short_reductions
from ..geometry import LONGEST_UNROLLED
from .coroutine import CoroutineEmitter
from .cost import is_cheaper_alone, parallel_work
from .effects import allocated, changed_vectors
from .extents import Extents
from .frame import Frame
from .grid import Grid
from .inspector import Inspector
from .launch import DeviceLoop, PlacedLoop
from .steps import StepEmitter

#: About as many as the largest GPUs hold at once.
_MOST_THREADS = 1 << 18
#: In bytes: the temporaries of all the threads, and those of any one.
_MOST_SCRATCH, _MOST_FOR_A_THREAD = 1 << 28, 1 << 20


class Unfit(Exception):
    """Why no thread can run a nest."""


class Nest:
    def __init__(self, step: Step) -> None:
        """Raises `Unfit`."""
        self._fused, self._invariants = step, _invariants(step)
        (self._root,) = _simplified([step], self._invariants)
        self._extents = extents = Extents(step).given({x.symbol for x in self._invariants})
        self.grid = Grid.of(self._root, extents)
        #: What a thread would run, in the versions that the host would choose from.
        self._body = self.grid.loops[-1].body if len(self.grid.loops) > 1 else [step]
        if len(self.grid.loops) == 1:
            (self._body,) = step.blocks()
        #: The iteration spaces in it that launches would share out.
        self.work = list(parallel_work(self._body))
        unbounded = (x for x in self.work if extents.elements(x) is None)
        if not self.grid.loops and not all(extents.depends_on_data(*x) for x in unbounded):
            raise Unfit("nothing bounds the size of its statements")
        self._own = allocated([self._root])
        inspector = Inspector(self.grid, extents) if self.grid.loops else None
        self._inspector = inspector if inspector and inspector.measured else None
        #: The most elements of each temporary.
        self._rooms = {x: self._room(x) for x in self._own if x.shape and not x.is_unsized}
        self._scratch_bytes = total(room * x.dtype.itemsize for x, room in self._rooms.items())

    def _room(self, buffer: Buffer) -> Size:
        if self._inspector and buffer in self._inspector.measured:
            return self._inspector.room
        if (room := self._extents.elements(buffer.shape)) is None:
            raise Unfit("nothing bounds the size of an array that it makes")
        return room

    @property
    def threads(self) -> Size:
        room = maximum(floordiv(_MOST_SCRATCH, maximum(self._scratch_bytes, 1)), 1)
        return minimum(self.grid.steps, _MOST_THREADS, room) if self.grid.loops else 1

    def prologue(self) -> list[Step]:
        """It defines the sizes that `pays` and `launch` use."""
        if not self._inspector:
            return [*self._invariants]
        return [*self._invariants, *self._inspector.steps(minimum(self.grid.steps, _MOST_THREADS))]

    def pays(self) -> Size:
        """A measured size may be that of one step alone, so it only makes the threads fewer."""
        fits = le(self._scratch_bytes, _MOST_SCRATCH if self._inspector else _MOST_FOR_A_THREAD)
        if not any(self.work):
            return fits
        threads = maximum(self.threads, 1)
        return all_of(is_cheaper_alone(self._body, self._extents, self.grid, threads), fits)

    def launch(self) -> list[Step]:
        threads, (nest,) = self.threads, self._described([self._root])
        scratch = {
            x: dense_buffer(f"{x.name}.scratch", "temporary", x.dtype, (room, threads))
            for x, room in self._rooms.items()
        }
        frame = Frame.of(nest) if changed_vectors(nest) else None
        emitter = (
            CoroutineEmitter(nest, scratch, frame)
            if frame
            else StepEmitter(nest, self.grid, threads, scratch)
        )
        step = DeviceLoop(self._fused, nest, threads, emitter.emit(), emitter.failures, frame)
        memory = [*scratch.values(), *([frame.memory] if frame else [])]
        memory += [step.failures.table] if step.failures.kinds else []
        lists = (Release(x) for x in self._own if x.is_unsized)
        return [*with_scratch(memory, [step]), *lists]

    def _described(self, steps: list[Step], in_loop: bool = False) -> list[Step]:
        """Within a loop, a fallback is the version that runs."""
        new: list[Step] = []
        for step in steps:
            is_loop = isinstance(step, Repeat)
            step = step.with_blocks(partial(self._described, in_loop=in_loop or is_loop))
            if isinstance(step, Repeat):
                step = replace(step, is_fallback=step.is_fallback and not in_loop)
                step = PlacedLoop(**vars(step), placement=self._placement(step))
            new.append(step)
        return new

    def _placement(self, loop: Repeat) -> str:
        counters = self.grid.counters
        if loop.control in counters[1:]:
            return "GPU threads share its steps, in one grid with the outer loop's"
        if loop.control in counters:
            after = ", after a launch that measures the arrays that they make"
            return "GPU threads share its steps" + after * bool(self._inspector)
        where = "in each thread" if counters else "on one GPU thread"
        if not isinstance(loop.order, Independent):
            return f"in order {where}, as {loop.order.reason}"
        if counters:
            return f"in order {where}, as it is not a rectangular, perfect nest with the outer loop"
        return f"in order {where}, as it is too short to pay for a launch"


def _invariants(nest: Step) -> list[Stride | Length]:
    """The sizes that only the host knows, and can give before the launch."""
    changed = changed_vectors(nest)
    found = (
        x
        for x in flattened([nest])
        if isinstance(x, Stride) or (isinstance(x, Length) and x.storage not in changed)
    )
    return list(dict.fromkeys(found))


def _simplified(steps: list[Step], hoisted: list[Stride | Length]) -> list[Step]:
    """A thread keeps only the general version of a loop."""
    new: list[Step] = []
    for step in steps:
        match step:
            case Branch(otherwise=otherwise, may_overflow=True):
                new += _simplified(otherwise, hoisted)
            case Launch(kernel):
                new.append(Launch(unroll_short_reductions(kernel, LONGEST_UNROLLED)))
            case _ if step not in hoisted:
                new.append(step.with_blocks(lambda block: _simplified(block, hoisted)))
    return new
