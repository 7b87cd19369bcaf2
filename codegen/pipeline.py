"""The way from tensor IR to LLVM IR, as one list of passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..ir.canonicalise import canonicalise
from ..ir.graph import Func
from .cpu.host import CpuHost
from .cpu.levels import Level
from .cpu.planner import plan_for_cpu
from .llvm import Module
from .lower import lower


def generate(funcs: Mapping[str, Func], levels: Sequence[Level]) -> Module:
    """A module that exports each verified function under its key, with kernels for `levels`."""
    module = Module()
    for symbol, func in funcs.items():
        func = canonicalise(func)
        plan = lower(func)  # fusion, kernel IR and host plan: no target yet
        plan = plan_for_cpu(plan)
        CpuHost(module, plan, symbol, levels).emit()  # schedules and emits each kernel it launches
    return module
