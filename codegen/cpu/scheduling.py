"""The last pass for the CPU. After it, each piece of work says how it runs."""

from __future__ import annotations

from collections.abc import Sequence

from ..kernel_ir.plan import Launch, Plan, RoutineCall, Step, Work
from .levels import Level
from .planning.blocks import Blocks
from .planning.launches import ScheduledLaunch
from .routines.calls import CpuCall
from .routines.repeating import Runs
from .routines.searching import Search
from .routines.sorting.call import Sort

_ROUTINES: dict[str, type[CpuCall]] = {"sort": Sort, "search": Search, "repeat": Runs}


def schedule_work(plan: Plan, levels: Sequence[Level]) -> Plan:
    """`levels` go from the lowest up."""

    def scheduled(step: Work) -> list[Step]:
        match step:
            case Launch(kernel):
                return [ScheduledLaunch.of(kernel, levels)]
            case RoutineCall(routine):
                return [_ROUTINES[routine](**vars(step), level=levels[-1])]
            case Blocks():
                return [step.scheduled(levels)]
        raise AssertionError(f"the CPU cannot schedule a {type(step).__name__}")

    return plan.with_work(scheduled)
