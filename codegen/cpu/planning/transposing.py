"""A kernel that reads across a tensor's rows goes tile by tile, with transposes before or after."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from ....ir.expr import Size, Symbol, product
from ....ir.sizes import ceildiv, stride_of, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride, typical
from ...kernel_ir.kernel import Kernel, Parallel, Store
from ...kernel_ir.nodes import Load, Node, limit
from ...kernel_ir.plan import Launch, Plan, Step
from ..levels import CACHES, Tiles
from ..memory import can_shuffle
from . import cost
from .blocks import Blocks, Matrix, Transpose, as_matrix

#: What a load or a store costs lane by lane, as that many bytes of transposing.
_PICKED = 32
#: Along a shorter axis, loads are better picked lane by lane.
_SHORTEST = 8


class Transposes(NamedTuple):
    """Lanes go along `column`. These loads and stores are dense along `row` instead."""

    row: Symbol
    column: Symbol
    sources: dict[Load, Matrix]
    targets: dict[Store, Matrix]
    #: In bytes for each point.
    cost: int


def tile_transposes(plan: Plan, tiles: Tiles) -> Plan:
    def tiled(kernel: Kernel) -> list[Step]:
        found = find_transposes(kernel)
        return [_tiled(kernel, found, tiles) if found else Launch(kernel)]

    return plan.with_kernels(tiled)


def find_transposes(kernel: Kernel) -> Transposes | None:
    """Of the operands or of the results, whichever moves less."""
    if not kernel.is_parallel or k.reductions(k.walk(kernel.roots)) or len(kernel.axes) < 2:
        return None
    long = [axis for axis in kernel.axes if typical(limit(axis)) >= _SHORTEST]
    stored = next(
        (a for a in long if all(stride_of(s.offset, a) == 1 for s in kernel.stores)), None
    )
    if stored is None or k.loop_variables(*map(limit, kernel.axes)):
        return None
    across = _across(kernel, stored)
    for loaded in reversed(long):
        if any(lane_stride(x, loaded) == 1 for x in across):
            choices = _along(kernel, loaded, stored), _along(kernel, stored, loaded)
            useful = (x for x in choices if x.sources or x.targets)
            return min(useful, key=lambda x: x.cost, default=None)
    return None


def _across(kernel: Kernel, axis: Symbol) -> list[Load]:
    loads = (x for x in kernel.loads() if axis in x.variables)
    return [x for x in loads if not can_shuffle(lane_stride(x, axis))]


def _along(kernel: Kernel, row: Symbol, column: Symbol) -> Transposes:
    loads = _across(kernel, column)
    stores = [x for x in kernel.stores if stride_of(x.offset, column) != 1]
    sources = {x: found for x in loads if (found := as_matrix(x, column, row))}
    targets = {x: found for x in stores if (found := as_matrix(k.load(*x[:2], {}), column, row))}
    moved = [*sources.values(), *targets.values()]
    picked = len(loads) + len(stores) - len(moved)
    size = sum(x.buffer.dtype.itemsize for x in moved)
    return Transposes(row, column, sources, targets, size + _PICKED * picked)


def _tiled(kernel: Kernel, found: Transposes, tiles: Tiles) -> Blocks:
    row, column, sources, targets, _ = found
    blocks = Blocks([kernel], cost.work(kernel))
    narrowest = min(x.buffer.dtype.itemsize for x in [*sources.values(), *targets.values()])
    height, width = tiles.transposed // min(narrowest, 4), tiles.transposed
    others = [axis for axis in kernel.axes if axis not in (row, column)]
    at = {axis: blocks.parameter(blocks.axis(limit(axis))) for axis in others}
    rows, columns = (
        blocks.window(axis, blocks.axis(ceildiv(limit(axis), side)) * side, side)
        for axis, side in ((row, height), (column, width))
    )

    def staged(whole: Matrix) -> tuple[Matrix, Matrix, Size]:
        """A tile, the corner of `whole` that it stands for, and a point's offset in the tile."""
        dtype = whole.buffer.dtype
        # With padding, so that the elements of a column fall in different cache sets.
        stride = width + CACHES.line_bytes // dtype.itemsize
        corner = substitute(whole.start, {**at, row: rows.start, column: columns.start})
        tile = Matrix(blocks.local(dtype, (height, stride)), 0, stride)
        return tile, whole._replace(start=corner), rows.within * stride + columns.within

    loads, stores, after = dict[Node, Node](), dict[Store, Store](), list[Transpose]()
    for node, whole in sources.items():
        tile, corner, offset = staged(whole)
        blocks.stages.append(Transpose(tile, corner, columns.size, rows.size))
        loads[node] = k.load(tile.buffer, offset, {})
    for store, whole in targets.items():
        tile, corner, offset = staged(whole)
        after.append(Transpose(corner, tile, rows.size, columns.size))
        stores[store] = Store(tile.buffer, offset, store.value)
    kind = Parallel(tile_of=0 if targets else product(map(limit, kernel.axes)))
    stage = replace(kernel, stores=tuple(stores.get(x, x) for x in kernel.stores), kind=kind)
    stage = stage.rewritten(k.rewriting(lambda x: loads.get(x, x)))
    stage = stage.substituted({**at, row: rows.position, column: columns.position})
    blocks.stages += [Launch(replace(stage, axes=(rows.within, columns.within))), *after]
    return blocks
