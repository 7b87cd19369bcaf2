"""An op at each level on its way to machine code."""

from __future__ import annotations

from collections.abc import Mapping

from ...ir.graph import Func
from ...ir.systems import System
from ..cuda.host import CudaHost
from ..llvm import Module
from ..llvm.machine import assembly, optimised_text
from ..pipeline import CUDA, add_cpu, plans
from .machines import Cpu, Gpu
from .words import printable


def print_stage(stage: str, funcs: Mapping[str, Func], machine: Cpu | Gpu, system: System) -> str:
    """A GPU's LLVM IR and assembly are its host's, with a placeholder for each kernel's image."""
    if stage == "kernel":
        return "\n".join(_kernel_ir(func, machine) for func in funcs.values())
    module = Module(system)
    if stage == "cuda":
        return "\n".join(f"# {name}\n{text}" for text, name in _add_hosts(module, funcs).items())
    if stage == "ptx":
        from ..cuda.numba_cuda import to_ptx

        sources = _add_hosts(module, funcs)
        return "\n".join(
            f"// {name}\n{ptx}" for text, name in sources.items() for ptx in to_ptx(text).values()
        )
    if isinstance(machine, Cpu):
        add_cpu(module, funcs, [machine.level])
    else:
        _add_hosts(module, funcs)
    return (optimised_text if stage == "llvm" else assembly)(str(module))


def _kernel_ir(func: Func, machine: Cpu | Gpu) -> str:
    fused, fitted = (
        "".join(f"{printable(line)}\n" for line in plan.lines())
        for plan in plans(func, machine.target)
    )
    return fused if fitted == fused else f"# As fused\n{fused}\n# As the target runs it\n{fitted}"


def _add_hosts(module: Module, funcs: Mapping[str, Func]) -> dict[str, str]:
    """A name for the source of each CUDA kernel that the hosts can launch."""
    names: dict[str, str] = {}
    for symbol, func in funcs.items():

        def images(source: str, symbol: str = symbol) -> list[bytes]:
            return [names.setdefault(source, f"{symbol}, image {len(names) + 1}").encode()]

        CudaHost(module, plans(func, CUDA)[1], symbol, images).emit()
    return names
