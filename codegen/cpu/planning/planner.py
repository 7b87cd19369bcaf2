"""Fits a host plan to the CPU: specialises, unrolls, collapses and splits its kernels."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ....ir.expr import Size, Symbol, product
from ....ir.sizes import all_of, ceildiv, eq, lt, maximum
from ...kernel_ir import kernel as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import lane_stride, typical
from ...kernel_ir.kernel import Kernel, Load, limit
from ...kernel_ir.plan import (
    Allocate,
    Branch,
    Launch,
    Plan,
    Release,
    Repeat,
    Step,
    branch,
    with_scratch,
)
from ...kernel_ir.specialise import by_layout
from ..tasks import MAX_TASKS
from . import cost, matmul
from .loop_schedule import plan_loop_kernel
from .row_chains import Chain, blocked_chain, find_chain
from .transposing import tiled_transposes
from .unrolling import simplified

#: The fewest elements that are worth a chunk of their own.
_CHUNK_ELEMENTS = 16384
#: The rows in a chunk of a column reduction: few enough for the prefetcher to follow them all.
_CHUNK_ROWS = 32
#: With fewer results than this, threads must share each reduction.
_FEW_RESULTS = 32
#: The same for a matmul, and the products in one chunk of its sums.
_SMALL_PRODUCT, _CHUNK_DEPTH = 128 * 128, 1024
#: A scan of fewer and longer rows than these is worth reading twice.
_FEW_ROWS, _LONG_SCAN = 4, 1 << 17


def plan_for_cpu(plan: Plan) -> Plan:
    return replace(plan, steps=_planned(plan.steps))


def _planned(steps: list[Step]) -> list[Step]:
    planned: list[Step] = []
    position = 0
    while position < len(steps):
        if chain := find_chain(steps, position):
            planned += _chain(chain)
            position += chain.length
        else:
            planned += _each([steps[position]])
            position += 1
    return planned


def _each(steps: Iterable[Step]) -> list[Step]:
    return [new for step in steps for new in _refined(step)]


def _chain(chain: Chain) -> list[Step]:
    copies, blocks = blocked_chain(chain)
    together = _after_copies(copies, [blocks])
    return [*_each(chain.before), *branch(chain.pays, together, _each(chain.inside)), *chain.after]


def _refined(step: Step) -> list[Step]:
    if isinstance(step, Branch):
        return [step._replace(then=_planned(step.then), otherwise=_planned(step.otherwise))]
    if isinstance(step, Repeat):
        return [step._replace(body=_planned(step.body))]
    if not isinstance(step, Launch) or step.kernel.scatter:
        return [step]
    if step.kernel.loop:
        return plan_loop_kernel(step.kernel)
    return by_layout(step.kernel, simplified, _shaped, _has_cheaper_loads)


def _has_cheaper_loads(dense: Kernel, general: Kernel) -> bool:
    return cost.best_axis(dense)[0] < 0.8 * cost.best_axis(general)[0]


def _shaped(kernel: Kernel) -> list[Step]:
    """The steps that suit the kernel's kind."""
    if found := matmul.find_product(kernel):
        return _product(found)
    if kernel.scan:
        return _split_scan(kernel, kernel.scan.axis)
    if blocks := tiled_transposes(kernel):
        return [blocks]
    is_ordered = any(x.is_ordered for x in k.reductions(k.walk(kernel.roots)))
    return _ordered(kernel) if is_ordered else _split(kernel)


def _product(found: matmul.Product) -> list[Step]:
    """With one row or one column, each element of the matrix is used once, so none is packed."""
    copies, plain = matmul.with_plain_operands(found)
    steps = _after_copies(copies, _blocked_product(plain))
    for axis in () if found.is_prepacked else (found.row, found.column):
        if (is_vector := eq(limit(axis), 1)) != 0:
            steps = branch(is_vector, _split(_at_zero(found.kernel, axis)), steps)
    return steps


def _at_zero(kernel: Kernel, axis: Symbol) -> Kernel:
    """For when `axis` has one element."""
    others = tuple(other for other in kernel.axes if other is not axis)
    return replace(kernel.substituted({axis: 0}), axes=others)


