"""The ways in which an op can index, fuse and lower. `table.py` gives each op one of them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from ...ir.expr import Size, Symbol
from ...ir.graph import Operation, Value
from ...ir.shapes import Shape
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Indices, Node, Placement
from ..kernel_ir.plan import RoutineCall, Step
from .index_maps import Access, IndexMaps

IndexMap: TypeAlias = Callable[[Operation, Indices, IndexMaps], Access]
#: One element of a value.
Element: TypeAlias = "tuple[Value, Indices]"


class NeedsHost(Exception):
    """Says why no kernel can run a loop."""


class Scope(NamedTuple):
    """What a rule can use of the kernel that it lowers into."""

    #: Gives an element of an operand.
    node: Callable[[Value, Indices], Node]
    maps: IndexMaps
    #: Gives a size in terms of the kernel's loops, which may stand for the counters of the IR's.
    size: Callable[[Size], Size] = lambda x: x

    def lookups(self, at: Indices) -> k.Bindings:
        """The values of those in `at`."""
        looked_up = self.maps.looked_up
        return {s: self.node(*looked_up[s]) for s in k.loop_variables(*at) if s in looked_up}

    def operands(self, op: Operation, access: Access) -> list[Node]:
        return [self.node(x, at) for x, at in zip(op.operands, access.operands, strict=True)]


@dataclass(frozen=True)
class Inline:
    """A kernel that wants one of its elements can compute it on the spot."""

    index_map: IndexMap
    element: Callable[[Operation, Indices, Access, Scope], Node]
    #: Of one element, in additions.
    cost: Callable[[Operation], int] = lambda op: 1
    #: Whether it is only arithmetic on indices, which is cheaper than any store.
    is_free: bool = False
    #: The operands that it broadcasts. They are hoisted, or stored, on their own account.
    broadcasts: Callable[[Operation], Collection[Value]] = lambda op: ()
    #: Whether it keeps row-major order. Its index map then divides, but a dense store needs none.
    flattens: bool = False


@dataclass(frozen=True)
class Reducing:
    """The same, in a loop over the axes that its index map adds."""

    index_map: IndexMap
    #: The name of its reduction.
    fn: Callable[[Operation], str]
    #: One term, from an element of each operand.
    term: Callable[..., Node]
    #: Whether it is a sum of products, for which back ends have tiles and a microkernel.
    is_dot: bool = False

    def element(self, op: Operation, at: Indices, access: Access, scope: Scope) -> Node:
        term = self.term(*scope.operands(op, access))
        return k.reduce(self.fn(op), access.axes, term, self.is_dot)


@dataclass(frozen=True)
class Assembled:
    """It has no code: its operands are stored straight to their places in its buffer."""

    pieces: Callable[[Operation, Placement], list[tuple[Value, Placement]]]
    #: The operand's element that a given one is, for a loop of scalars. It may raise `NeedsHost`.
    source: Callable[[Operation, Indices], Element]


class Site(NamedTuple):
    """The kernel of a `Nest`."""

    #: A point of its domain.
    at: Indices
    axes: tuple[Symbol, ...]
    #: Where each result goes.
    targets: Sequence[Placement]
    #: No other kernel of its block has the same.
    number: int


@dataclass(frozen=True)
class Nest:
    """It has a loop nest of its own. Its operands fuse into that, and its results are stored."""

    domain: Callable[[Operation], Shape]
    #: The elements that one point of the domain needs.
    needs: Callable[[Operation, Indices], list[Element]]
    steps: Callable[[Operation, Site, Scope], Iterable[Step]]


@dataclass(frozen=True)
class Routine:
    """A back end's routine takes its operands from memory."""

    #: Takes the op, and a buffer for each operand and then each result.
    call: Callable[..., RoutineCall]
    #: The number of the operand that it gets as a dense copy of its own.
    keys: int
    #: An argument with at most so many axes needs no such copy, and is read where it lies.
    direct_rank: int


@dataclass(frozen=True)
class Bookkeeping:
    """The host does it between kernels. It has no results."""

    steps: Callable[[Operation, Mapping[Value, Buffer]], list[Step]]


@dataclass(frozen=True)
class Constant:
    """Its buffer is in the artifact."""


@dataclass(frozen=True)
class Looping:
    """`loops/` gives it a form, which says how it runs."""


@dataclass(frozen=True)
class Branching:
    """The host chooses one of its regions."""


@dataclass(frozen=True)
class Resizing:
    """The host does it, in memory that can grow (`bufferise/growing.py`)."""


Rule: TypeAlias = (
    Resizing
    | Branching
    | Inline
    | Reducing
    | Assembled
    | Nest
    | Routine
    | Bookkeeping
    | Constant
    | Looping
)
