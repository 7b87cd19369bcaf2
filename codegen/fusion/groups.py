"""The vocabulary of fusion: groups of ops that will run as one step, and what they want."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from ...ir.expr import Symbol
from ...ir.graph import Operation, Value
from ...ir.shapes import Shape
from ..kernel_ir.nodes import Buffer, Indices, Placement
from ..loops.recurrences import ScalarLoop
from ..op_rules.kinds import Nest, Routine


@dataclass(eq=False)
class Stores:
    """A parallel kernel, which further values of its shape may join."""

    values: list[tuple[Value, Placement]] = field(default_factory=list)
    has_dot: bool = False


class NestOf(NamedTuple):
    """The kernels of an op that has loops of its own."""

    op: Operation
    rule: Nest
    targets: Sequence[Placement]


class KernelLoop(NamedTuple):
    """One of the kernels that run a loop."""

    op: Operation
    loop: ScalarLoop


class CheckLoop(NamedTuple):
    """The checks of such a loop, which the host runs."""

    op: Operation


class CallOf(NamedTuple):
    """A routine."""

    op: Operation
    rule: Routine
    #: Where it reads that operand: an argument, or a copy.
    keys: Buffer


class HostRead(NamedTuple):
    """The host takes a size from memory."""


#: The first three compute what they want. The others need it in memory.
GroupKind: TypeAlias = Stores | NestOf | KernelLoop | CheckLoop | CallOf | HostRead


@dataclass(eq=False)
class Group:
    kind: GroupKind
    #: Groups are made from last to first, so one with a higher number runs earlier.
    number: int
    #: The place in its block at which it runs, after every check before that place.
    position: int
    shape: Shape
    at: Indices
    axes: tuple[Symbol, ...]
    #: How many ops have been inlined into it.
    size: int = 0

    def root_use(self) -> Use:
        return Use(self, self.at, tuple(map(Enclosing, self.axes)))


class Enclosing(NamedTuple):
    """A loop around a use."""

    axis: Symbol
    #: The reducing op that the loop belongs to, or None for a parallel loop.
    owner: Operation | None = None


class Use(NamedTuple):
    """A group wants the element `at` of some value, inside `loops`."""

    group: Group
    at: Indices
    loops: tuple[Enclosing, ...]
