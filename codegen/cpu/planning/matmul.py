"""A product as blocks: pack a few panels, multiply a strip of rows by them, and run the epilogue.

The left operand is read where it lies, through a table of addresses, if its rows are dense or are a
convolution's windows. Otherwise it is copied a strip at a time. The right one is packed: a column
of a wide matrix touches few cache sets, and a transposed one cannot be loaded as vectors at all.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from ....ir.dtypes import I64, DType
from ....ir.expr import Size, Symbol, index, product
from ....ir.sizes import all_of, ceildiv, eq, floordiv, le, lt, maximum, minimum, mod, select
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import longest, matmul_axes, typical
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce, limit, offset
from ...kernel_ir.plan import Launch
from ..levels import CACHES, Tiles
from ..tasks import Workload
from . import cost
from .arithmetic import QUAD, Factors, as_factors
from .blocks import Blocks, Matrix, Multiply, Pack, Rows, Taps, Window
from .operands import as_scattered, as_strided
from .panels import Weights, as_weights, has_headroom, packed

#: The rows for which a task should pack its panels, unless that leaves fewer tasks than these.
_ROWS_PER_PACKING, _ENOUGH_TASKS = 192, 64
#: The last strip takes up to so many more rows, for which a pass over the panels would not pay.
_SPARE_ROWS = 12


class Product(NamedTuple):
    """A kernel whose reductions are all products of matrices with these rows and columns."""

    kernel: Kernel
    row: Symbol
    column: Symbol

    @property
    def dots(self) -> list[Reduce]:
        return k.reductions(k.outside_reductions(self.kernel.roots))

    @property
    def batch(self) -> list[Symbol]:
        return [axis for axis in self.kernel.axes if axis not in (self.row, self.column)]

    def operands(self, dot: Reduce) -> tuple[Node, Node]:
        x, y = dot.body.operands
        return (y, x) if self.column in x.variables else (x, y)

    def factors(self, dot: Reduce) -> Factors:
        factors = as_factors(dot, *self.operands(dot))
        assert factors
        return factors

    def batch_of(self, x: Node) -> list[Symbol]:
        return [axis for axis in self.batch if axis in x.variables]

    def scales_panels(self, dot: Reduce) -> bool:
        arithmetic, _, right, _ = self.factors(dot)
        return (
            right is not self.operands(dot)[1]
            and arithmetic.right == dot.dtype
            and not arithmetic.steps
        )

    def weights(self, dot: Reduce) -> Weights | None:
        right = self.factors(dot).right
        if self.scales_panels(dot):
            return None
        return as_weights(right, self.batch_of(right), dot.axes, self.column)

    @property
    def is_prepacked(self) -> bool:
        return all(map(self.weights, self.dots))

    def keeps_short_sums(self, short: int) -> bool:
        """Whether the microkernel does better even with those than an unrolled kernel would."""
        depths = [typical(_depth(dot)) for dot in self.dots]
        fills_panel = typical(limit(self.column)) >= self.factors(self.dots[0]).arithmetic.lanes
        return max(depths) > short or (
            self.is_prepacked and fills_panel and max(depths) > short // 4
        )

    def strided_operands(self) -> set[Buffer]:
        """The buffers that only the routines read, as matrices, and so may have any strides."""
        found: dict[Node, Buffer] = {}
        for dot in self.dots:
            _, left, right, _ = self.factors(dot)
            for x, own in (left, self.row), (right, self.column):
                if len(dot.axes) == 1 and (strided := as_strided(x, [own], dot.axes)):
                    found[x] = strided.matrix.buffer
        others = [x.buffer for x in self.kernel.loads() if x not in found]
        return {*found.values()} - {*others, *(store.buffer for store in self.kernel.stores)}


def find_product(kernel: Kernel) -> Product | None:
    if not kernel.is_parallel or not (axes := matmul_axes(kernel)):
        return None
    found = Product(kernel, *axes)
    for dot in found.dots:
        left, right = found.operands(dot)
        if not dot.axes or not as_factors(dot, left, right) or k.reductions(k.walk([dot.body])):
            return None
        if found.row not in left.variables - right.variables or found.column not in right.variables:
            return None
        if len(dot.axes) > 1 and _has_windows(right):  # To pack them would copy each many times.
            return None
    return found


def _has_windows(x: Node) -> bool:
    return any(
        len(y.variables) > sum(size != 1 for size in y.buffer.shape)
        and le(product(map(limit, y.variables)), product(y.buffer.shape)) != 1
        for y in k.walk([x])
        if isinstance(y, Load)
    )


def with_plain_operands(found: Product) -> tuple[list[Kernel], Product]:
    """Kernels that copy any operand that the routines cannot read in place, and what is left."""
    copies: list[Kernel] = []

    def copied(dot: Reduce, x: Node, own: Symbol) -> Node:
        axes = (*found.batch_of(x), own, *dot.axes)
        buffer = k.dense_buffer("operand", "temporary", x.dtype, tuple(map(limit, axes)))
        copies.append(Kernel(axes, (Store(buffer, offset(axes, buffer.strides), x),)))
        return k.load(buffer, offset(axes, buffer.strides), {})

    def from_copies(dot: Reduce) -> Node:
        (arithmetic, left, right, _), (x, y) = found.factors(dot), found.operands(dot)
        if not (
            as_strided(left, [found.row], dot.axes) or as_scattered(left, dot.axes, arithmetic)
        ):
            x = k.cast(copied(dot, left, found.row), dot.dtype)
        if not (found.is_prepacked or as_strided(right, dot.axes, [found.column])):
            copy = copied(dot, right, found.column)
            widened = k.rewriting(lambda node: copy if node is right else node)
            y = widened(y)
        return k.rebuilt(dot, [k.apply("multiply", x, y)])

    kernel = transforms.replaced(found.kernel, {dot: from_copies(dot) for dot in found.dots})
    return copies, found._replace(kernel=kernel)


def with_all_rows(found: Product) -> Product:
    """The batch axes that share a right operand, such as an image's, become part of the rows."""
    factors = list(map(found.factors, found.dots))
    shared = [x.variables for x in (found.operands(dot)[1] for dot in found.dots)]
    axes = [a for a in found.kernel.axes if not any(a in variables for variables in shared)]
    pairs = zip(found.dots, factors, strict=True)
    if len(axes) == 1 or k.loop_variables(*map(limit, found.kernel.axes)):
        return found
    if not all(as_scattered(x.left, dot.axes, x.arithmetic) for dot, x in pairs):
        return found
    kernel, row = transforms.flattened(found.kernel, axes)
    return Product(kernel, row, found.column)


