"""What some steps do to memory, as expressions of what it held before them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ...ir.dtypes import BOOL
from ...ir.expr import Size, Symbol
from ...ir.graph import Operation
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Final, Load, Loop, Node, State

NEVER = k.const(BOOL, False)
OVERFLOWS = "it checks that a Python integer fits in 64 bits"


class Obstacle(Exception):
    """Why a loop cannot be a kernel, in words that go on from "as"."""


class Place(NamedTuple):
    buffer: Buffer
    offset: Size

    @property
    def content(self) -> Node:
        return k.load(self.buffer, self.offset, {})


class Write(NamedTuple):
    """The value that a place gets, at each point of `axes`."""

    axes: tuple[Symbol, ...]
    value: Node
    #: Whether it may put back what was there, where the steps would not have touched it.
    is_speculative: bool = False


@dataclass
class Effect:
    """No two of its writes meet, at any points."""

    writes: dict[Place, Write] = field(default_factory=dict)
    #: Conditions on sizes, without which this says nothing.
    assumptions: list[Size] = field(default_factory=list)
    #: Whether a check of the data fails. The writes then mean nothing.
    fails: Node = NEVER
    ops: tuple[Operation, ...] = ()
    #: Integers from data that it also takes to fail if they are huge, though the steps might not.
    bounded: list[Symbol] = field(default_factory=list)

    def nodes(self) -> Iterator[Node]:
        return k.walk([self.fails, *(x.value for x in self.writes.values())])

    def loads(self) -> list[Load]:
        return [x for x in self.nodes() if isinstance(x, Load)]

    def rewritten(self, change: Callable[[Node], Node]) -> Effect:
        writes = {place: x._replace(value=change(x.value)) for place, x in self.writes.items()}
        return replace(self, writes=writes, fails=change(self.fails))


def either(x: Node, y: Node) -> Node:
    return y if x is NEVER else x if y is NEVER else k.apply("bitwise_or", x, y)


def needed_by(roots: Iterable[Node]) -> set[Node]:
    """The nodes that their values depend on. A loop's other states are not among those."""
    pending, needed = list(roots), set[Node]()
    loops = [x for x in k.walk(pending) if isinstance(x, Loop)]
    while pending:
        if (node := pending.pop()) in needed:
            continue
        needed.add(node)
        if isinstance(node, Final):
            pending += [node.loop.states[node.number], *node.loop.states[: node.loop.stops]]
        elif isinstance(node, State):
            rows = (row for x in loops for row in zip(x.states, x.first, x.next, strict=True))
            pending += (x for row in rows if row[0] is node for x in row)
        else:
            pending += node.operands
    return needed
