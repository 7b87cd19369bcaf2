"""A kernel that reads across a tensor's rows goes tile by tile, and transposes each first."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import Symbol
from ....ir.sizes import ceildiv, stride_of, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride, typical
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Load, Node, limit
from ...kernel_ir.plan import Launch, Plan, Step
from ..levels import Tiles
from ..memory import can_shuffle
from . import cost
from .blocks import Blocks, Matrix, Transpose, as_matrix

#: Padding, so that the elements of a tile's column fall in different cache sets.
_SKEW = 16
#: Along a shorter axis, loads are better picked lane by lane.
_SHORTEST = 8


class Transposes(NamedTuple):
    """The stores are dense along `column`, and the loads of `sources` along `row`."""

    row: Symbol
    column: Symbol
    sources: dict[Load, Matrix]


def tile_transposes(plan: Plan, tiles: Tiles) -> Plan:
    def tiled(kernel: Kernel) -> list[Step]:
        found = find_transposes(kernel)
        return [_tiled(kernel, *found, tiles.transposed) if found else Launch(kernel)]

    return plan.with_kernels(tiled)


def find_transposes(kernel: Kernel) -> Transposes | None:
    nodes = list(k.walk(kernel.roots))
    if not kernel.is_parallel or k.reductions(nodes) or len(kernel.axes) < 2:
        return None
    long = [axis for axis in kernel.axes if typical(limit(axis)) >= _SHORTEST]
    column = next(
        (a for a in long if all(stride_of(s.offset, a) == 1 for s in kernel.stores)), None
    )
    if column is None or k.loop_variables(*map(limit, kernel.axes)):
        return None
    across = [
        x
        for x in nodes
        if isinstance(x, Load) and column in x.variables and not can_shuffle(lane_stride(x, column))
    ]
    for row in reversed(long):
        if sources := {x: source for x in across if (source := as_matrix(x, column, row))}:
            return Transposes(row, column, sources)
    return None


def _tiled(
    kernel: Kernel, row: Symbol, column: Symbol, sources: dict[Load, Matrix], side: int
) -> Blocks:
    blocks = Blocks([kernel], cost.work(kernel))
    others = [axis for axis in kernel.axes if axis not in (row, column)]
    at = {axis: blocks.parameter(blocks.axis(limit(axis))) for axis in others}
    rows, columns = (
        blocks.window(axis, blocks.axis(ceildiv(limit(axis), side)) * side, side)
        for axis in (row, column)
    )
    staged: dict[Node, Node] = {}
    for node, source in sources.items():
        tile = Matrix(blocks.local(node.dtype, (side, side + _SKEW)), 0, side + _SKEW)
        corner = substitute(source.start, {**at, row: rows.start, column: columns.start})
        blocks.stages.append(
            Transpose(tile, source._replace(start=corner), columns.size, rows.size)
        )
        staged[node] = k.load(tile.buffer, rows.within * tile.stride + columns.within, {})
    kernel = kernel.rewritten(k.rewriting(lambda x: staged.get(x, x)))
    kernel = kernel.substituted({**at, row: rows.position, column: columns.position})
    blocks.stages.append(Launch(replace(kernel, axes=(rows.within, columns.within))))
    return blocks
