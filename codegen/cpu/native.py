"""The host of a plan with loops or branches, which is native code in its own right.

It is compiled for each level, and goes through LLVM's whole pipeline. A kernel that threads cannot
share is emitted in place, so scalars live in registers and a step costs no launch.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from ...ir.expr import LoopCounter, bounds, product
from .. import abi
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Selection
from ..kernel_ir.nodes import Buffer, limit
from ..kernel_ir.plan import Conditional, Plan, Repeat, Step, Work, flattened
from ..llvm import BOOL, I64, Function, Record, Value
from ..scalar.integers import CheckedIntegers
from .emit.loops import emit_share
from .emit.recurrences import LoopEmitter
from .host import CpuHost, stack_bytes
from .levels import Level
from .planning.launches import ScheduledLaunch
from .tasks import Numbers

#: An innermost loop of at most so many steps need not count them toward the next poll.
_SHORT_LOOP = 64


def is_native(plan: Plan) -> bool:
    """A loop of checks alone does not make it so."""
    steps = flattened(plan.steps)
    return any(isinstance(x, Conditional) or (isinstance(x, Repeat) and x.shared) for x in steps)


class NativeHost(CpuHost):
    def __init__(self, b: Function, plan: Plan, level: Level) -> None:
        super().__init__(b, plan, [level])
        self.level, self.countdown = level, abi.Countdown(self.b, self.poll)
        loops = (x for x in flattened(plan.steps) if isinstance(x, Repeat))
        swapped = {x for loop in loops for pair in loop.states for x in pair}
        buffers = dict.fromkeys(x for step in flattened(plan.steps) for x in step.buffers())
        #: Buffers that are written share no memory, but for a state and its spare, and for lists.
        self._alias_tags = {
            x: "lists" if x.storage else f"buffer{n}"
            for n, x in enumerate(buffers)
            if x not in swapped
        }
        #: In a loop, the temporaries that keep their memory until the outermost ends.
        self._kept: dict[Buffer, None] | None = None
        #: The bytes that each of them has.
        self._capacities: dict[Buffer, Value] = {}

    def tune(self) -> None:
        self.b.optimise_fully()

    def block(self, steps: Iterable[Step]) -> None:
        """So `symbols` holds only the sizes that are in scope."""
        outside = dict(self.symbols)
        super().block(steps)
        self.symbols.clear()
        self.symbols |= outside

    # Loops

    def repeat(self, step: Repeat) -> None:
        with self.keeping_memory():
            super().repeat(step)

    @contextmanager
    def keeping_memory(self) -> Iterator[None]:
        if self._kept is not None:
            yield
            return
        kept = self._kept = {}
        yield
        self._kept = None
        for buffer in kept:
            self.release(buffer)

    @contextmanager
    def each_step(self, step: Repeat) -> Iterator[None]:
        """A poll is a call that LLVM knows nothing of, so an innermost loop goes in strips."""
        b, control = self.b, step.control
        if not isinstance(control, LoopCounter):
            with b.while_(lambda: self.integer(control).ne(0)):
                yield
                self.countdown.spend()
            return
        with self.counted(step, control, *self.span(step)):
            yield

    def span(self, step: Repeat) -> tuple[Value, Value]:
        return self.size(step.span[0]), self.size(step.span[1])

    @contextmanager
    def counted(
        self, step: Repeat, counter: LoopCounter, start: Value, stop: Value
    ) -> Iterator[None]:
        in_strips = step.is_innermost and bounds(counter.count)[1] > _SHORT_LOOP
        with (self.countdown.loop if in_strips else self.b.loop)(stop, start=start) as i:
            self.symbols[counter] = i
            yield
            del self.symbols[counter]
            if not step.is_innermost:
                self.countdown.spend()

    # Memory

    def allocate(self, buffer: Buffer) -> Value:
        if self._kept is None or stack_bytes(buffer):
            return super().allocate(buffer)
        b, owner, checked = self.b, self.owner(buffer), CheckedIntegers(self.b, self.symbols)
        if buffer not in self._capacities:
            self._capacities[buffer] = b.array(I64, 1)
        capacity, size = (
            self._capacities[buffer],
            checked(product(buffer.shape) * buffer.dtype.itemsize),
        )
        room = b.select(owner.value.eq(0), -1, capacity.load())
        with b.if_(checked.overflowed | (size > room), rare=True):
            super().release(buffer)
            super().allocate(buffer)
            capacity.store(size)
        return owner.value

    def release(self, buffer: Buffer) -> None:
        if self._kept is None:
            super().release(buffer)
        else:
            self._kept[buffer] = None

    def clears(self, kernel: Kernel) -> Value:
        """In a loop, a buffer keeps its pages, and may have swapped memory with an argument."""
        return super().clears(kernel) if self._kept is None else self.b.const(BOOL, False)

    def scalar(self, buffer: Buffer, tensor: Record) -> Value:
        return self._copy_of(buffer, tensor["data"])

    def shared(self, buffer: Buffer) -> Value:
        """A task gets a copy of a scalar, whose own address would keep it out of a register."""
        address = self.pointer(buffer)
        return address if buffer.shape else self._copy_of(buffer, address)

    def _copy_of(self, buffer: Buffer, address: Value) -> Value:
        copy = self.b.array(type := abi.memory_type(buffer.dtype), 1)
        copy.store(address.pointing_to(type).load())
        return copy

    # Kernels

    def run(self, step: Work) -> None:
        if not isinstance(step, ScheduledLaunch):
            super().run(step)
            self.poll()
            return
        is_small = self._kept is not None and step.tasks(Numbers(lambda x: bounds(x)[1])) == 1
        if (step.best.shared_axes and not is_small) or isinstance(step.kernel.kind, Selection):
            super().run(step)
        else:
            self._inline(step)
        if step.kernel.axes or k.reductions(k.walk(step.kernel.roots)):
            self.countdown.spend(step.tasks(self.numbers))

    def _inline(self, step: ScheduledLaunch) -> None:
        b = self.b
        schedule = replace(
            step.schedules[self.level], streams=0, steps_across_columns=False, is_banded=0
        )
        kernel, zero, one = schedule.kernel, b.const(I64, 0), b.const(I64, 1)
        with self.unless_empty(map(limit, kernel.axes)):
            pointers = {
                x: self.pointer(x).pointing_to(abi.memory_type(x.dtype)) for x in kernel.buffers()
            }
            symbols = {x: self.size(x) for x in kernel.symbols()}
            e = LoopEmitter(b, schedule, pointers, symbols, self.countdown, self._alias_tags)
            emit_share(e, zero, one)
