"""Chooses what a forward pass keeps. The backward pass recomputes the rest from that.

The choice is a minimum cut between the values that cannot be recomputed and those that are wanted.
"""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Callable, Container, Hashable, Sequence

from ..dataflow import Name, gives, slice_for, uses
from ..definition import Trait
from ..expr import Size, Symbol, bounds, symbols_of
from ..graph import Operation, Value
from ..sizes import substitute

#: What a symbolic size is taken to be.
_TYPICAL = 256
#: The price of redoing a reduction, a product, a sort or a loop: more than that of any memory.
_DEAR = 1 << 4096
#: That of what cannot be done at all.
_NEVER = _DEAR * _DEAR
_CHEAP = Trait.ELEMENTWISE | Trait.COPIES | Trait.READS_DATA | Trait.RESIZES
_START, _END = "start", "end"


def typical(size: Size) -> int:
    values: dict[Symbol, Size] = {x: min(max(_TYPICAL, x.lo), x.hi) for x in symbols_of(size)}
    return max(bounds(substitute(size, values))[0], 1)


def bytes_of(x: Value) -> int:
    return math.prod(map(typical, x.type.shape)) * x.type.dtype.itemsize


def values_to_keep(
    operations: Sequence[Operation],
    wanted: Sequence[Name],
    price: Callable[[Value], int | None],
    run_anyway: Container[Operation],
) -> list[Value] | None:
    """The cheapest values from which `operations` give what is `wanted`, or None if none will do.

    A value with no `price` cannot be kept. Of equal choices, this is the one that recomputes least.
    """
    network, needed = _Network(), slice_for(operations, wanted)
    makers = {x: op for op in needed for x in gives(op)}
    for x in wanted:
        network.link(_START, x)
    for op in needed:
        for x in uses(op, Trait.EFFECT):
            network.link(op, x)
        if op in run_anyway and op.inputs() and not op.has(_CHEAP):
            network.link(op, _END, _DEAR)
    names = dict.fromkeys([*wanted, *(x for op in needed for x in uses(op, Trait.EFFECT))])
    for x in names:
        if isinstance(x, Value):
            cost = price(x)
            network.link(x, (x,), _NEVER if cost is None else cost)
            network.link((x,), makers.get(x, _END))
        elif x in makers:
            network.link(x, makers[x])
    recomputed = network.near_side()
    if recomputed is None:
        return None
    return [x for x in names if isinstance(x, Value) and x in recomputed and (x,) not in recomputed]


class _Network:
    """Its edges go from what is wanted to what that is made from."""

    def __init__(self) -> None:
        self._room: defaultdict[Hashable, dict[Hashable, int]] = defaultdict(dict)

    def link(self, start: Hashable, end: Hashable, capacity: int = _NEVER) -> None:
        self._room[start][end] = capacity
        self._room[end].setdefault(start, 0)

    def near_side(self) -> Container[Hashable] | None:
        """The nodes before the first minimum cut, by the algorithm of Edmonds and Karp."""
        room, flow = self._room, 0
        while _END in (parents := self._search()):
            path: list[tuple[Hashable, Hashable]] = [(parents[_END], _END)]
            while path[-1][0] is not _START:
                path.append((parents[path[-1][0]], path[-1][0]))
            amount = min(room[start][end] for start, end in path)
            if (flow := flow + amount) >= _NEVER:
                return None
            for start, end in path:
                room[start][end] -= amount
                room[end][start] += amount
        return parents

    def _search(self) -> dict[Hashable, Hashable]:
        """How each node is first reached, until the end is."""
        parents: dict[Hashable, Hashable] = {_START: _START}
        pending = deque(parents)
        while pending and _END not in parents:
            node = pending.popleft()
            for other, capacity in self._room[node].items():
                if capacity and other not in parents:
                    parents[other] = node
                    pending.append(other)
        return parents
