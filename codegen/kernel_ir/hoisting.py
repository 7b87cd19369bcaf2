"""Hoisting: each node of a kernel is evaluated in the outermost loop that can hold it.

Every back end's emitter builds on this. At most one loop around any point is a vector loop. A node
that depends on its axis is a vector, and any other is a scalar.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from ...ir.expr import Symbol
from . import nodes as k
from .kernel import Kernel
from .nodes import Loop, Node, Reduce


class VectorLoop(Protocol):
    @property
    def axis(self) -> Symbol: ...

    @property
    def width(self) -> int: ...


_Value = TypeVar("_Value")
_Lanes = TypeVar("_Lanes", bound=VectorLoop)


class Hoister(ABC, Generic[_Value, _Lanes]):
    def __init__(self, kernel: Kernel, symbols: dict[Symbol, _Value]) -> None:
        self.kernel = kernel
        #: Inner loops come last. The vector axis has the value of lane 0.
        self.symbols = symbols
        self.values: dict[Node, _Value] = {}
        self.lanes: _Lanes | None = None
        roots = kernel.roots
        self._users = Counter([*roots, *(x for node in k.walk(roots) for x in node.operands)])

    @abstractmethod
    def value(self, node: Node) -> _Value:
        """The value of a node whose reductions have been evaluated."""

    @abstractmethod
    def reduce(self, nodes: list[Reduce]) -> None:
        """Put in `values` reductions with the same axes, which are all vectors or all scalars."""

    def iterate(self, loop: Loop) -> None:
        """Run `loop`. Put in `values` its finals that are in use, and anything for itself."""
        raise NotImplementedError

    def finals(self, loop: Loop) -> dict[int, Node]:
        """Those that are in use. The other states' first values may be read only if a step runs."""
        finals = {n: k.final(loop, n) for n in range(len(loop.states))}
        return {n: final for n, final in finals.items() if self._users[final]}

    @contextmanager
    def scope(self, lanes: _Lanes | None) -> Iterator[None]:
        """A region whose values are not there after it."""
        outside = self.symbols, self.values, self.lanes
        self.symbols, self.values, self.lanes = dict(self.symbols), dict(self.values), lanes
        yield
        self.symbols, self.values, self.lanes = outside

    @contextmanager
    def at(self, axis: Symbol, position: _Value, lanes: _Lanes | None = None) -> Iterator[None]:
        """The body of a loop over `axis`, which with `lanes` is a vector loop."""
        with self.scope(lanes or self.lanes):
            self.symbols.pop(axis, None)
            self.symbols[axis] = position
            self.values = {n: v for n, v in self.values.items() if axis not in n.variables}
            yield

    def hoist(self, roots: Iterable[Node], loops: Iterable[Symbol]) -> None:
        """Evaluate, here, whatever in `roots` the coming `loops` do not change."""
        self.evaluate(list(self._invariants(roots, frozenset(loops), set())))

    def _invariants(
        self, roots: Iterable[Node], loops: frozenset[Symbol], entered: set[object]
    ) -> Iterator[Node]:
        def varies(node: Node) -> bool:
            return not loops.isdisjoint(node.variables)

        for node in k.walk(
            roots, lambda node: varies(node) and not isinstance(node, Reduce | Loop)
        ):
            if not varies(node):
                yield node
            elif isinstance(node, Reduce) and not self.may_be_empty(node):
                inner = loops | set(node.axes)
                if (node, inner) not in entered:
                    entered.add((node, inner))
                    yield from self._invariants([node.body], inner, entered)

    def may_be_empty(self, node: Reduce) -> bool:
        return k.may_be_empty(node.axes, self.kernel.axes)

    def evaluate(self, roots: Sequence[Node]) -> list[_Value]:
        self.reduce_within(roots)
        return [self.value(root) for root in roots]

    def reduce_within(self, roots: Sequence[Node]) -> None:
        """Evaluate the loops and reductions that `roots` need. Reductions alike share loops."""

        def is_open(node: Node) -> bool:
            return node not in self.values and not isinstance(node, Reduce | Loop)

        for node in k.walk(roots, is_open):
            if isinstance(node, Loop) and node not in self.values:
                self.iterate(node)
        while pending := [r for r in k.reductions(k.walk(roots, is_open)) if r not in self.values]:
            first, *others = (r for r in pending if set(k.walk([r.body])).isdisjoint(pending))
            self.reduce([first, *(r for r in others if self._loops(r) == self._loops(first))])

    def _loops(self, node: Reduce) -> Hashable:
        return node.axes, self.width(node), node.is_ordered

    def width(self, node: Node) -> int:
        return self.lanes.width if self.lanes and self.lanes.axis in node.variables else 1
