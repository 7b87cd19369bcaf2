"""The host side of an op on the CPU. It is compiled once, and picks each kernel's level."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial

from ...ir.expr import Size, Symbol, product
from ...ir.sizes import maximum, minimum
from .. import abi
from ..host import Host
from ..kernel_ir.analysis import longest
from ..kernel_ir.kernel import Buffer, Kernel, limit
from ..kernel_ir.plan import OwnStep, Plan, Search, Sort
from ..llvm import F64, I64, U8, Function, Module, Record, Value, Variable
from .cpuid import cpu_level
from .emit.block_tasks import MAX_SLOTS, emit_blocks, task_words
from .emit.loops import emit_task, task_data
from .levels import Level
from .planning import cost
from .planning.blocks import Blocks
from .planning.schedule import schedule
from .routines import sorting
from .routines.dense_rows import dense_rows
from .routines.searching import search_task
from .tasks import GRAIN, KEYS_PER_TASK, MAX_TASKS

#: An op can be stopped between tasks, so huge work gets more of them, each of about so many grains.
_LONG_TASK, _MAX_LONG_TASKS = 1 << 10, 1 << 16
_STACK_BYTES = 256


class CpuHost(Host):
    def __init__(self, module: Module, plan: Plan, symbol: str, levels: Sequence[Level]) -> None:
        super().__init__(module, plan, symbol)
        self._levels = sorted(levels, key=lambda level: level.number)
        self._kernels = 0
        #: For each selection, its number of tasks and where each of them starts to fill.
        self._counts: dict[Symbol, tuple[Variable, Value]] = {}

    def emit(self) -> None:
        super().emit()
        self.b.compile_quickly_if_long()

    def begin(self) -> None:
        b, cap, lowest = self.b, self.context["cpu_level"], self._levels[0]
        self._level = b.min(cpu_level(b), b.select(cap > 0, cap, self._levels[-1].number))
        message = f"this code needs {lowest.name}, which the CPU lacks or OPKILN_CPU rules out"
        self.fail_if(self._level < lowest.number, abi.ERRORS["RuntimeError"], message)

    def argument(self, buffer: Buffer, tensor: Record) -> Value:
        b, itemsize = self.b, self.b.const(I64, buffer.dtype.itemsize)
        strides = b.array(I64, max(len(buffer.shape), 1))
        data = dense_rows(self.context.address, tensor.address, itemsize, strides)
        with b.if_(data.ne(tensor["data"]), rare=True):
            message = f"cannot allocate a contiguous copy of {buffer.name}"
            self.fail_if(data.eq(0), abi.ERRORS["MemoryError"], message)
            self.owner(buffer).value = data
            self._leave_if_stopped()
        for axis, stride in enumerate(buffer.strides):
            if isinstance(stride, Symbol):
                self.symbols[stride] = strides[axis]
        return data

    def constant(self, buffer: Buffer) -> Value:
        assert buffer.data is not None
        return self.b.address(self.b.module.constant(buffer.data.tobytes()))

    def allocate(self, buffer: Buffer) -> Value:
        size = product(buffer.shape) * buffer.dtype.itemsize
        if buffer.kind == "temporary" and isinstance(size, int) and size <= _STACK_BYTES:
            return self.b.array(U8, max(size, 1))
        return super().allocate(buffer)

    def read(self, buffer: Buffer) -> Value:
        return self.pointer(buffer)

    def launch(self, kernel: Kernel) -> None:
        if kernel.selection is None:
            with self.unless_empty(map(limit, kernel.axes)):
                self._run_tasks(kernel, self._tasks(cost.work(kernel)))
            return
        position = kernel.selection.position
        if position not in self._counts:
            self._counts[position] = self.b.variable(0), self.b.array(I64, MAX_TASKS + 1)
        tasks, starts = self._counts[position]
        if kernel.stores:
            with self.unless_empty([limit(position)]):
                self._run_tasks(kernel, tasks.value, starts)
        else:
            tasks.value = 0
            with self.unless_empty(map(limit, kernel.axes)):
                tasks.value = self.b.min(self._tasks(cost.work(kernel)), MAX_TASKS)
                self._run_tasks(kernel, tasks.value, starts)

    def count(self, position: Symbol) -> Value:
        tasks, starts = self._counts[position]
        starts[0] = 0
        with self.b.loop(tasks.value) as task:
            starts[task + 1] += starts[task]
        return starts[tasks.value]

    def sort(self, step: Sort) -> None:
        b, (*outer, length), dtype = self.b, step.keys.shape, step.keys.dtype
        rows, size = self.size(product(outer)), self.size(length)
        buffers = list(map(self.pointer, step))
        with b.if_((rows >= sorting.MANY_ROWS) | (size < sorting.LONG_ROW)):
            emit = partial(sorting.emit_sort_rows, dtype=dtype)
            self._run_best(emit, [*buffers, rows, size], b.min(_key_tasks(rows * size), rows))
        with b.else_():
            tables = self.allocate(sorting.TABLES)
            sorting.sort_long_rows(self._run_on, buffers, tables, rows, size, dtype)
            self.release(sorting.TABLES)

    def search(self, step: Search) -> None:
        sizes = (int(step.right), *step.table.shape, product(step.queries.shape))
        words = [*map(self.pointer, step[:3]), *map(self.size, sizes)]
        task = self.b.address(search_task(self.b.module, step.queries.dtype))
        self._run_on(task, words, _key_tasks(words[-1]))

    def own_step(self, step: OwnStep) -> None:
        assert isinstance(step, Blocks)
        b, extents = self.b, [limit(axis) for axis in step.axes]
        # Rows alone make blocks, even where no kernel has a point in them.
        points = maximum(*(minimum(1, *map(longest, map(limit, x.axes))) for x in step.replaces))
        with self.unless_empty([*extents, points]):
            most = self.size(minimum(product(extents), step.most_tasks))
            tasks = b.min(self._tasks(step.work), most)
            with task_words(self, step, tasks, self._slot_states) as words:
                self._run_best(partial(emit_blocks, blocks=step), words, tasks)

    @cached_property
    def _slot_states(self) -> Value:
        return self.b.array(I64, MAX_SLOTS)

    def _tasks(self, work: Mapping[tuple[Size, ...], int]) -> Value:
        """A number that depends on sizes alone, never on how many threads there are."""
        b, total = self.b, self.b.const(F64, 0)
        for sizes, weight in work.items():
            term = b.const(F64, weight / GRAIN)
            for size in sizes:
                term *= self.size(size).to(F64)
            total += term
        tasks = b.min(b.max(total, 1), MAX_TASKS)
        return b.max(b.min(total * (1 / _LONG_TASK), _MAX_LONG_TASKS), tasks).to(I64)

    def _run_tasks(self, kernel: Kernel, tasks: Value, *counts: Value) -> None:
        scheduled = schedule(kernel)
        kernel = scheduled.kernel
        words = [*map(self.pointer, kernel.buffers()), *map(self.size, kernel.symbols()), *counts]
        self._run_best(partial(emit_task, schedule=scheduled), words, tasks)

    def _run_best(self, emit: Callable[..., Function], words: list[Value], tasks: Value) -> None:
        """Emit a task for each level, and run the best one that the CPU has."""
        b, task, self._kernels = self.b, None, self._kernels + 1
        for level in self._levels:
            name = f"{b.name}.kernel{self._kernels}.v{level.number}"
            code = b.address(emit(b.module, name, level=level))
            task = code if task is None else b.select(self._level >= level.number, code, task)
        assert task is not None
        self._run_on(task, words, tasks)

    def _run_on(self, task: Value, words: Sequence[Value], tasks: Value) -> None:
        data = task_data(self.context.address, words)
        abi.run_tasks(self.b, self.context, task, data, tasks)
        self._leave_if_stopped()

    def _leave_if_stopped(self) -> None:
        self.fail_if(abi.is_stopped(self.context), abi.STOPPED, abi.STOPPED_MESSAGE)


def _key_tasks(keys: Value) -> Value:
    return keys.b.min(keys // KEYS_PER_TASK, MAX_TASKS)
