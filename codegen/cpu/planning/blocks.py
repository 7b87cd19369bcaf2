"""A step that takes its work a block at a time, through stages that hand over in cache.

Matmuls, attention and transposes all have this form. A stage is an ordinary kernel, which one
thread runs whole, or one of a few routines.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ....ir.dtypes import DType
from ....ir.expr import MAX_SIZE, Size, Symbol, bounds, index, symbol, symbols_of
from ....ir.shapes import Shape
from ....ir.sizes import minimum, stride_of
from ...kernel_ir import kernel as k
from ...kernel_ir.kernel import Buffer, Kernel, Load, Node, limit
from ...kernel_ir.plan import OwnStep

#: The width of a panel of a matmul's right operand: a cache line, at every level.
PANEL_BYTES = 64


class Matrix(NamedTuple):
    """Rows of neighbouring elements, the first at `start` and each `stride` after the last."""

    buffer: Buffer
    start: Size
    stride: Size


class Transpose(NamedTuple):
    """`target[j, i] = source[i, j]`."""

    target: Matrix
    source: Matrix
    rows: Size
    columns: Size


class Pack(NamedTuple):
    """Cuts `source` into panels, padded with zeros. Each panel is one row of `target`."""

    target: Matrix
    source: Matrix
    depth: Size
    columns: Size
    #: Whether `source` has a row for each column, not one for each step of the depth.
    transposed: bool


class Multiply(NamedTuple):
    """`target = left @ panels`. The rows of `target` have room for whole panels."""

    target: Matrix
    left: Matrix
    panels: Matrix
    rows: Size
    depth: Size
    columns: Size


Routine: TypeAlias = Transpose | Pack | Multiply
Stage: TypeAlias = Kernel | Routine


class Span(NamedTuple):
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
class Blocks(OwnStep):
    """Threads share the points of `axes`, and at each run `stages` in order."""

    #: The kernels whose work this does.
    replaces: list[Kernel]
    #: Its cost, in the form of `cost.work`.
    work: Counter[tuple[Size, ...]]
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
        return self.axes[-1]

    def parameter(self, value: Size, lo: int = 0) -> Size:
        if isinstance(value, int):
            return value
        name = symbol(f"given.{len(self.parameters)}", lo, min(max(bounds(value)[1], lo), MAX_SIZE))
        self.parameters[name] = value
        return name

    def span(self, axis: Symbol, start: Size, most: Size) -> Span:
        size = self.parameter(minimum(most, limit(axis) - start), lo=1)
        return Span(self.parameter(start), index(f"{axis}.block", size))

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
        return sorted(symbols_of(*used) - {*self.axes, *self.parameters}, key=str)


def is_plain(kernel: Kernel) -> bool:
    """Whether it only stores a value at each point, so that any part of it can run alone."""
    return not (kernel.scan or kernel.selection or kernel.scatter or kernel.loop)


def as_matrix(node: Node, row: Symbol, column: Symbol) -> Matrix | None:
    """Where `node` is in memory, if it is a load that is dense along `column`."""
    if not isinstance(node, Load) or node.lookups or stride_of(node.index, column) != 1:
        return None
    stride = stride_of(node.index, row)
    if stride is None or k.loop_variables(stride):
        return None
    return Matrix(node.buffer, node.index, stride)


def _buffers(stage: Stage) -> list[Buffer]:
    if isinstance(stage, Kernel):
        return stage.buffers()
    return [x.buffer for x in stage if isinstance(x, Matrix)]


def _sizes(stage: Stage) -> Iterator[Size]:
    for x in stage.symbols() if isinstance(stage, Kernel) else stage:
        yield from (x.start, x.stride) if isinstance(x, Matrix) else [x]
