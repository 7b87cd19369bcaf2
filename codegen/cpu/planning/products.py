"""Chooses how each matmul runs: as a plain reduction, in blocks, or with its sums split."""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import Symbol, index, product
from ....ir.sizes import all_of, ceildiv, eq, le, lt, maximum, minimum
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import lane_stride
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, limit
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch
from ..levels import Tiles
from ..tasks import MAX_TASKS
from . import matmul
from .specialising import specialised

#: With fewer results than this, threads must share the sums, in chunks of so many products.
_SMALL_PRODUCT, _CHUNK_DEPTH = 128 * 128, 1024
#: A right operand with no more rows and columns than these is not packed.
_SMALL_SIDE = 32


def branch_on_vectors(plan: Plan) -> Plan:
    return plan.with_kernels(_unless_vector)


def _unless_vector(kernel: Kernel) -> list[Step]:
    """With one row or one column, each element of the matrix is used once, so none is packed."""
    steps: list[Step] = [Launch(kernel)]
    if (found := matmul.find_product(kernel)) and not found.is_prepacked:
        for axis in found.row, found.column:
            reduction = transforms.at_zero(kernel, axis)
            if (is_vector := eq(limit(axis), 1)) != 0 and not matmul.find_product(reduction):
                steps = branch(is_vector, [Launch(reduction)], steps)
    return steps


def block_matmuls(plan: Plan, tiles: Tiles) -> Plan:
    return plan.with_kernels(lambda kernel: _product(kernel, tiles))


def _product(kernel: Kernel, tiles: Tiles) -> list[Step]:
    if not (found := matmul.find_product(kernel)):
        return [Launch(kernel)]
    copies, plain = matmul.with_plain_operands(found)
    copying = [step for copy in copies for step in specialised(copy)]
    steps = with_scratch([x.stores[0].buffer for x in copies], [*copying, *_blocked(plain, tiles)])
    return _unless_small(found, steps)


def _unless_small(found: matmul.Product, blocked: list[Step]) -> list[Step]:
    """A small right operand stays in L1 as it is, and a block would spend more on its calls."""
    kernel, _, column = found
    rights = [found.factors(dot).right for dot in found.dots]
    if not all(isinstance(x, Load) for x in rights) or any(len(x.axes) > 1 for x in found.dots):
        return blocked
    steps = [lane_stride(x, column) for x in rights if isinstance(x, Load)]
    axes = dict.fromkeys([column, *(dot.axes[0] for dot in found.dots)])
    is_small = all_of(
        *(le(limit(axis), _SMALL_SIDE) for axis in axes),
        *(0 if step is None else eq(step, 1) for step in steps),
    )
    # The loops of axes that are known to be short need no unrolling and no compensation.
    short = {axis: index(f"{axis}.short", minimum(limit(axis), _SMALL_SIDE)) for axis in axes}
    dots = {
        x: k.reduce(x.fn, [short[x.axes[0]]], k.substitution(short)(x.body), x.dot)
        for x in found.dots
    }
    small = transforms.replaced(kernel, dots).substituted({column: short[column]})
    small = small.substituted({step: 1 for step in steps if isinstance(step, Symbol)})
    small = replace(small, axes=tuple(short[x] if x is column else x for x in kernel.axes))
    return branch(is_small, [Launch(small)], blocked)


def _blocked(found: matmul.Product, tiles: Tiles) -> list[Step]:
    """A small result with a long sum has too few blocks, unless that is cut into chunks."""
    whole: list[Step] = [matmul.blocked_product(found, tiles)]
    if found.is_prepacked or not transforms.splittable(found.kernel) or found.dots[0].axes[1:]:
        return whole
    (depth,), results = found.dots[0].axes, product(map(limit, found.kernel.axes))
    pays = all_of(lt(results, _SMALL_PRODUCT), lt(4 * _CHUNK_DEPTH, limit(depth)))
    if pays == 0:
        return whole
    chunk = maximum(_CHUNK_DEPTH, ceildiv(limit(depth), MAX_TASKS))
    partials, parts, total = transforms.split(found.kernel, depth, chunk)
    steps: list[Step] = [matmul.blocked_product(found._replace(kernel=parts), tiles), Launch(total)]
    return branch(pays, with_scratch(partials, steps), whole)
