"""A matmul as blocks: pack a few panels, multiply a strip of rows by them, and run the epilogue.

The left operand is read where it lies if its rows are dense, and otherwise copied a strip at a
time. The right one is packed, as a column of a wide matrix touches few cache sets, and a transposed
one cannot be loaded as vectors at all.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....ir.dtypes import C64, C128, F32, F64
from ....ir.expr import Size, Symbol, product
from ....ir.sizes import ceildiv, eq, floordiv, maximum, minimum, select, stride_of, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import longest, matmul_axes
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce, limit, offset
from ...kernel_ir.plan import Launch
from ..levels import Tiles
from ..tasks import Workload
from . import cost
from .blocks import PANEL_BYTES, Blocks, Matrix, Multiply, Pack, Window

#: The rows for which a task should pack its panels, unless that leaves fewer tasks than these.
_ROWS_PER_PACKING, _ENOUGH_TASKS = 192, 64


class Product(NamedTuple):
    """A kernel whose reductions are all products of float matrices with these rows and columns."""

    kernel: Kernel
    row: Symbol
    column: Symbol

    @property
    def dots(self) -> list[Reduce]:
        return k.reductions(k.outside_reductions(self.kernel.roots))

    @property
    def batch(self) -> list[Symbol]:
        return [axis for axis in self.kernel.axes if axis not in (self.row, self.column)]

    def factors(self, dot: Reduce) -> tuple[Node, Node]:
        x, y = dot.body.operands
        return (y, x) if self.column in x.variables else (x, y)

    @property
    def is_prepacked(self) -> bool:
        return all(_constant(self, dot) is not None for dot in self.dots)


def find_product(kernel: Kernel) -> Product | None:
    if not kernel.is_parallel or not (axes := matmul_axes(kernel)):
        return None
    found = Product(kernel, *axes)
    for dot in found.dots:
        is_simple = dot.dtype in (F32, F64, C64, C128) and len(dot.axes) == 1
        left, right = found.factors(dot)
        if not is_simple or k.reductions(k.walk([dot.body])) or found.row not in left.variables:
            return None
        if found.column not in right.variables or found.row in right.variables:
            return None
    return found


def with_plain_operands(found: Product) -> tuple[list[Kernel], Product]:
    """Kernels that copy any operand that the routines cannot read in place, and what is left."""
    copies: list[Kernel] = []

    def plain(dot: Reduce, x: Node, own: Symbol) -> Node:
        (depth,) = dot.axes
        if _strided(x, own, depth):
            return x
        axes = (*(axis for axis in found.batch if axis in x.variables), own, depth)
        buffer = k.dense_buffer("operand", "temporary", x.dtype, tuple(map(limit, axes)))
        copies.append(Kernel(axes, (Store(buffer, offset(axes, buffer.strides), x),)))
        return k.load(buffer, offset(axes, buffer.strides), {})

    def from_copies(dot: Reduce) -> Node:
        left, right = found.factors(dot)
        right = right if found.is_prepacked else plain(dot, right, found.column)
        return k.rebuilt(dot, [k.apply("multiply", plain(dot, left, found.row), right)])

    kernel = transforms.replaced(found.kernel, {dot: from_copies(dot) for dot in found.dots})
    return copies, found._replace(kernel=kernel)


def blocked_product(found: Product, tiles: Tiles) -> Blocks:
    """A thread keeps its panels while it goes down a band of rows, which stays in L3."""
    kernel, row, column = found
    blocks = Blocks([kernel], work(found))
    at = {axis: blocks.parameter(blocks.axis(limit(axis))) for axis in found.batch}
    depth = maximum(1, *map(_panel_rows, found.dots))
    fitting = floordiv(tiles.few_panels * tiles.depth, depth)
    wanted = maximum(tiles.few_panels, minimum(tiles.many_panels, fitting))
    lanes = max(map(_lanes, found.dots))
    width = lanes * minimum(wanted, ceildiv(limit(column), lanes))
    bands = ceildiv(limit(row), tiles.band)
    strips = ceildiv(limit(row), maximum(bands, 1) * tiles.strip)
    band = blocks.axis(bands)
    columns = blocks.window(column, blocks.axis(ceildiv(limit(column), width)) * width, width)
    rows = blocks.window(row, (band * strips + blocks.axis(strips)) * tiles.strip, tiles.strip)
    epilogue = add_products(blocks, found, at, rows, columns, (tiles.strip, width))
    blocks.stages.append(Launch(transforms.collapse(epilogue)))
    limit_tasks(
        blocks, product(map(limit, found.batch)) * limit(row), ceildiv(limit(column), width)
    )
    return blocks


def limit_tasks(blocks: Blocks, rows: Size, across: Size = 1) -> None:
    """With many threads, each task may have to pack for itself."""
    if blocks.setup:
        packings = product(map(limit, blocks.axes[:-1]))
        blocks.most_tasks = maximum(
            _ENOUGH_TASKS, packings, floordiv(rows, _ROWS_PER_PACKING) * across
        )


def add_products(
    blocks: Blocks,
    found: Product,
    at: Mapping[Symbol, Size],
    rows: Window,
    columns: Window,
    most: tuple[Size, Size],
) -> Kernel:
    """Add the stages that multiply one block, of `most` rows and columns. Returns its epilogue."""
    kernel, row, column = found
    results: dict[Reduce, Node] = {}
    for dot in found.dots:
        (depth,), (left, right), lanes = dot.axes, found.factors(dot), _lanes(dot)
        corner = {**at, row: rows.start, column: columns.start, depth: 0}

        def here(
            x: Node, *axes: Symbol, corner: Mapping[Symbol, Size] = corner
        ) -> tuple[Matrix, Size]:
            operand = _strided(x, *axes)
            assert operand, "operands have been made plain"
            return operand[0]._replace(start=substitute(operand[0].start, corner)), operand[1]

        steps = substitute(limit(depth), at)
        count, length = ceildiv(most[1], lanes), _panel_rows(dot) * lanes
        if found.is_prepacked and (data := _constant(found, dot)) is not None:
            panels = Matrix(_packed(data, lanes), columns.start * _panel_rows(dot), length)
        else:
            panels = Matrix(blocks.local(dot.dtype, (count, length)), 0, length)
            blocks.setup.append(Pack(panels, *here(right, depth, column), steps, columns.size))
        out = Matrix(blocks.local(dot.dtype, (most[0], count * lanes)), 0, count * lanes)
        source, step = here(left, row, depth)
        spare = source
        if step != 1:
            height = select(eq(step, 1), 0, minimum(most[0], limit(row)))
            stride = (ceildiv(_depth(dot), 2 * lanes) * 2 + 1) * lanes  # Odd, for the cache's sets.
            spare = Matrix(blocks.local(dot.dtype, (height, stride)), 0, stride)
        sizes = rows.size, steps, columns.size
        blocks.stages.append(Multiply(out, source, step, spare, panels, *sizes))
        results[dot] = k.load(out.buffer, rows.within * out.stride + columns.within, {})
    epilogue = transforms.replaced(kernel, results).substituted(
        {**at, row: rows.position, column: columns.position}
    )
    return replace(epilogue, axes=(rows.within, columns.within))


def work(found: Product) -> Workload:
    """A register tile multiplies and adds in about half the time of a kernel's one addition."""
    points = tuple(map(limit, found.kernel.axes))
    zeros = {dot: k.const(dot.dtype, 0) for dot in found.dots}
    total = cost.work(transforms.replaced(found.kernel, zeros))
    for dot in found.dots:
        total[*points, ceildiv(_panel_rows(dot), 2)] += dot.dtype.itemsize // 4
        total[*map(limit, found.batch), limit(found.column), _depth(dot)] += 2
    return total


