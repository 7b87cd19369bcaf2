"""The passes that fit a plan to the GPU, which needs far more threads than a CPU."""

from __future__ import annotations

import math
from functools import partial

from ...ir.dtypes import I64
from ...ir.expr import product
from ...ir.shapes import dense_strides
from ...ir.sizes import all_of, ceildiv, lt, maximum, minimum
from ..kernel_ir import nodes as k
from ..kernel_ir import transforms
from ..kernel_ir.analysis import matmul_axes, typical
from ..kernel_ir.kernel import Kernel, Scan, Scatter, Store
from ..kernel_ir.nodes import dense_buffer, limit, offset
from ..kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from ..kernel_ir.specialise import by_layout
from . import templates, tiles
from .geometry import LONGEST_UNROLLED
from .launches import GridLaunch
from .routines import merge_sort
from .scheduling import is_by_rows

#: Rows, each with its own block, and columns, each with a lane of a thread, that fill a large GPU.
_ENOUGH_ROWS, _ENOUGH_COLUMNS = 1 << 10, 1 << 19
_MOST_PARTS = 1 << 12
#: One thread goes through this many indices sooner than several launches sort them.
_FEW_INDICES = 64
#: With fewer rows or columns, most of a tile would be idle.
_FEWEST_IN_TILE = 8
_SHORTEST_ROW, _SHORTEST_COLUMN = 1 << 13, 16


def specialise_layouts(plan: Plan) -> Plan:
    simplify = partial(transforms.simplify, longest_unrolled=LONGEST_UNROLLED)
    return plan.with_kernels(
        lambda x: [Launch(x)] if isinstance(x.kind, Scatter) else by_layout(x, simplify)
    )


def flatten_convolutions(plan: Plan) -> Plan:
    return plan.with_kernels(lambda kernel: [Launch(_as_matmul(kernel))])


def _as_matmul(kernel: Kernel) -> Kernel:
    """An implicit GEMM: tiles are staged element by element, so their indices may divide."""
    dots = k.reductions(k.outside_reductions(kernel.roots))
    if not kernel.is_parallel or not (axes := matmul_axes(kernel)):
        return kernel
    if all(len(dot.axes) == 1 for dot in dots) or typical(limit(axes[1])) < _FEWEST_IN_TILE:
        return kernel
    weights = [x.variables for dot in dots for x in dot.body.operands if axes[1] in x.variables]
    rows = [axis for axis in kernel.axes if not any(axis in variables for variables in weights)]
    if math.prod(typical(limit(axis)) for axis in rows) < _FEWEST_IN_TILE:
        return kernel
    kernel = transforms.replaced(kernel, {dot: transforms.flattened_sum(dot) for dot in dots})
    return transforms.flattened(kernel, rows)[0]


def split_reductions_and_scans(plan: Plan) -> Plan:
    return plan.with_kernels(_split)


def sort_scatters(plan: Plan) -> Plan:
    return plan.with_kernels(_scatter)


def _scatter(kernel: Kernel) -> list[Step]:
    """Sorting many indices brings equal ones together, so that all others can go in parallel."""
    if not isinstance(scatter := kernel.kind, Scatter):
        return [Launch(kernel)]
    axes = kernel.axes[scatter.first : scatter.end]
    shape = tuple(map(limit, axes))
    places, keys, order = (
        dense_buffer(name, "temporary", I64, (product(shape),))
        for name in ("places", "keys", "order")
    )
    here, sort = offset(axes, dense_strides(shape)), merge_sort(keys, order)
    steps: list[Step] = [
        Launch(Kernel(axes, tuple(Store(x, here, scatter.place) for x in (places, keys)))),
        sort,
        GridLaunch.of(kernel, templates.sorted_scatter, scatter, (places, order)),
    ]
    steps = with_scratch([places, *sort.buffers()], steps)
    return branch(lt(_FEW_INDICES, product(shape)), steps, [Launch(kernel)])


def _split(kernel: Kernel) -> list[Step]:
    kind = kernel.kind
    if isinstance(kind, Scan) and not kind.is_ordered:
        axis, by_rows = kind.axis, kind.axis is kernel.axes[-1]
    elif (whole := transforms.splittable(kernel)) and not tiles.tiled_axes(kernel):
        axis, by_rows = max(whole[0].axes, key=lambda a: typical(limit(a))), is_by_rows(kernel)
    else:
        return [Launch(kernel)]
    results = product(limit(other) for other in kernel.axes if other is not axis)
    enough, shortest = (
        (_ENOUGH_ROWS, _SHORTEST_ROW) if by_rows else (_ENOUGH_COLUMNS, _SHORTEST_COLUMN)
    )
    parts = minimum(ceildiv(enough, maximum(results, 1)), _MOST_PARTS)
    # Whole multiples of the shortest chunk keep the chunks as well aligned as the axis is.
    chunk = maximum(ceildiv(limit(axis), parts * shortest), 1) * shortest
    condition = all_of(lt(results, enough // 4), lt(4 * shortest, limit(axis)))
    if condition == 0:
        return [Launch(kernel)]
    if isinstance(kind, Scan):
        scratch, *stages = transforms.split_scan(kernel, kind, chunk)
    else:
        scratch, *stages = transforms.split(kernel, axis, chunk)
    return branch(condition, with_scratch(scratch, map(Launch, stages)), [Launch(kernel)])
