"""Decides where each loop of the plan runs: across threads, on one thread, or on the host.

Where that depends on sizes, the plan gets both the launch and the host's loop, behind one test.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ....ir.expr import Size, total
from ....ir.shapes import Shape
from ....ir.sizes import all_of, floordiv, le, maximum, minimum
from ...kernel_ir.nodes import Buffer, dense_buffer
from ...kernel_ir.plan import (
    Allocate,
    Branch,
    Conditional,
    Exchange,
    Independent,
    InOrder,
    Launch,
    Length,
    Plan,
    Repeat,
    Resize,
    Step,
    Stride,
    Work,
    flattened,
    with_scratch,
)
from ...kernel_ir.transforms import unroll_short_reductions
from ..geometry import LONGEST_UNROLLED
from .cost import is_cheaper_alone, parallel_work
from .extents import Extents
from .grid import Grid
from .launch import DeviceLoop, PlacedLoop
from .steps import STEPS, StepEmitter

#: About as many as the largest GPUs hold at once.
_MOST_THREADS = 1 << 18
#: In bytes: the temporaries of all the threads, and those of any one.
_MOST_SCRATCH, _MOST_FOR_A_THREAD = 1 << 28, 1 << 20
_TOO_BIG = "its statements or temporaries are too big for one thread"


def offload_loops(plan: Plan) -> Plan:
    return replace(plan, steps=_block(plan.steps))


def _block(steps: list[Step], tested: frozenset[Shape] = frozenset()) -> list[Step]:
    """An enclosing loop's test has found the `tested` work to be too much for one thread."""
    return [new for step in steps for new in _placed(step, tested)]


def _placed(step: Step, tested: frozenset[Shape]) -> list[Step]:
    if isinstance(step, Repeat) and step.shared:
        return _placed_loop(step, tested)
    if isinstance(step, Conditional) and step.condition.kind != "scalar":
        nest = _Nest(step)
        if not nest.obstacle and nest.work and nest.pays() == 1:
            return nest.launch()
    return [step.with_blocks(partial(_block, tested=tested))]


def _placed_loop(loop: Repeat, tested: frozenset[Shape]) -> list[Step]:
    nest = _Nest(loop)
    if nest.obstacle:
        return [_on_host(loop, nest.obstacle, tested)]
    work = frozenset(x for x in nest.work if not all(isinstance(size, int) for size in x))
    if (pays := nest.pays()) == 1:
        return nest.launch()
    if pays == 0 or (work and work == tested and not nest.grid.counters):
        return [_on_host(loop, _TOO_BIG, tested)]
    return [Branch(pays, nest.launch(), [_on_host(loop, _TOO_BIG, work)], may_overflow=True)]


def _on_host(loop: Repeat, reason: str, tested: frozenset[Shape]) -> Repeat:
    order = f"in order, as {loop.order.reason}, and " if isinstance(loop.order, InOrder) else ""
    placement = f"{order}on the host, which launches each statement, as {reason}"
    return PlacedLoop(**vars(loop.with_blocks(partial(_block, tested=tested))), placement=placement)


class _Nest:
    """A loop or a branch, as it would run on the GPU."""

    def __init__(self, step: Step) -> None:
        (self.root,) = _simplified([step])
        self.fused, self.extents = step, Extents(step)
        self.grid = Grid.of(self.root, self.extents)
        #: What a thread would run, in the forms that the host would choose from.
        self.body = self.grid.loops[-1].body if len(self.grid.loops) > 1 else [step]
        if len(self.grid.loops) == 1:
            (self.body,) = step.blocks()
        self.work = list(parallel_work(self.body))
        self.strides = [x for x in flattened([step]) if isinstance(x, Stride)]
        allocated = (x.buffer for x in flattened([self.root]) if isinstance(x, Allocate))
        rooms = {x: self.extents.elements(x.shape) for x in allocated if _has_axes(x)}
        #: The most elements of each temporary.
        self.rooms = {x: room for x, room in rooms.items() if room is not None}
        self.scratch_bytes = total(room * x.dtype.itemsize for x, room in self.rooms.items())
        self.obstacle = next(self._obstacles(is_bounded=rooms == self.rooms), "")

    def _obstacles(self, is_bounded: bool) -> Iterator[str]:
        for step in flattened([self.root]):
            if isinstance(step, Resize | Length | Exchange):
                yield "it changes the length of a vector or a list"
            elif not isinstance(step, STEPS):
                what = step.label if isinstance(step, Work) else type(step).__name__.lower()
                yield f"a thread cannot run its {what}"
        if not is_bounded:
            yield "nothing bounds the size of an array that it makes"
        if not self.grid.counters and any(self.extents.elements(x) is None for x in self.work):
            yield "nothing bounds the size of its statements"

    @property
    def threads(self) -> Size:
        room = maximum(floordiv(_MOST_SCRATCH, maximum(self.scratch_bytes, 1)), 1)
        return minimum(self.grid.steps, _MOST_THREADS, room) if self.grid.counters else 1

    def pays(self) -> Size:
        is_scalar = all(not space for space in self.work)
        return all_of(
            1 if is_scalar else is_cheaper_alone(self.body, self.extents, maximum(self.threads, 1)),
            le(self.scratch_bytes, _MOST_FOR_A_THREAD),
        )

    def launch(self) -> list[Step]:
        threads, (nest,) = self.threads, self._described([self.root])
        scratch = {
            x: dense_buffer(f"{x.name}.scratch", "temporary", x.dtype, (room, threads))
            for x, room in self.rooms.items()
        }
        emitter = StepEmitter(nest, self.grid, threads, scratch)
        step = DeviceLoop(self.fused, nest, threads, emitter.emit(), emitter.failures)
        table = [step.failures.table] if step.failures.kinds else []
        return [*self.strides, *with_scratch([*scratch.values(), *table], [step])]

    def _described(self, steps: list[Step]) -> list[Step]:
        inner = (x.with_blocks(self._described) for x in steps)
        return [
            PlacedLoop(**vars(x), placement=self._placement(x)) if isinstance(x, Repeat) else x
            for x in inner
        ]

    def _placement(self, loop: Repeat) -> str:
        counters = self.grid.counters
        if loop.control in counters:
            is_inner = loop.control is not counters[0]
            return "GPU threads share its steps" + ", in one grid with the outer loop's" * is_inner
        where = "in each thread" if counters else "on one GPU thread"
        if not isinstance(loop.order, Independent):
            return f"in order {where}, as {loop.order.reason}"
        if counters:
            return f"in order {where}, as it is not a rectangular, perfect nest with the outer loop"
        return f"in order {where}, as it is too short to pay for a launch"


def _simplified(steps: list[Step]) -> list[Step]:
    """A thread keeps only the checked version of a loop, and the host passes it strides."""
    new: list[Step] = []
    for step in steps:
        match step:
            case Branch(otherwise=otherwise, may_overflow=True):
                new += _simplified(otherwise)
            case Launch(kernel):
                new.append(Launch(unroll_short_reductions(kernel, LONGEST_UNROLLED)))
            case Stride():
                pass
            case _:
                new.append(step.with_blocks(_simplified))
    return new


def _has_axes(buffer: Buffer) -> bool:
    return bool(buffer.shape) and not buffer.is_unsized
