"""A kernel: parallel axes, and scalar expressions stored at index expressions.

It is plain data and names no target. Its `kind` says what ties its points together, if anything.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self, TypeAlias

from ...ir.expr import Size, Symbol, symbols_of
from ...ir.graph import Operation
from ...ir.scalar import REDUCTIONS
from . import nodes as k
from .nodes import Buffer, Indexed, Load, Loop, Node, Reduce, limit

Rewrite: TypeAlias = Callable[[Node], Node]


class Store(NamedTuple):
    buffer: Buffer
    offset: Size
    value: Node


@dataclass(frozen=True)
class Parallel:
    """Each point only makes its stores, so any part of the kernel can run alone."""

    label: ClassVar = ""
    #: Whether it is the second half of a split reduction.
    joins_partials: bool = False
    #: If it writes one tile of a bigger kernel's results in place, the number of points in that.
    tile_of: Size = 0

    @property
    def roots(self) -> list[Node]:
        return []

    def rewritten(self, change: Rewrite) -> Self:
        return self


@dataclass(frozen=True)
class Selection:
    """Keeps the points where `predicate` holds. `position` numbers them in row-major order."""

    predicate: Node
    position: Symbol

    @property
    def roots(self) -> list[Node]:
        return [self.predicate]

    def rewritten(self, change: Rewrite) -> Self:
        return replace(self, predicate=change(self.predicate))


class Count(Selection):
    """The first half of a selection, which has no stores."""

    label: ClassVar = "count"


class Fill(Selection):
    """The second half, which makes its stores at the points that are kept."""

    label: ClassVar = "fill"


@dataclass(frozen=True)
class Scan:
    """The one store gets `initial` and its values so far along `axis`, reduced by `fn`."""

    label: ClassVar = "scan"
    fn: str
    axis: Symbol
    initial: Node

    @property
    def is_ordered(self) -> bool:
        return REDUCTIONS[self.fn].is_ordered(self.initial.dtype)

    @property
    def copies_first(self) -> bool:
        """Whether to leave `initial` out: 1 times a complex infinity has a NaN in it."""
        return self.is_ordered and self.initial.dtype.kind == "c"

    @property
    def roots(self) -> list[Node]:
        return [self.initial]

    def rewritten(self, change: Rewrite) -> Self:
        return replace(self, initial=change(self.initial))


@dataclass(frozen=True)
class Scatter:
    """The one store's offset has a part, `position`, whose value is that of the node `place`.

    That depends only on the axes from `first` up to `end`, and may repeat, so they run in order.
    """

    label: ClassVar = "scatter"
    position: Symbol
    place: Node
    first: int
    end: int

    @property
    def roots(self) -> list[Node]:
        return [self.place]

    def rewritten(self, change: Rewrite) -> Self:
        return replace(self, place=change(self.place))


@dataclass(frozen=True)
class Recurrence:
    """A loop runs at each point. The stores whose offsets use its axis are made at each step."""

    label: ClassVar = "loop"
    loop: Loop

    @property
    def roots(self) -> list[Node]:
        return [self.loop]

    def rewritten(self, change: Rewrite) -> Self:
        loop = change(self.loop)
        assert isinstance(loop, Loop)
        return replace(self, loop=loop)


KernelKind: TypeAlias = Parallel | Count | Fill | Scan | Scatter | Recurrence


@dataclass(frozen=True)
class Kernel:
    """Runs its stores at each point of `axes`, in any order. It must not run if there is none."""

    axes: tuple[Symbol, ...]
    stores: tuple[Store, ...]
    kind: KernelKind = field(default_factory=Parallel)
    #: For explanations: the ops that were fused into it.
    ops: tuple[Operation, ...] = field(default=(), compare=False)

    @property
    def roots(self) -> list[Node]:
        return [*self.kind.roots, *(store.value for store in self.stores)]

    @property
    def is_parallel(self) -> bool:
        return isinstance(self.kind, Parallel)

    @property
    def is_scalar(self) -> bool:
        """Whether it has no axis, no inner loop and no lookup."""
        return not any(self.variables())

    @property
    def is_pointwise(self) -> bool:
        """Whether all that it does is to store one value of each expression at each point."""
        return isinstance(self.kind, Parallel | Recurrence) and not self.stores_at_steps()

    @property
    def joins_partials(self) -> bool:
        return isinstance(self.kind, Parallel) and self.kind.joins_partials

    @property
    def tile_of(self) -> Size:
        return self.kind.tile_of if isinstance(self.kind, Parallel) else 0

    def stores_at_steps(self) -> list[Store]:
        if not isinstance(self.kind, Recurrence):
            return []
        return [x for x in self.stores if self.kind.loop.axis in k.loop_variables(x.offset)]

    def loops_over(self, variables: Iterable[Symbol]) -> set[Symbol]:
        """Those that give `variables` their values. A scatter's position stands for several."""
        axes, kind = set(variables), self.kind
        if isinstance(kind, Scatter) and kind.position in axes:
            return axes - {kind.position} | set(self.axes[kind.first : kind.end])
        return axes

    def loads(self) -> list[Load]:
        return [node for node in k.walk(self.roots) if isinstance(node, Load)]

    def places(self) -> list[tuple[Buffer, Size]]:
        """The buffer and the offset of each load and store."""
        return [*((x.buffer, x.index) for x in self.loads()), *(x[:2] for x in self.stores)]

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(x.buffer for xs in (self.loads(), self.stores) for x in xs))

    def variables(self) -> Iterator[Symbol]:
        """Its axes, those of its inner loops, and its lookups."""
        yield from self.axes
        for node in k.walk(self.roots):
            if isinstance(node, Indexed | Reduce | Loop):
                yield from node.lookups if isinstance(node, Indexed) else node.axes

    def sizes(self) -> list[Size]:
        """Every index and length in it."""
        indices = (x.index for x in k.walk(self.roots) if isinstance(x, Indexed))
        lengths = [*map(limit, self.variables()), self.tile_of]
        return [*indices, *(x.offset for x in self.stores), *lengths]

    def symbols(self) -> list[Symbol]:
        """The sizes and strides that the host must pass."""
        return sorted((s for s in symbols_of(*self.sizes()) if s.limit is None), key=str)

    def rewritten(self, change: Rewrite, index: Callable[[Size], Size] = lambda x: x) -> Kernel:
        stores = tuple(Store(s.buffer, index(s.offset), change(s.value)) for s in self.stores)
        return replace(self, stores=stores, kind=self.kind.rewritten(change))

    def substituted(self, values: Mapping[Symbol, Size]) -> Kernel:
        return self.rewritten(k.substitution(values), lambda x: k.substituted_index(x, values))
