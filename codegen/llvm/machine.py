"""LLVM IR text to machine code.

An LLVM error ends the process, so the product calls this from a subprocess.
"""

from __future__ import annotations

from functools import cache

import llvmlite.binding as llvm

from ...ir.systems import SYSTEMS
from .function import FULL_PIPELINE


def object_code(text: str) -> bytes:
    """A position-independent object file, for the system that the first line of `text` names."""
    return bytes(_machine(_triple(text)).emit_object(_optimised(text)))


def assembly(text: str) -> str:
    return str(_machine(_triple(text)).emit_assembly(_optimised(text)))


def optimised_text(text: str) -> str:
    return str(_optimised(text))


def _triple(text: str) -> str:
    return text.split('"', 2)[1]


@cache
def _machine(triple: str) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    target = llvm.Target.from_triple(triple)
    (cpu,) = (system.baseline for system in SYSTEMS.values() if system.triple == triple)
    return target.create_target_machine(cpu=cpu, opt=2, reloc="pic", codemodel="small")


def _optimised(text: str) -> llvm.ModuleRef:
    """Kernels arrive vectorised and hoisted, so a short list of clean-ups does what -O3 would."""
    machine = _machine(_triple(text))
    header = f'target datalayout = "{machine.target_data}"\n'
    module = llvm.parse_assembly(header + text, llvm.create_context())
    module.verify()
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    builder = llvm.create_pass_builder(machine, options)
    if FULL_PIPELINE in text:
        builder.getModulePassManager().run(module, builder)
        return module
    passes = llvm.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_sroa_pass()
    passes.add_simplify_cfg_pass()
    passes.add_instruction_combine_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module
