"""How a target runs one step of its plan: its vectors and its threads."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

from ...ir.dtypes import I64
from ...ir.expr import Size, Symbol, product
from ...ir.graph import Func
from ..cpu.emit import scans
from ..cpu.emit.recurrences import loop_widths
from ..cpu.emit.selection import FILL_WIDTHS
from ..cpu.levels import Level
from ..cpu.planning import cost
from ..cpu.planning.blocks import PANEL_BYTES, Blocks, Multiply
from ..cpu.planning.schedule import Schedule, Widths, schedule, widths
from ..cpu.routines import sorting as cpu_sorting
from ..cpu.tasks import GRAIN, KEYS_PER_TASK, MAX_TASKS
from ..cuda import sorting
from ..cuda.geometry import BLOCK
from ..cuda.selection import write_selection
from ..cuda.templates import write_kernel
from ..kernel_ir import kernel as k
from ..kernel_ir.analysis import longest
from ..kernel_ir.kernel import Kernel, limit
from ..kernel_ir.plan import Launch, Plan, Search, Sort
from ..pipeline import cpu_plans, cuda_plans
from .sizes import Sizes
from .steps import Work
from .words import counted

#: The characters of a formula that is still read at a glance.
_SHORT = 16


class Execution(NamedTuple):
    vectors: str
    threads: str


class Cpu(NamedTuple):
    level: Level
    threads: int

    def __str__(self) -> str:
        return f"{self.level.name} with {counted(self.threads, 'thread')}"

    def plans(self, func: Func) -> tuple[Plan, Plan]:
        return cpu_plans(func)

    def execution(self, step: Work, sizes: Sizes) -> Execution:
        if isinstance(step, Blocks):
            parts = min(sizes(product(map(limit, step.axes))), sizes(step.most_tasks))
            tasks = min(_tasks(step.work, sizes), max(parts, 2))
            return Execution(self._tiles(step), self._threads(tasks, parts))
        if not isinstance(step, Launch):
            return self._sort(step, sizes) if isinstance(step, Sort) else self._search(step, sizes)
        tasks = _tasks(cost.work(step.kernel), sizes)
        scheduled = schedule(step.kernel)
        shared = scheduled.kernel.axes[: scheduled.shared_axes]
        parts = math.prod(sizes(longest(limit(axis))) for axis in shared)
        return Execution(self._vectors(scheduled, sizes), self._threads(tasks, parts))

    def _sort(self, step: Sort, sizes: Sizes) -> Execution:
        *outer, length = map(sizes, step.keys.shape)
        rows, (lanes, ranked) = math.prod(outer), cpu_sorting.ranking(step.keys.dtype, self.level)
        if rows < cpu_sorting.MANY_ROWS and length >= cpu_sorting.LONG_ROW:
            tasks = parts = min(length // cpu_sorting.PART_LENGTH, cpu_sorting.PARTS)
        else:
            tasks, parts = min(rows * length // KEYS_PER_TASK, max(rows, 2)), rows
        vectors = f"vector width {lanes if length <= ranked else 1}"
        return Execution(vectors, self._threads(tasks, parts))

    def _search(self, step: Search, sizes: Sizes) -> Execution:
        tasks = sizes(product(step.queries.shape)) // KEYS_PER_TASK
        return Execution("vector width 1", self._threads(tasks, tasks))

    def _threads(self, tasks: int, parts: int) -> str:
        if tasks <= 1:
            return "1 thread, as there is too little work for more"
        if parts <= 1:
            return "1 thread, as the work does not divide"
        number = tasks if tasks <= MAX_TASKS else f"at least {MAX_TASKS}"
        return f"{counted(min(self.threads, tasks, parts), 'thread')} on {number} tasks"

    def _tiles(self, blocks: Blocks) -> str:
        for stage in blocks.stages:
            if isinstance(stage, Multiply):
                size, (rows, panels) = stage.target.buffer.dtype.itemsize, self.level.register_tile
                tile = f"register tiles of {rows} x {panels * PANEL_BYTES // size}"
                return f"vector width {self.level.vector_bits // 8 // size}, in {tile}"
        kernel, axis, *_ = schedule(next(x for x in blocks.stages if isinstance(x, Kernel)))
        width = widths(kernel.roots, axis, self.level).tail if axis else 1
        return f"vector width {width}, on transposed tiles"

    def _vectors(self, scheduled: Schedule, sizes: Sizes) -> str:
        """Lanes go along a parallel axis, and along an axis of each reduction that lacks it."""
        kernel, axis = scheduled.kernel, scheduled.vector_axis
        loops: list[tuple[Symbol, Widths]] = []
        for node in k.reductions(k.walk(kernel.roots)):
            if axis not in node.variables and (along := cost.best_reduction_axis(node)[1]):
                loops.append((along, widths([node.body], along, self.level)))
        if axis:
            loops.append((axis, self._widths(kernel, axis)))
        elif (scan := kernel.scan) and (n := scans.row_lanes(kernel, scan.axis, self.level)) > 1:
            loops.append((scan.axis, Widths(n, n)))
        if not loops:
            return "vector width 1"
        lanes = loops[-1][1]
        main, tail = max(lanes.main, scheduled.sweep), lanes.tail
        lengths = " and ".join(dict.fromkeys(_length(axis, sizes) for axis, _ in loops))
        unrolled = f", {main // tail} vectors at a time" if main > tail else ""
        return f"vector width {tail} along {lengths}{unrolled}"

    def _widths(self, kernel: Kernel, axis: Symbol) -> Widths:
        if kernel.loop:
            return loop_widths(kernel, axis, self.level)
        if kernel.selection and kernel.stores:
            return FILL_WIDTHS
        lanes = widths(kernel.roots, axis, self.level)
        return Widths(lanes.tail, lanes.tail) if kernel.joins_partials else lanes


class Gpu(NamedTuple):
    def __str__(self) -> str:
        return "CUDA"

    def plans(self, func: Func) -> tuple[Plan, Plan]:
        return cuda_plans(func)

    def execution(self, step: Work, sizes: Sizes) -> Execution:
        assert not isinstance(step, Blocks)
        if isinstance(step, Sort):
            written = sorting.run_kernel(step)
        elif isinstance(step, Search):
            written = sorting.search_kernel(step)
        elif selection := step.kernel.selection:
            counts = k.dense_buffer("counts", "temporary", I64, ())
            written = write_selection(step.kernel, selection, counts)
        else:
            written = write_kernel(step.kernel)
        blocks = counted(sizes(written.blocks), "block")
        return Execution(f"vector width {written.width}", f"{blocks} of {BLOCK} threads")


def _tasks(work: Mapping[tuple[Size, ...], int], sizes: Sizes) -> int:
    additions = sum(weight * math.prod(map(sizes, loops)) for loops, weight in work.items())
    return additions // GRAIN


def _length(axis: Symbol, sizes: Sizes) -> str:
    """Users know an axis by its length. That of a chunk is a formula which they never wrote."""
    length = longest(limit(axis))
    return str(length if len(str(length)) <= _SHORT else sizes(length))
