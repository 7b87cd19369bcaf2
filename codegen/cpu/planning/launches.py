"""A kernel's launch on the CPU, with its schedules."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from ....ir.expr import Size, Symbol
from ...kernel_ir.analysis import longest
from ...kernel_ir.kernel import Kernel, Selection
from ...kernel_ir.nodes import limit
from ...kernel_ir.plan import Execution, Launch
from ...kernel_ir.text import indented
from ..levels import Level
from ..tasks import MAX_TASKS, Number, Numbers, Workload, describe_threads, tasks_for
from . import cost
from .schedule import Schedule, schedules

#: The characters of a formula that is still read at a glance.
_SHORT = 16


@dataclass(frozen=True)
class ScheduledLaunch(Launch):
    """It describes itself at its highest level."""

    #: From the lowest level up.
    schedules: dict[Level, Schedule]
    work: Workload

    @staticmethod
    def of(kernel: Kernel, levels: Sequence[Level]) -> ScheduledLaunch:
        return ScheduledLaunch(
            kernel, {x.level: x for x in schedules(kernel, levels)}, cost.work(kernel)
        )

    @property
    def best(self) -> Schedule:
        return next(reversed(self.schedules.values()))

    def tasks(self, n: Numbers) -> Number:
        """The host has room for only so many counts of a selection. Its fill runs as many tasks."""
        tasks = tasks_for(self.work, n)
        return n.min(tasks, MAX_TASKS) if isinstance(self.kernel.kind, Selection) else tasks

    def lines(self) -> Iterable[str]:
        return [*super().lines(), *indented(self.best.lines())]

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        shared = self.best.kernel.axes[: self.best.shared_axes]
        parts = math.prod(size(longest(limit(axis))) for axis in shared)
        sharing = describe_threads(threads, self.tasks(Numbers(size)), parts)
        if not (loops := self.best.vector_loops()):
            return Execution("vector width 1", sharing)
        lanes = loops[-1][1]
        lengths = " and ".join(dict.fromkeys(_length(axis, size) for axis, _ in loops))
        unrolled = f", {max(lanes) // lanes.tail} vectors at a time" * (max(lanes) > lanes.tail)
        return Execution(f"vector width {lanes.tail} along {lengths}{unrolled}", sharing)


def _length(axis: Symbol, size: Callable[[Size], int]) -> str:
    """Users know an axis by its length. That of a chunk is a formula which they never wrote."""
    length = longest(limit(axis))
    return str(length if len(str(length)) <= _SHORT else size(length))
