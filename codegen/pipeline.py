"""The way from tensor IR to LLVM IR, as one list of passes for each target."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..ir.canonicalise import canonicalise
from ..ir.graph import Func
from .cpu.host import CpuHost
from .cpu.levels import Level
from .cpu.planning.planner import plan_for_cpu
from .cuda.host import CudaHost
from .cuda.planner import plan_for_cuda
from .fusion.lower import lower
from .kernel_ir.empty_results import skip_work_for_empty_results
from .kernel_ir.plan import Plan
from .llvm import Module
from .rounding.accumulation import accumulate_in_f32
from .rounding.contraction import contract_products


def cpu_plans(func: Func, in_place: bool = False) -> tuple[Plan, Plan]:
    """The plan that fusion gives, and that plan fitted to the target."""
    func = canonicalise(func)
    func = accumulate_in_f32(func)
    func = contract_products(func)
    plan = lower(func, in_place=in_place)  # fusion, kernel IR and host plan: no target yet
    plan = skip_work_for_empty_results(plan)
    return plan, plan_for_cpu(plan)


def cuda_plans(func: Func, in_place: bool = False) -> tuple[Plan, Plan]:
    func = canonicalise(func)
    func = accumulate_in_f32(func)
    func = contract_products(func)
    plan = lower(func, dense_rows=False, in_place=in_place)
    plan = skip_work_for_empty_results(plan)
    return plan, plan_for_cuda(plan)


def add_cpu(
    module: Module, funcs: Mapping[str, Func], levels: Sequence[Level], in_place: bool = False
) -> None:
    """Export each verified function under its key, with kernels for `levels`."""
    for symbol, func in funcs.items():
        _, plan = cpu_plans(func, in_place)
        CpuHost(module, plan, symbol, levels).emit()  # schedules and emits each kernel it launches


def add_cuda(
    module: Module, funcs: Mapping[str, Func], architectures: Sequence[str], in_place: bool = False
) -> None:
    """The same for GPUs, with PTX and a cubin for each of `architectures`."""
    from .cuda.numba_cuda import to_cubin, to_ptx

    def images(source: str) -> list[bytes]:
        ptx = to_ptx(source)
        return [*(to_cubin(ptx, name) for name in architectures), ptx.encode() + b"\0"]

    for symbol, func in funcs.items():
        _, plan = cuda_plans(func, in_place)
        CudaHost(module, plan, symbol, images).emit()