def _depth(dot: Reduce) -> Size:
    return longest(limit(dot.axes[0]))


def _panel_rows(dot: Reduce) -> Size:
    return _depth(dot) * (2 if dot.dtype.kind == "c" else 1)


def _strided(x: Node, row: Symbol, column: Symbol) -> tuple[Matrix, Size] | None:
    """Where it lies and the step along its rows, if those or its columns are likely to be dense."""
    if not isinstance(x, Load) or x.lookups:
        return None
    stride, step = stride_of(x.index, row), stride_of(x.index, column)
    if stride is None or step is None or k.loop_variables(stride, step):
        return None
    is_likely = 1 in (stride, step) or (isinstance(stride, Symbol) and isinstance(step, Symbol))
    return (Matrix(x.buffer, x.index, stride), step) if is_likely else None


def _lanes(dot: Reduce) -> int:
    return PANEL_BYTES // dot.dtype.itemsize


def _constant(found: Product, dot: Reduce) -> NDArray[Any] | None:
    """The right operand, if it is one matrix that is known now."""
    right, axes = found.factors(dot)[1], (*dot.axes, found.column)
    if not isinstance(right, Load) or right.buffer.data is None or right.lookups:
        return None
    start = substitute(right.index, dict.fromkeys(axes, 0))
    numbers = (start, *(stride_of(right.index, axis) for axis in axes), *map(limit, axes))
    known = [x for x in numbers if isinstance(x, int)]
    if len(known) < len(numbers) or 0 in known[3:]:
        return None
    flat = right.buffer.data.reshape(-1)
    strides = [stride * flat.itemsize for stride in known[1:3]]
    return np.lib.stride_tricks.as_strided(flat[known[0] :], known[3:], strides, writeable=False)


def _packed(matrix: NDArray[Any], lanes: int) -> Buffer:
    if matrix.dtype.kind == "c":
        turned = np.empty_like(matrix)
        turned.real, turned.imag = -matrix.imag, matrix.real
        matrix = np.stack([matrix, turned], 1).reshape(-1, matrix.shape[1])
    padded = np.pad(matrix, [(0, 0), (0, -matrix.shape[1] % lanes)])
    data = padded.reshape(len(matrix), -1, lanes).transpose(1, 0, 2)
    return replace(k.dense_buffer("panels", "constant", data.dtype, data.shape), data=data)
