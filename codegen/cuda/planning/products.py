"""Gives each matmul and convolution its tiles, and splits long sums where tiles are few."""

from __future__ import annotations

import math

from ....ir.expr import Size, Symbol
from ....ir.sizes import all_of, ceildiv, le, lt, maximum, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import matmul_axes, typical
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce, dense_buffer, limit, offset
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from ..device_tiles import DEPTH_BYTES
from ..geometry import MULTIPROCESSORS, SHARED_BYTES, is_adjacent
from ..launches import GridLaunch
from ..operands import Factors
from ..products import Tiling, axes_of_dots, dots_of, matmul
from ..tiles import tile_count
from .rewriting import replacing, stored_first, with_unscheduled

_SMALL, _BIG = Tiling(64, 64, stages=2), Tiling(128, 128, stages=2)
#: With fewer rows or columns, most of a tile would be idle.
_FEWEST_IN_TILE = 8
#: So many channels are staged a tap at a time, and padding is then one test for a whole chunk.
_MANY_CHANNELS = 16
#: The terms of a split sum come in multiples of this, which keeps each part aligned.
_SHORTEST_PART = 128


def tile_products(plan: Plan) -> Plan:
    return with_unscheduled(plan, _planned)


def _planned(kernel: Kernel) -> list[Step]:
    dots = dots_of(kernel)
    if not kernel.is_parallel or not (axes := axes_of_dots(kernel)):
        return [Launch(kernel)]
    if others := [x for x in k.reductions(k.outside_reductions(kernel.roots)) if not x.dot]:
        # A tile's epilogue can only read a reduction of a row, such as what normalises it.
        if not others[0].variables < set(kernel.axes):
            return [Launch(kernel)]
        stage, rest = stored_first(kernel, others[:1])
        steps = with_scratch([stage.stores[0].buffer], [Launch(stage), *_planned(rest)])
        return branch(all_of(*(lt(0, limit(x)) for x in kernel.axes)), steps, [Launch(kernel)])
    if k.reductions(k.walk(dot.body for dot in dots)) or _SMALL.shared_bytes(dots) > SHARED_BYTES:
        return [Launch(kernel)]
    if not (flat := _as_matmul(kernel, axes[1])) or not (axes := matmul_axes(flat)):
        return [Launch(kernel)]
    packed, packing, flat = _with_packed_operands(flat, axes[0])
    return with_scratch(packed, [*packing, *_tiled(flat, *axes)])


def _as_matmul(kernel: Kernel, column: Symbol) -> Kernel | None:
    """A convolution as an implicit GEMM, whose indices divide to find a row's place."""
    dots = dots_of(kernel)
    if all(len(dot.axes) == 1 for dot in dots):
        return kernel
    weights = [x.variables for dot in dots for x in dot.body.operands if column in x.variables]
    rows = [axis for axis in kernel.axes if not any(axis in variables for variables in weights)]
    counts = math.prod(typical(limit(axis)) for axis in rows), typical(limit(column))
    if min(counts) < _FEWEST_IN_TILE:
        return None
    few = (dot for dot in dots if typical(limit(dot.axes[-1])) < _MANY_CHANNELS)
    kernel = transforms.replaced(kernel, {dot: transforms.flattened_sum(dot) for dot in few})
    return transforms.flattened(kernel, rows)[0]


def _with_packed_operands(kernel: Kernel, row: Symbol) -> tuple[list[Buffer], list[Step], Kernel]:
    """Copies first, with the depth last, each operand that could not be staged in whole chunks."""
    copies: dict[Node, Node] = {}
    buffers, steps = list[Buffer](), list[Step]()
    for dot in dots_of(kernel):
        factors = Factors.of(dot, row)
        for x in factors.rows, factors.columns:
            if x not in copies and _needs_packing(x, dot, factors):
                own = [axis for axis in kernel.axes if axis not in dot.axes]
                axes = tuple(axis for axis in (*own, *dot.axes) if axis in x.variables)
                buffers.append(dense_buffer("packed", "temporary", x.dtype, (*map(limit, axes),)))
                here = offset(axes, buffers[-1].strides)
                steps.append(Launch(Kernel(axes, (Store(buffers[-1], here, x),))))
                copies[x] = k.load(buffers[-1], here, {})
    return buffers, steps, kernel.rewritten(replacing(copies))


def _needs_packing(x: Node, dot: Reduce, factors: Factors) -> bool:
    """Windows never do: the copy would be a matrix of patches."""
    if not isinstance(x, Load) or x.lookups or is_adjacent(x, dot.axes[-1]):
        return False
    is_whole = dot.axes[-1] in x.variables and len(x.variables) <= len(x.buffer.shape)
    is_affine = all(stride_of(x.index, axis) is not None for axis in x.variables)
    is_across = any(is_adjacent(x, axis) for axis in x.variables - set(dot.axes))
    return is_whole and is_affine and (factors.are_bytes or (len(dot.axes) > 1 and not is_across))


def _tiled(kernel: Kernel, row: Symbol, column: Symbol) -> list[Step]:
    dots = dots_of(kernel)
    are_narrow = all(Factors.of(dot, row).are_narrow for dot in dots)
    # Tensor cores finish a step sooner than memory answers, so they fetch further ahead.
    small = _SMALL._replace(stages=4) if are_narrow else _SMALL

    def launch(kernel: Kernel, tiling: Tiling) -> list[Step]:
        return [GridLaunch.of(kernel, matmul, row, column, tiling)]

    def count(tiling: Tiling) -> Size:
        return tile_count(kernel, {row: tiling.rows, column: tiling.columns})

    steps = launch(kernel, small)
    if transforms.splittable(kernel):
        axis = max(reversed(dots[0].axes), key=lambda axis: typical(limit(axis)))
        others = math.prod(typical(limit(x)) for x in dots[0].axes if x is not axis)
        is_tiled = axis is dots[0].axes[-1]
        least = 1 if not is_tiled else _SHORTEST_PART if others == 1 else DEPTH_BYTES
        parts = ceildiv(2 * MULTIPROCESSORS, maximum(count(small), 1))
        chunk = maximum(ceildiv(limit(axis), parts * least), 1) * least
        if (is_few := all_of(lt(count(small), MULTIPROCESSORS), lt(least, limit(axis)))) != 0:
            partials, first, second = transforms.split(kernel, axis, chunk)
            halves = with_scratch(partials, [*launch(first, small), Launch(second)])
            steps = branch(is_few, halves, steps)
    if are_narrow and len(dots) == 1 and typical(limit(row)) > small.rows:
        big = _BIG if typical(limit(column)) > small.columns else _BIG._replace(columns=64)
        steps = branch(le(MULTIPROCESSORS, count(big)), launch(kernel, big), steps)
    return steps
