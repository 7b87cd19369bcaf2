"""A step that takes its work a block at a time, through stages that hand over in cache.

Matmuls, attention and transposes all have this form. A stage is an ordinary kernel, which one
thread runs whole, or one of a few operations on tiles.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

from ....ir.dtypes import DType
from ....ir.expr import MAX_SIZE, Expr, Size, Symbol, bounds, index, product, symbol, symbols_of
from ....ir.shapes import Shape
from ....ir.sizes import minimum, stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Buffer, Load, Node, limit
from ...kernel_ir.plan import Execution, Launch, Traffic, Work
from ...kernel_ir.text import declared, indented, ranges
from ..levels import Level
from ..tasks import Number, Numbers, Workload, describe_threads, tasks_for
from .arithmetic import PANEL_BYTES, Arithmetic
from .launches import ScheduledLaunch


class Matrix(NamedTuple):
    """Rows of neighbouring elements, the first at `start` and each `stride` after the last."""

    buffer: Buffer
    start: Size
    stride: Size

    def __str__(self) -> str:
        return f"{self.buffer.name}[{self.start} by {self.stride}]"


class Transpose(NamedTuple):
    """`target[j, i] = source[i, j]`."""

    target: Matrix
    source: Matrix
    rows: Size
    columns: Size


class Pack(NamedTuple):
    """Cuts `source` into panels of `lanes` columns, padded with zeros. Each is a row of `target`.

    A complex panel has each row twice, the second time multiplied by i. Its product with complex
    numbers is then a product of real matrices. A panel for `Quads` has four rows interleaved.
    """

    target: Matrix
    source: Matrix
    #: The distance between neighbours in a row of `source`.
    step: Size
    depth: Size
    columns: Size
    arithmetic: Arithmetic


class Rows(NamedTuple):
    """Fills the one row of `table` with the address of each row of `source`."""

    table: Matrix
    source: Matrix
    #: The distance between neighbours in a row. Unless it is 1, the rows are copied to `spare`.
    step: Size
    spare: Matrix
    rows: Size
    depth: Size
    arithmetic: Arithmetic


class Taps(NamedTuple):
    """Fills `table` with a row of addresses for each point of `taps`, and a column for each `row`.

    It is the indirection buffer of a convolution, which thus needs no matrix of patches.
    """

    table: Matrix
    #: Its start depends on the row and the taps.
    source: Matrix
    #: Where this is false, the address is that of `zeros`, which get `run` elements.
    inside: Size
    zeros: Matrix
    run: Size
    row: Symbol
    taps: tuple[Symbol, ...]


class Multiply(NamedTuple):
    """`target = left @ panels`. The rows of `target` have room for whole panels.

    A row of `left` is in pieces of `run` elements, at the addresses in its column of `table`.
    """

    target: Matrix
    table: Matrix
    panels: Matrix
    rows: Size
    run: Size
    depth: Size
    columns: Size
    arithmetic: Arithmetic
    #: An element for each column, for each of the arithmetic's steps that has an operand.
    vectors: tuple[Matrix, ...]


TileOp: TypeAlias = Transpose | Pack | Rows | Taps | Multiply
Stage: TypeAlias = Launch | TileOp


class Window(NamedTuple):
    """The part of an axis that falls in a block."""

    start: Size
    within: Symbol

    @property
    def position(self) -> Size:
        return self.start + self.within

    @property
    def size(self) -> Size:
        return limit(self.within)


@dataclass(eq=False)
class Blocks(Work):
    """Threads share the points of `axes`, and at each run `stages` in order."""

    #: The kernels whose work this does.
    replaces: list[Kernel]
    work: Workload
    most_tasks: Size = MAX_SIZE
    axes: list[Symbol] = field(default_factory=list)
    #: What the stages know of the axes. A block in which one of these is out of range is empty.
    parameters: dict[Symbol, Size] = field(default_factory=dict)
    #: Memory that each thread has for itself.
    locals: list[Buffer] = field(default_factory=list)
    #: Stages that the last axis does not affect. A thread that has their results skips them.
    setup: list[Stage] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    def axis(self, size: Size) -> Size:
        """A new innermost axis, as its index."""
        self.axes.append(index(f"block.{len(self.axes)}", size))
        return 0 if size == 1 else self.axes[-1]

    def parameter(self, value: Size, lo: int = 0) -> Size:
        if isinstance(value, int):
            return value
        name = symbol(f"given.{len(self.parameters)}", lo, min(max(bounds(value)[1], lo), MAX_SIZE))
        self.parameters[name] = value
        return name

    def window(self, axis: Symbol, start: Size, most: Size) -> Window:
        size = self.parameter(minimum(most, limit(axis) - start), lo=1)
        return Window(self.parameter(start), index(f"{axis}.block", size))

    def local(self, dtype: DType, shape: Shape) -> Buffer:
        self.locals.append(k.dense_buffer(f"local{len(self.locals)}", "temporary", dtype, shape))
        return self.locals[-1]

    def buffers(self) -> list[Buffer]:
        """Those that the host must pass."""
        used = (x for stage in [*self.setup, *self.stages] for x in _buffers(stage))
        return [x for x in dict.fromkeys(used) if x not in self.locals]

    def symbols(self) -> list[Symbol]:
        """The sizes and strides that the host must pass."""
        used = [*map(limit, self.axes), *self.parameters.values()]
        used += [size for buffer in self.locals for size in buffer.shape]
        used += [size for stage in [*self.setup, *self.stages] for size in _sizes(stage)]
        free = symbols_of(*used) - k.loop_variables(*used) - {*self.parameters}
        return sorted(free, key=str)

    def scheduled(self, levels: Sequence[Level]) -> Blocks:
        def schedule(stage: Stage) -> Stage:
            return ScheduledLaunch.of(stage.kernel, levels) if isinstance(stage, Launch) else stage

        return replace(
            self, setup=[*map(schedule, self.setup)], stages=[*map(schedule, self.stages)]
        )

    def tasks(self, n: Numbers) -> Number:
        most = n.size(minimum(product(map(limit, self.axes)), self.most_tasks))
        return n.min(tasks_for(self.work, n), most)

    # As a step

    def parts(self) -> Sequence[Work]:
        return list(map(Launch, self.replaces))

    def reads(self) -> list[Traffic]:
        inputs = [x for x in self.buffers() if x not in dict(self.writes())]
        known = [x for part in self.parts() for x in part.reads() if x.buffer in inputs]
        return [*known, *Traffic.whole(*(x for x in inputs if x not in dict(known)))]

    def writes(self) -> list[Traffic]:
        return [x for part in self.parts() for x in part.writes() if x.buffer in self.buffers()]

    def lines(self) -> Iterable[str]:
        inside = [f"{name} = {value}" for name, value in self.parameters.items()]
        inside += (f"local {declared(x)}" for x in self.locals)
        if self.setup:
            inside.append(f"unless this thread has done so for another {self.axes[-1]}:")
            inside += indented(_lines(self.setup))
        return [f"blocks {ranges(self.axes)}:", *indented([*inside, *_lines(self.stages)])]

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        parts = min(size(product(map(limit, self.axes))), size(self.most_tasks))
        tasks = self.tasks(Numbers(size)) if parts > 1 else tasks_for(self.work, Numbers(size))
        return Execution(self._vectors(), describe_threads(threads, tasks, parts))

    def _vectors(self) -> str:
        schedule = next(x.best for x in self.stages if isinstance(x, ScheduledLaunch))
        for stage in self.stages:
            if isinstance(stage, Multiply):
                size, (rows, panels) = (
                    stage.target.buffer.dtype.itemsize,
                    schedule.level.register_tile,
                )
                tile = f"register tiles of {rows} x {panels * PANEL_BYTES // size}"
                return f"vector width {schedule.level.vector_bits // 8 // size}, in {tile}"
        return f"vector width {schedule.widths.tail}, on transposed tiles"


def as_matrix(node: Node, row: Symbol, column: Symbol) -> Matrix | None:
    """Where `node` is in memory, if it is a load that is dense along `column`."""
    if not isinstance(node, Load) or node.lookups or stride_of(node.index, column) != 1:
        return None
    stride = stride_of(node.index, row)
    if stride is None or k.loop_variables(stride):
        return None
    return Matrix(node.buffer, node.index, stride)


def fields(op: TileOp) -> list[Matrix | Size]:
    """Its matrices and sizes, in order."""
    items = (y for x in op for y in (x if type(x) is tuple else [x]))
    return [x for x in items if isinstance(x, Matrix | int | Expr)]


def _buffers(stage: Stage) -> list[Buffer]:
    if isinstance(stage, Launch):
        return stage.buffers()
    return [x.buffer for x in fields(stage) if isinstance(x, Matrix)]


def _sizes(stage: Stage) -> Iterator[Size]:
    for x in stage.kernel.symbols() if isinstance(stage, Launch) else fields(stage):
        yield from (x.start, x.stride) if isinstance(x, Matrix) else [x]
    if isinstance(stage, Taps):
        yield from map(limit, (stage.row, *stage.taps))


def _lines(stages: Iterable[Stage]) -> Iterator[str]:
    for stage in stages:
        if isinstance(stage, Launch):
            yield from stage.lines()
        else:
            yield f"{type(stage).__name__.lower()} {', '.join(map(str, fields(stage)))}"