def blocked_product(found: Product, tiles: Tiles) -> Blocks:
    """A thread keeps its panels while it goes down a band of rows, which stays in L3."""
    kernel, row, column = found = with_all_rows(found)
    blocks = Blocks([kernel], work(found))
    at = {axis: blocks.parameter(blocks.axis(limit(axis))) for axis in found.batch}
    kinds = [(found.factors(dot).arithmetic, dot) for dot in found.dots]
    depth = maximum(1, *(x.step_count(_depth(dot)) for x, dot in kinds))
    fitting = floordiv(tiles.few_panels * tiles.depth, depth)
    groups = floordiv(minimum(tiles.many_panels, fitting), tiles.few_panels)
    lanes = max(x.lanes for x, _ in kinds)
    width = lanes * minimum(maximum(groups, 1) * tiles.few_panels, ceildiv(limit(column), lanes))
    strips = maximum(ceildiv(limit(row) - _SPARE_ROWS, tiles.strip), 1)
    bands = ceildiv(limit(row), tiles.band)
    band, count = blocks.axis(bands), ceildiv(strips, maximum(bands, 1))
    columns = blocks.window(column, blocks.axis(ceildiv(limit(column), width)) * width, width)
    strip, height = blocks.parameter(band * count + blocks.axis(count)), tiles.strip + _SPARE_ROWS
    most = select(lt(strip + 1, strips), tiles.strip, select(lt(strip, strips), height, 0))
    rows = blocks.window(row, strip * tiles.strip, most)
    epilogue = add_products(blocks, found, at, rows, columns, (height, width))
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


