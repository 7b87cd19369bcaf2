"""The host side of an op on the CPU. It is compiled once, and picks each kernel's level."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property, partial

from ...ir.expr import Symbol, product
from ...ir.sizes import all_of, maximum, minimum
from .. import abi
from ..host import Host
from ..kernel_ir.analysis import longest
from ..kernel_ir.kernel import Count, Fill, Kernel
from ..kernel_ir.nodes import Buffer, limit
from ..kernel_ir.plan import Plan, Work
from ..llvm import BOOL, F64, I64, U8, Function, Module, Record, Value, Variable
from .cpuid import cpu_level
from .emit.block_tasks import MAX_SLOTS, emit_blocks, task_words
from .emit.loops import emit_task, task_data
from .levels import Level
from .planning import zeros
from .planning.blocks import Blocks
from .planning.launches import ScheduledLaunch
from .routines.calls import CpuCall
from .routines.dense_rows import copy_back, dense_rows
from .tasks import MAX_TASKS, Numbers

_STACK_BYTES = 256


class CpuHost(Host):
    def __init__(self, b: Function, plan: Plan, levels: Sequence[Level]) -> None:
        """`levels` go from the lowest up."""
        super().__init__(b, plan)
        self._levels = levels
        self.numbers = Numbers(
            self.size,
            real=lambda x: x.to(F64) if isinstance(x, Value) else b.const(F64, x),
            whole=lambda x: x.to(I64),
            min=b.min,
            max=b.max,
        )
        self._kernels = 0
        #: The tasks for all levels, by that for the highest.
        self._versions: dict[Function, list[Function]] = {}
        #: Those of each argument, in elements.
        self._strides: dict[Buffer, Value] = {}
        #: For each selection, its number of tasks and where each of them starts to fill.
        self._counts: dict[Symbol, tuple[Variable, Value]] = {}

    def emit(self) -> None:
        super().emit()
        self.tune()

    def tune(self) -> None:
        self.b.compile_quickly_if_long()

    def begin(self) -> None:
        self._level, lowest = allowed_level(self.context, self._levels), self._levels[0]
        message = f"this code needs {lowest.name}, which the CPU lacks or OPKILN_CPU rules out"
        self.fail_if(self._level < lowest.number, abi.ERRORS["RuntimeError"], message)

    def take_arguments(self, tensors: list[Record]) -> None:
        """Whether a copy pays may depend on the strides of all the arguments."""
        super().take_arguments(tensors)
        for buffer, condition in self.plan.copies.items():
            if not isinstance(condition, int):
                data = self.b.variable(self.pointers[buffer])
                with self.b.if_(self.size(buffer.strides[-1]).ne(1), rare=True):
                    with self.b.if_(self.size(condition).ne(0)):
                        data.value = self._place(buffer, tensors[buffer.position], rows=True)
                self.pointers[buffer] = data.value
                self._name_strides(buffer)

    def argument(self, buffer: Buffer, tensor: Record) -> Value:
        self._strides[buffer] = self.b.array(I64, max(len(buffer.shape), 1))
        data = self._place(buffer, tensor, rows=self.plan.copies.get(buffer) == 1)
        self._name_strides(buffer)
        return data

    def _place(self, buffer: Buffer, tensor: Record, rows: bool) -> Value:
        """Its data, or a copy that is aligned and, with `rows`, has a dense last axis."""
        b, itemsize = self.b, self.b.const(I64, buffer.dtype.itemsize)
        data = dense_rows(
            self.context.address,
            tensor.address,
            itemsize,
            self._strides[buffer],
            b.const(BOOL, rows),
        )
        with b.if_(data.ne(tensor["data"]), rare=True):
            message = f"cannot allocate a contiguous copy of {buffer.name}"
            self.fail_if(data.eq(0), abi.ERRORS["MemoryError"], message)
            self.owner(buffer).value = data
            self._leave_if_stopped()
        return data

    def _name_strides(self, buffer: Buffer) -> None:
        for axis, stride in enumerate(buffer.strides):
            if isinstance(stride, Symbol):
                self.symbols[stride] = self._strides[buffer][axis]

    def write_back(self, buffer: Buffer, tensor: Record) -> None:
        with self.b.if_(self.pointers[buffer].ne(tensor["data"]), rare=True):
            itemsize = self.b.const(I64, buffer.dtype.itemsize)
            copy_back(tensor.address, itemsize, self.pointers[buffer])

    def allocate(self, buffer: Buffer) -> Value:
        if size := stack_bytes(buffer):
            return self.b.array(U8, size)
        return super().allocate(buffer)

    def read(self, buffer: Buffer) -> Value:
        return self.pointer(buffer)

    def run(self, step: Work) -> None:
        match step:
            case ScheduledLaunch():
                self._launch(step)
            case Blocks():
                self._blocks(step)
            case CpuCall():
                with self.unless_empty(step.outputs[0].shape):
                    step.run(self)
            case _:
                raise AssertionError(f"a {type(step).__name__} has no schedule")

    def _launch(self, step: ScheduledLaunch) -> None:
        b, extents = self.b, map(limit, step.kernel.axes)
        match step.kernel.kind:
            case Count(position=position):
                if position not in self._counts:
                    self._counts[position] = b.variable(0), b.array(I64, MAX_TASKS + 1)
                tasks, starts = self._counts[position]
                tasks.value = 0
                with self.unless_empty(extents):
                    tasks.value = step.tasks(self.numbers)
                    self._run_kernel(step, tasks.value, starts)
            case Fill(position=position):
                tasks, starts = self._counts[position]
                with self.unless_empty([limit(position)]):
                    self._run_kernel(step, tasks.value, starts)
            case _:
                with self.unless_empty(extents), b.if_(~self.clears(step.kernel)):
                    self._run_kernel(step, step.tasks(self.numbers))

    def clears(self, kernel: Kernel) -> Value:
        """Whether it is a big fill of zeros, and the caller has done it."""
        b, buffers = self.b, zeros.cleared_buffers(kernel)
        if not buffers or (pays := all_of(*(zeros.pays(x, self.plan) for x in buffers))) == 0:
            return b.const(BOOL, False)
        done = b.variable(self.size(pays).ne(0))
        for buffer in buffers:
            with b.if_(done.value):
                size = self.size(zeros.size_in_bytes(buffer))
                done.value = abi.clear(self.context, self.pointer(buffer), size)
        return done.value

    def count(self, position: Symbol) -> Value:
        tasks, starts = self._counts[position]
        starts[0] = 0
        with self.b.loop(tasks.value) as task:
            starts[task + 1] += starts[task]
        return starts[tasks.value]

    def _blocks(self, step: Blocks) -> None:
        # Rows alone make blocks, even where no kernel has a point in them.
        points = maximum(*(minimum(1, *map(longest, map(limit, x.axes))) for x in step.replaces))
        with self.unless_empty([*map(limit, step.axes), points]):
            tasks = step.tasks(self.numbers)
            with task_words(self, step, tasks, self._slot_states) as words:
                self.run_best(partial(emit_blocks, blocks=step), words, tasks)

    @cached_property
    def _slot_states(self) -> Value:
        return self.b.array(I64, MAX_SLOTS)

    def shared(self, buffer: Buffer) -> Value:
        """Its address, for a kernel that runs as a task."""
        return self.pointer(buffer)

    def _run_kernel(self, step: ScheduledLaunch, tasks: Value, *counts: Value) -> None:
        kernel = step.best.kernel
        words = [*map(self.shared, kernel.buffers()), *map(self.size, kernel.symbols()), *counts]
        self.run_best(
            lambda module, name, level: emit_task(module, name, step.schedules[level]), words, tasks
        )

    def run_best(
        self, emit: Callable[[Module, str, Level], Function], words: list[Value], tasks: Value
    ) -> None:
        """Emit a task for each level, and run the best one that the CPU has.

        Repeated layers give the same code at the highest level, and then share the others too.
        """
        b, self._kernels = self.b, self._kernels + 1

        def version(level: Level) -> Function:
            return emit(b.module, f"{b.name}.kernel{self._kernels}.v{level.number}", level)

        if (best := version(self._levels[-1])) not in self._versions:
            self._versions[best] = [*map(version, self._levels[:-1]), best]
        task, *higher = map(b.address, self._versions[best])
        for level, code in zip(self._levels[1:], higher, strict=True):
            task = b.select(self._level >= level.number, code, task)
        self.run_tasks(task, words, tasks)

    def run_tasks(self, task: Value, words: Sequence[Value], tasks: Value) -> None:
        data = task_data(self.context.address, words)
        self.distribute(task, data, tasks)
        self._leave_if_stopped()

    def may_use_pool(self) -> Value:
        return self.b.const(BOOL, True)

    def distribute(self, task: Value, data: Value, tasks: Value) -> None:
        abi.run_tasks(self.b, self.context, task, data, tasks)

    def _leave_if_stopped(self) -> None:
        self.fail_if(abi.is_stopped(self.context), abi.STOPPED, abi.STOPPED_MESSAGE)


def allowed_level(context: Record, levels: Sequence[Level]) -> Value:
    """The CPU's level, unless the caller has set a lower one."""
    b, cap = context.address.b, context["cpu_level"]
    return b.min(cpu_level(b), b.select(cap > 0, cap, levels[-1].number))


def stack_bytes(buffer: Buffer) -> int:
    """What a small temporary takes of the stack, and 0 for any other buffer."""
    size = product(buffer.shape) * buffer.dtype.itemsize
    is_small = buffer.kind == "temporary" and isinstance(size, int) and size <= _STACK_BYTES
    return max(size, 1) if is_small and isinstance(size, int) else 0
