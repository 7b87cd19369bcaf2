"""The order in which to contract the operands of an `einsum`, two at a time."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache
from itertools import combinations, product
from typing import Any, NamedTuple, TypeAlias

from ...ir.expr import Size, bounds

#: The number of an operand, or the contraction of two trees.
Tree: TypeAlias = "int | tuple[Tree, Tree]"
_Lengths: TypeAlias = Mapping[Any, Any]

#: Up to so many operands every order is tried. Beyond that, the choice is greedy.
_EXHAUSTIVE = 6
#: The values that a symbolic size is tried at, and the most combinations of those.
_LONG, _SHORT, _TRIALS = 1000, 10, 64
#: Another order earns its code if it is at times so many times cheaper, and there is room for it.
_WORTHWHILE, _MOST_ORDERS = 3, 5


class Network(NamedTuple):
    #: The labels of each operand, and of the result.
    inputs: Sequence[frozenset[Any]]
    output: frozenset[Any]
    sizes: Mapping[Any, Size]

    def kept(self, tree: Tree) -> frozenset[Any]:
        """The labels of its result: those that the output or another operand also has."""
        inside = set(_leaves(tree))
        own = (self.inputs[n] for n in inside)
        others = (labels for n, labels in enumerate(self.inputs) if n not in inside)
        return frozenset[Hashable]().union(*own) & self.output.union(*others)

    def cost(self, tree: Tree, lengths: _Lengths) -> Any:
        """Its multiplications. The `lengths` of the labels are numbers or tensors."""
        if isinstance(tree, int):
            return 0
        return self._step(tree, lengths) + sum(self.cost(side, lengths) for side in tree)

    def good_orders(self) -> list[Tree]:
        """A few, one of which is nearly the best whichever of the symbolic sizes are short."""
        trials = [(lengths, self._best(lengths)) for lengths in self._trials()]
        orders = [trials[0][1]]

        def regret(trial: tuple[_Lengths, Tree]) -> float:
            lengths, best = trial
            least: int = min(self.cost(order, lengths) for order in orders)
            return least / max(int(self.cost(best, lengths)), 1)

        while len(orders) < _MOST_ORDERS and regret(worst := max(trials, key=regret)) > _WORTHWHILE:
            orders.append(worst[1])
        return orders

    def _trials(self) -> Iterator[_Lengths]:
        """Lengths for the labels. In the first, all are long."""
        free: list[Size] = list(
            dict.fromkeys(x for x in self.sizes.values() if not isinstance(x, int))
        )
        if len(self.inputs) < 3:
            cases = [[_LONG] * len(free)]
        elif 2 ** len(free) <= _TRIALS:
            cases = list(map(list, product((_LONG, _SHORT), repeat=len(free))))
        else:
            cases = [[_SHORT if x is short else _LONG for x in free] for short in (None, *free)]
        for case in cases:
            values = {x: min(value, bounds(x)[1]) for x, value in zip(free, case, strict=True)}
            yield {label: values.get(size, size) for label, size in self.sizes.items()}

    def _step(self, pair: tuple[Tree, Tree], lengths: _Lengths) -> Any:
        labels = self.kept(pair[0]) | self.kept(pair[1])
        return math.prod(length for label, length in lengths.items() if label in labels)

    def _best(self, lengths: _Lengths) -> Tree:
        trees: list[Tree] = list(range(len(self.inputs)))

        def greed(pair: tuple[Tree, Tree]) -> tuple[bool, int]:
            """An outer product comes last."""
            return self.kept(pair[0]).isdisjoint(self.kept(pair[1])), self._step(pair, lengths)

        while len(trees) > _EXHAUSTIVE:
            pair = min(combinations(trees, 2), key=greed)
            trees = [pair if x == pair[0] else x for x in trees if x != pair[1]]

        @cache
        def best(first: Tree, *rest: Tree) -> tuple[int, Tree]:
            choices = []
            for count in reversed(range(len(rest))):  # Of equal ones, left to right wins.
                for beside in combinations(rest, count):
                    sides = best(first, *beside), best(*(x for x in rest if x not in beside))
                    costs, pair = sides[0][0] + sides[1][0], (sides[0][1], sides[1][1])
                    choices.append((costs + self._step(pair, lengths), pair))
            return min(choices, key=lambda choice: choice[0], default=(0, first))

        return best(*trees)[1]


def _leaves(tree: Tree) -> Iterator[int]:
    if isinstance(tree, int):
        yield tree
    else:
        for side in tree:
            yield from _leaves(side)