class _Block(NamedTuple):
    """The part of a product that one point of `blocks` does."""

    blocks: Blocks
    found: Product
    at: Mapping[Symbol, Size]
    rows: Window
    columns: Window
    #: Its most rows and columns.
    most: tuple[Size, Size]

    def multiplied(self, dot: Reduce) -> Node:
        """Adds the stages, and gives an element of their result."""
        blocks, (height, width) = self.blocks, self.most
        arithmetic, _, _, vectors = factors = self.found.factors(dot)
        width = ceildiv(width, arithmetic.lanes) * arithmetic.lanes
        depth = self._here(product(map(limit, dot.axes)), dot)
        panels, (table, run) = self._panels(dot, factors, depth), self._table(dot, factors, depth)
        if arithmetic.is_quads and (weights := self.found.weights(dot)):
            arithmetic = arithmetic._replace(has_headroom=has_headroom(weights))
        out = self._local(dot.dtype, height, width)
        sizes = self.rows.size, run, depth, self.columns.size
        blocks.stages.append(
            Multiply(out, table, panels, *sizes, arithmetic, self._vectors(vectors, width))
        )
        return k.load(out.buffer, self.rows.within * out.stride + self.columns.within, {})

    def _here(self, x: Size, dot: Reduce) -> Size:
        """At the block's corner."""
        corner = {self.found.row: self.rows.start, self.found.column: self.columns.start}
        return k.substituted_index(x, {**self.at, **corner, **dict.fromkeys(dot.axes, 0)})

    def _local(self, dtype: DType, rows: Size, columns: Size) -> Matrix:
        return Matrix(self.blocks.local(dtype, (rows, columns)), 0, columns)

    def _panels(self, dot: Reduce, factors: Factors, depth: Size) -> Matrix:
        found, (arithmetic, _, right, _) = self.found, factors
        rows = arithmetic.panel_rows(_depth(dot))
        if found.is_prepacked and (weights := found.weights(dot)):
            buffer, batch = packed(weights, arithmetic), tuple(found.batch_of(right))
            start = offset(batch, buffer.strides[:-2]) + found.column * rows
            return Matrix(buffer, self._here(start, dot), buffer.shape[-1])
        strided = as_strided(right, dot.axes, [found.column])
        assert strided, "operands have been made plain"
        source = strided.matrix._replace(start=self._here(strided.matrix.start, dot))
        count = ceildiv(self.most[1], arithmetic.lanes)
        panels = self._local(right.dtype, count, rows * arithmetic.lanes)
        self.blocks.setup.append(
            Pack(panels, source, strided.step, depth, self.columns.size, arithmetic)
        )
        if found.scales_panels(dot):
            panel = index("panel", ceildiv(self.columns.size, arithmetic.lanes))
            place = panel * panels.stride + (lane := index("lane", depth * arithmetic.lanes))
            scaled = k.rewriting(lambda x: k.load(panels.buffer, place, {}) if x is right else x)
            store = Store(panels.buffer, place, scaled(found.operands(dot)[1]))
            self.blocks.setup.append(Launch(Kernel((panel, lane), (store,))))
        return panels

    def _table(self, dot: Reduce, factors: Factors, depth: Size) -> tuple[Matrix, Size]:
        """The addresses of the left operand, and how many elements each has."""
        (arithmetic, left, _, _), height, row = factors, self.most[0], self.found.row
        if strided := as_strided(left, [row], dot.axes):
            source = strided.matrix._replace(start=self._here(strided.matrix.start, dot))
            table, spare = self._local(I64, 1, height), source
            is_whole = eq(mod(depth, QUAD), 0) if arithmetic.is_quads else 1
            if (is_dense := all_of(eq(strided.step, 1), is_whole)) != 1:
                line = CACHES.line_bytes // left.dtype.itemsize
                stride = (
                    ceildiv(_depth(dot), 2 * line) * 2 + 1
                ) * line  # Odd, for the cache's sets.
                rows = height if arithmetic.is_quads else select(is_dense, 0, height)
                spare = self._local(left.dtype, rows, stride)
            self.blocks.stages.append(
                Rows(table, source, strided.step, spare, self.rows.size, depth, arithmetic)
            )
            return table, depth
        scattered = as_scattered(left, dot.axes, arithmetic)
        assert scattered, "operands have been made plain"
        load, inside, taps, run = scattered
        values = {**self.at, row: self.rows.position, **dict.fromkeys(dot.axes[len(taps) :], 0)}
        start, inside = (k.substituted_index(x, values) for x in (load.index, inside))
        table = self._local(I64, product(map(limit, taps)), height)
        zeros = self._local(left.dtype, 1, 0 if inside == 1 else longest(run))
        run = self._here(run, dot)
        source = Matrix(load.buffer, start, 0)
        self.blocks.stages.append(Taps(table, source, inside, zeros, run, self.rows.within, taps))
        return table, run

    def _vectors(self, nodes: tuple[Node, ...], width: Size) -> tuple[Matrix, ...]:
        """The last column fills its panel, as a stray subnormal would slow the rest."""
        lane, vectors = index("lane", width), tuple(self._local(x.dtype, 1, width) for x in nodes)
        position = self.columns.start + minimum(lane, self.columns.size - 1)
        values = map(k.substitution({**self.at, self.found.column: position}), nodes)
        if stores := tuple(Store(x.buffer, lane, y) for x, y in zip(vectors, values, strict=True)):
            self.blocks.stages.append(Launch(Kernel((lane,), stores)))
        return vectors


def add_products(
    blocks: Blocks,
    found: Product,
    at: Mapping[Symbol, Size],
    rows: Window,
    columns: Window,
    most: tuple[Size, Size],
) -> Kernel:
    """Add the stages that multiply one block, of `most` rows and columns. Returns its epilogue."""
    block, (kernel, row, column) = _Block(blocks, found, at, rows, columns, most), found
    epilogue = transforms.replaced(kernel, {dot: block.multiplied(dot) for dot in found.dots})
    epilogue = epilogue.substituted({**at, row: rows.position, column: columns.position})
    return replace(epilogue, axes=(rows.within, columns.within))


def work(found: Product) -> Workload:
    """A register tile multiplies and adds in about half the time of a kernel's one addition."""
    points = tuple(map(limit, found.kernel.axes))
    zeros = {dot: k.const(dot.dtype, 0) for dot in found.dots}
    total = cost.work(transforms.replaced(found.kernel, zeros))
    for dot in found.dots:
        steps = found.factors(dot).arithmetic.step_count(_depth(dot))
        total[*points, ceildiv(steps, 2)] += dot.dtype.itemsize // 4
        total[*map(limit, found.batch), limit(found.column), _depth(dot)] += 2
    return total


def _depth(dot: Reduce) -> Size:
    return product(longest(limit(axis)) for axis in dot.axes)
