"""Copies a matmul's right operand into narrow panels, each of which then stays in cache.

Walked in place, a column of a wide matrix touches few cache sets, and a transposed one cannot be
loaded as vectors at all.
"""

from __future__ import annotations

from ...ir.expr import Symbol
from ...ir.sizes import all_of, le
from .. import kernel as k
from .. import transforms
from ..indexing import offset
from ..kernel import Kernel, Reduce, Store, limit
from ..plan import Launch, Step, branch, with_scratch

#: The columns of a panel: a whole number of register tiles at every level.
_PANEL = 64
#: The fewest rows and columns for which the copy pays.
_ROWS, _COLUMNS = 16, 8


def packed_matmul(kernel: Kernel, dot: Reduce, row: Symbol, column: Symbol) -> list[Step]:
    panel, lane = transforms.chunks(column, _PANEL)
    narrow = {column: panel * _PANEL + lane}
    (right,) = (k.substitution(narrow)(x) for x in dot.body.operands if column in x.variables)
    batch = [axis for axis in kernel.axes if axis not in (row, column)]
    axes = (*(axis for axis in batch if axis in right.variables), panel, *dot.axes, lane)
    buffer = k.dense_buffer("panels", "temporary", right.dtype, (*map(limit, axes[:-1]), _PANEL))
    place = offset(axes, buffer.strides)
    staged = k.load(buffer, place, {})

    def from_panels(node: k.Node) -> k.Node:
        if not isinstance(node, Reduce):
            return node
        factors = (staged if x is right else x for x in node.body.operands)
        return k.rebuilt(node, [k.rebuilt(node.body, factors)])

    stores = kernel.substituted(narrow).rewritten(k.rewriting(from_panels), lambda x: x).stores
    stages = (
        Kernel(axes, (Store(buffer, place, right),)),
        Kernel((*batch, panel, row, lane), stores),
    )
    least = [(row, _ROWS), (column, _COLUMNS), *((axis, 1) for axis in batch)]
    pays = all_of(*(le(size, limit(axis)) for axis, size in least))
    return branch(pays, with_scratch([buffer], stages), [Launch(kernel)])
