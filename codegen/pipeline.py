"""The way from tensor IR to LLVM IR, as lists of passes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple, TypeVar

from ..ir.canonicalise import canonicalise
from ..ir.graph import Func
from .bufferise.lower import lower
from .cpu.host import CpuHost
from .cpu.levels import Level, shared_tiles
from .cpu.native import is_native
from .cpu.planning.column_chains import fuse_column_chains
from .cpu.planning.packing import pack_operands
from .cpu.planning.products import block_matmuls, branch_on_vectors
from .cpu.planning.row_chains import block_row_chains
from .cpu.planning.specialising import specialise_layouts
from .cpu.planning.splitting import split_reductions, split_scans
from .cpu.planning.tied_weights import gather_from_panels
from .cpu.planning.transposing import tile_transposes
from .cpu.planning.windows import jam_windows
from .cpu.prange import emit_native
from .cpu.scheduling import schedule_work
from .cuda.host import CudaHost
from .cuda.loops.independence import prove_independence
from .cuda.loops.offloading import offload_loops
from .cuda.planning.attention import fuse_attention
from .cuda.planning.narrowing import narrow_operands
from .cuda.planning.products import tile_products
from .cuda.planning.routines import expand_routines
from .cuda.planning.scatters import plan_scatters
from .cuda.planning.specialising import specialise_layouts as specialise_for_gpu
from .cuda.planning.splitting import split_reductions_and_scans
from .cuda.scheduling import schedule_grids
from .folding.folding import fold_constants
from .host import entry_point
from .kernel_ir.empty_results import skip_work_for_empty_results
from .kernel_ir.liveness import allocate_buffers
from .kernel_ir.plan import Plan
from .layout.channels import choose_layouts
from .llvm import Module
from .loops.forms import has_host_control
from .loops.if_conversion import convert_branches
from .loops.placing import place_loops
from .nests.bands.vectorising import vectorise_outer_loops
from .nests.borders import split_borders
from .nests.chunking import chunk_accumulations
from .nests.fills import drop_dead_fills
from .nests.fission import compute_ahead
from .nests.forwarding import forward_rows
from .nests.promotion import promote_elements
from .nests.proving import prove_checks, prove_guarded_checks
from .nests.raising import raise_loops
from .nests.selects import select_scalars
from .nests.versioning import version_loops
from .nests.wraps import predict_wraps
from .rounding.accumulation import accumulate_in_f32
from .rounding.contraction import contract_products

_IR = TypeVar("_IR", Func, Plan)

#: On the tensor IR. Then `lower` fuses it into kernels and a host plan.
TENSOR_PASSES = (
    canonicalise,
    convert_branches,
    choose_layouts,
    accumulate_in_f32,
    contract_products,
    fold_constants,
    place_loops,
)
#: On that plan, for every target.
PLAN_PASSES = (
    allocate_buffers,
    skip_work_for_empty_results,
    prove_checks,
    drop_dead_fills,
    forward_rows,
)
#: Then on its loops. A GPU's threads take a border in their stride, and there are more of them.
CPU_NEST_PASSES = (
    split_borders,
    raise_loops,
    drop_dead_fills,
    vectorise_outer_loops,
    partial(chunk_accumulations, chunks=64),
    prove_guarded_checks,
    version_loops,
    promote_elements,
    select_scalars,
    compute_ahead,
    predict_wraps,
)
CUDA_NEST_PASSES = (
    raise_loops,
    drop_dead_fills,
    partial(chunk_accumulations, chunks=1 << 14),
    prove_independence,
    prove_guarded_checks,
    version_loops,
    narrow_operands,
)


class Target(NamedTuple):
    #: They fit a plan to it. The last gives each piece of work its schedule.
    passes: Sequence[Callable[[Plan], Plan]]
    #: For which functions its host copies each argument whose last axis is not dense.
    dense_rows: Callable[[Func], bool]
    nest_passes: Sequence[Callable[[Plan], Plan]] = CPU_NEST_PASSES


def cpu(levels: Sequence[Level], any_layout: bool = True) -> Target:
    """`levels` go from the lowest up. Kernels get versions for `any_layout`, but loops never do."""
    tiles = shared_tiles(levels)
    passes: list[Callable[[Plan], Plan]] = [
        gather_from_panels,
        partial(block_row_chains, tiles=tiles),
        fuse_column_chains,
        pack_operands,
        branch_on_vectors,
        specialise_layouts,
        partial(block_matmuls, tiles=tiles),
        jam_windows,
        partial(tile_transposes, tiles=tiles),
        split_reductions,
        split_scans,
        partial(schedule_work, levels=levels),
    ]
    return Target(passes, dense_rows=lambda func: not any_layout or has_host_control(func))


CUDA = Target(
    [
        expand_routines,
        offload_loops,
        fuse_attention,
        specialise_for_gpu,
        tile_products,
        split_reductions_and_scans,
        plan_scatters,
        schedule_grids,
    ],
    dense_rows=lambda func: False,
    nest_passes=CUDA_NEST_PASSES,
)


def plans(func: Func, target: Target, in_place: bool = False) -> tuple[Plan, Plan]:
    """The plan that fusion gives, and that plan as the target runs it."""
    func = _run(TENSOR_PASSES, func)
    lowered = lower(func, target.dense_rows(func), in_place)
    fused = _run([*PLAN_PASSES, *target.nest_passes], lowered)
    return fused, _run(target.passes, fused)


def _run(passes: Iterable[Callable[[_IR], _IR]], ir: _IR) -> _IR:
    for each in passes:
        ir = each(ir)
    return ir


def add_cpu(
    module: Module,
    funcs: Mapping[str, Func],
    levels: Sequence[Level],
    in_place: bool = False,
    any_layout: bool = True,
) -> None:
    """Export each verified function under its key, with kernels for `levels`."""
    levels = sorted(levels, key=lambda level: level.number)
    for symbol, func in funcs.items():
        _, plan = plans(func, cpu(levels, any_layout), in_place)
        if is_native(plan):
            emit_native(module, plan, symbol, levels)
        else:
            CpuHost(entry_point(module, symbol), plan, levels).emit()


def add_cuda(
    module: Module, funcs: Mapping[str, Func], architectures: Sequence[str], in_place: bool = False
) -> None:
    """The same for GPUs, with PTX and a cubin for each of `architectures`."""
    from .cuda import numba_cuda

    images = partial(numba_cuda.images, architectures=architectures)
    for symbol, func in funcs.items():
        CudaHost(module, plans(func, CUDA, in_place)[1], symbol, images).emit()
