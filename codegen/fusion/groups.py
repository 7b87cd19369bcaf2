"""The vocabulary of fusion: kernels in the making, and what they want."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from ...ir.expr import Size, Symbol
from ...ir.graph import Operation, Value
from ...ir.shapes import Shape
from ..kernel_ir.kernel import Buffer, Indices


class Loop(NamedTuple):
    axis: Symbol
    #: The reduction or matmul that the loop belongs to, or None for a parallel loop.
    owner: Operation | None = None


@dataclass(eq=False)
class Group:
    """The values that one kernel will store."""

    #: Groups are made from last to first, so one of a higher rank runs earlier.
    rank: int
    #: The place in the function at which it runs, after every check before that place.
    position: int
    shape: Shape
    at: Indices
    axes: tuple[Symbol, ...]
    #: Not a kernel, but the host reading a value, sorting, searching or running a loop.
    host: bool = False
    #: The op with loops of its own whose operands this group computes. Nothing else may join it.
    serves: Operation | None = None
    stores: list[tuple[Buffer, Size, Value]] = field(default_factory=list)
    #: How many ops have been inlined into it.
    size: int = 0
    has_matmul: bool = False
    #: Where the `scatter` that it serves has its result, or the sort or search its keys.
    target: Placement | None = None

    def root_use(self) -> Use:
        return Use(self, self.at, tuple(map(Loop, self.axes)))


class Use(NamedTuple):
    """A kernel wants the element `at` of some value, inside `loops`."""

    group: Group
    at: Indices
    loops: tuple[Loop, ...]


class Placement(NamedTuple):
    """A place in a buffer for a whole value."""

    buffer: Buffer
    start: Size
    strides: Shape

    @staticmethod
    def whole(buffer: Buffer) -> Placement:
        return Placement(buffer, 0, buffer.strides)