def _ordered(kernel: Kernel) -> list[Step]:
    """Lanes hold one ordered product each. For a single one, they do better to load its factors."""
    across = None if kernel.selection else cost.best_axis(kernel)[1]
    if across is None or (is_single := eq(limit(across), 1)) == 0:
        return _split(kernel)
    return branch(is_single, _split(_at_zero(kernel, across)), _split(kernel))


def _blocked_product(found: matmul.Product) -> list[Step]:
    """A small result with a long sum has too few blocks, unless that is cut into chunks."""
    whole: list[Step] = [matmul.blocked_product(found)]
    if found.is_prepacked or not transforms.splittable(found.kernel):
        return whole
    (depth,), results = found.dots[0].axes, product(map(limit, found.kernel.axes))
    pays = all_of(lt(results, _SMALL_PRODUCT), lt(4 * _CHUNK_DEPTH, limit(depth)))
    if pays == 0:
        return whole
    chunk = maximum(_CHUNK_DEPTH, ceildiv(limit(depth), MAX_TASKS))
    partials, parts, total = transforms.split(found.kernel, depth, chunk)
    steps: list[Step] = [matmul.blocked_product(found._replace(kernel=parts)), Launch(total)]
    return branch(pays, [*map(Allocate, partials), *steps, *map(Release, partials)], whole)


def _after_copies(copies: list[Kernel], steps: list[Step]) -> list[Step]:
    buffers = [copy.stores[0].buffer for copy in copies]
    return [*map(Allocate, buffers), *_each(map(Launch, copies)), *steps, *map(Release, buffers)]


def _split_scan(kernel: Kernel, axis: Symbol) -> list[Step]:
    """Threads share a few long rows by summing their chunks first.

    Not of floats: at a chunk's edge, rounding could make a sum of positive terms step down.
    """
    rows = product(limit(other) for other in kernel.axes if other is not axis)
    pays = all_of(lt(rows, _FEW_ROWS), lt(_LONG_SCAN, limit(axis)))
    if pays == 0 or axis is not kernel.axes[-1] or kernel.stores[0].value.dtype.kind not in "iu":
        return [Launch(kernel)]
    buffers, *stages = transforms.split_scan(kernel, axis, _CHUNK_ELEMENTS)
    return branch(pays, with_scratch(buffers, stages), [Launch(kernel)])


def _split(kernel: Kernel) -> list[Step]:
    """Cut long reductions into chunks where that feeds the threads, or streams memory in order."""
    whole = transforms.splittable(kernel)
    if not whole or not whole[0].axes:
        return [Launch(kernel)]
    axis = max(whole[0].axes, key=lambda axis: typical(limit(axis)))
    results = product(map(limit, kernel.axes))
    across = cost.best_axis(kernel)[1]
    beside = product(limit(other) for other in whole[0].axes if other is not axis)
    chunk: Size
    if across and _reads_columns(kernel, whole, across):
        chunk = maximum(_CHUNK_ROWS, ceildiv(_CHUNK_ELEMENTS, maximum(results * beside, 1)))
        condition = lt(2 * chunk, limit(axis))
    elif whole[0].dot and kernel.axes:
        return [Launch(kernel)]
    else:
        least = ceildiv(_CHUNK_ELEMENTS, maximum(beside, 1))
        chunk = maximum(least, ceildiv(limit(axis), 64 * MAX_TASKS) * 64)
        few = lt(results, _FEW_RESULTS * (8 if across else 1))
        condition = all_of(few, lt(chunk, limit(axis)))
    if condition == 0:
        return [Launch(kernel)]
    partials, *stages = transforms.split(kernel, axis, chunk)
    return branch(condition, with_scratch(partials, stages), [Launch(kernel)])


def _reads_columns(kernel: Kernel, whole: list[k.Reduce], across: Symbol) -> bool:
    """Whether the reduction walks down the columns of a tensor that it reads just once."""
    everything = {*kernel.axes, *whole[0].axes}
    return any(
        isinstance(node, Load)
        and not node.lookups
        and node.variables == everything
        and lane_stride(node, across) == 1
        for node in k.outside_reductions(r.body for r in whole)
    )
