"""Fits a host plan to the GPU, which needs far more threads than most reductions have results."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from ...ir.dtypes import I64
from ...ir.expr import product
from ...ir.shapes import dense_strides
from ...ir.sizes import all_of, ceildiv, lt, maximum, minimum
from ..kernel_ir import transforms
from ..kernel_ir.analysis import typical
from ..kernel_ir.kernel import Kernel, Scatter, Store, dense_buffer, limit, offset
from ..kernel_ir.plan import (
    Allocate,
    Branch,
    Launch,
    Plan,
    Release,
    Repeat,
    Sort,
    Step,
    branch,
    with_scratch,
)
from ..kernel_ir.specialise import by_layout
from . import tiles
from .templates import is_by_rows

_LONGEST_UNROLLED = 8
#: Rows, each with its own block, and columns, each with a lane of a thread, that fill a large GPU.
_ENOUGH_ROWS, _ENOUGH_COLUMNS = 1 << 10, 1 << 19
_MOST_PARTS = 1 << 12
#: One thread goes through this many indices sooner than several launches sort them.
_FEW_INDICES = 64
_SHORTEST_ROW, _SHORTEST_COLUMN = 1 << 13, 16


def plan_for_cuda(plan: Plan) -> Plan:
    return replace(plan, steps=_planned(plan.steps))


def _planned(steps: list[Step]) -> list[Step]:
    return [new for step in steps for new in _refined(step)]


def _refined(step: Step) -> list[Step]:
    if isinstance(step, Branch):
        return [step._replace(then=_planned(step.then), otherwise=_planned(step.otherwise))]
    if isinstance(step, Repeat):
        return [step._replace(body=_planned(step.body))]
    if not isinstance(step, Launch):
        return [step]
    if step.kernel.scatter:
        return _scatter(step.kernel, step.kernel.scatter)
    return by_layout(
        step.kernel, partial(transforms.simplify, longest_unrolled=_LONGEST_UNROLLED), _split
    )


def _scatter(kernel: Kernel, scatter: Scatter) -> list[Step]:
    """Sorting many indices brings equal ones together, so that all others can go in parallel."""
    axes = kernel.axes[scatter.first : scatter.end]
    shape = tuple(map(limit, axes))
    places, keys, order = (
        dense_buffer(name, "temporary", I64, (product(shape),))
        for name in ("places", "keys", "order")
    )
    here, sort = offset(axes, dense_strides(shape)), Sort.of(keys, order)
    steps: list[Step] = [
        *map(Allocate, (places, *sort)),
        Launch(Kernel(axes, tuple(Store(x, here, scatter.place) for x in (places, keys)))),
        sort,
        Launch(replace(kernel, scatter=scatter._replace(sorted=(places, order)))),
        *map(Release, (places, *sort)),
    ]
    return branch(lt(_FEW_INDICES, product(shape)), steps, [Launch(kernel)])


def _split(kernel: Kernel) -> list[Step]:
    if kernel.scan and kernel.scan.is_ordered:
        return [Launch(kernel)]
    if kernel.scan:
        axis, by_rows = kernel.scan.axis, kernel.scan.axis is kernel.axes[-1]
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
    scratch, *stages = (transforms.split_scan if kernel.scan else transforms.split)(
        kernel, axis, chunk
    )
    return branch(condition, with_scratch(scratch, stages), [Launch(kernel)])
