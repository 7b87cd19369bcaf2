"""Lays out an acyclic graph from top to bottom, in layers, after Sugiyama."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean

Point = tuple[float, float]
_SWEEPS = 4


@dataclass(eq=False)
class Box:
    """Edges aim at the vertical line `x`, from which it reaches to the `left` and the `right`."""

    left: float = 0
    right: float = 0
    height: float = 0
    x: float = 0
    top: float = 0
    #: Set beforehand, it is the highest that the box may go.
    layer: int = 0
    above: list[Box] = field(default_factory=list)
    below: list[Box] = field(default_factory=list)


class Drawing:
    """Places `boxes`, among which every edge must lead to a later one.

    Those in `first` and in `last` get the top and the bottom layer to themselves.
    """

    def __init__(
        self,
        boxes: Sequence[Box],
        edges: Iterable[tuple[Box, Box]],
        gap: Point,
        first: Sequence[Box] = (),
        last: Sequence[Box] = (),
    ) -> None:
        edges, self._gap = list(dict.fromkeys(edges)), gap
        _assign_layers(boxes, edges, first, last)
        rows: defaultdict[int, list[Box]] = defaultdict(list)
        for box in boxes:
            rows[box.layer].append(box)
        # An edge that skips layers passes through an empty box in each, and so avoids the others.
        # Edges from one box share these, and part only where they must.
        self._chains: dict[tuple[Box, Box], list[Box]] = {}
        trunks: defaultdict[Box, list[Box]] = defaultdict(list)
        for start, end in edges:
            trunk, skipped = trunks[start], end.layer - start.layer - 1
            while len(trunk) < skipped:
                rows[layer := start.layer + len(trunk) + 1].append(box := Box(layer=layer))
                _join(trunk[-1] if trunk else start, box)
                trunk.append(box)
            _join(trunk[skipped - 1] if skipped else start, end)
            self._chains[start, end] = [start, *trunk[:skipped], end]
        self._rows = [rows[layer] for layer in sorted(rows)]
        self.width, self.height = self._place_across(), self._place_down()

    def routes(self) -> dict[tuple[Box, Box], list[Point]]:
        """Where each edge enters and leaves each layer. Only between layers does it bend."""
        routes = {}
        for (start, end), chain in self._chains.items():
            points = [(box.x, y) for box in chain for y in self._spans[box.layer]]
            points[0], points[-1] = (start.x, start.top + start.height), (end.x, end.top)
            routes[start, end] = points
        return routes

    def _place_across(self) -> float:
        for row in self._rows:
            self._spread(row, dict.fromkeys(row, 0.0))
        for upwards in [False, True] * _SWEEPS:
            for row in self._rows[::-1] if upwards else self._rows:
                wanted = {b: _middle(b.below if upwards else b.above, b.x) for b in row}
                row.sort(key=wanted.__getitem__)
                self._spread(row, wanted)
        boxes = [box for row in self._rows for box in row]
        start = min((box.x - box.left for box in boxes), default=0)
        for box in boxes:
            box.x -= start
        return max((box.x + box.right for box in boxes), default=0)

    def _spread(self, row: list[Box], wanted: dict[Box, float]) -> None:
        """The places nearest to those wanted, in least squares, at which no two boxes overlap."""
        offsets = [0.0]
        for before, after in pairwise(row):
            offsets.append(offsets[-1] + before.right + self._gap[0] + after.left)
        runs: list[
            tuple[float, int]
        ] = []  # Boxes that touch: the sum of their wishes, and a count.
        for box, offset in zip(row, offsets, strict=True):
            total, count = wanted[box] - offset, 1
            while runs and runs[-1][0] / runs[-1][1] > total / count:
                total, count = total + runs[-1][0], count + runs.pop()[1]
            runs.append((total, count))
        shifts = (total / count for total, count in runs for _ in range(count))
        for box, offset, shift in zip(row, offsets, shifts, strict=True):
            box.x = offset + shift

    def _place_down(self) -> float:
        self._spans: dict[int, Point] = {}
        top = 0.0
        for row in self._rows:
            height = max(box.height for box in row)
            self._spans[row[0].layer] = top, top + height
            for box in row:
                box.top = top + (height - box.height) / 2
            top += height + self._gap[1]
        return max(top - self._gap[1], 0)


def _assign_layers(
    boxes: Sequence[Box], edges: list[tuple[Box, Box]], first: Sequence[Box], last: Sequence[Box]
) -> None:
    """A box goes as high as its inputs allow, and one that has none as low as its users allow."""
    sources, users = defaultdict(list), defaultdict(list)
    for start, end in edges:
        sources[end].append(start)
        users[start].append(end)
    pinned = {*first, *last}
    free = [box for box in boxes if box not in pinned]
    for box in free:
        box.layer = max(box.layer, 1, *(source.layer + 1 for source in sources[box]))
    bottom = 1 + max((box.layer for box in free), default=0)
    for box in last:
        box.layer = bottom
    for box in free:
        if users[box] and not sources[box]:
            box.layer = min(user.layer for user in users[box]) - 1


def _join(start: Box, end: Box) -> None:
    start.below.append(end)
    end.above.append(start)


def _middle(boxes: list[Box], default: float) -> float:
    return fmean(box.x for box in boxes) if boxes else default
