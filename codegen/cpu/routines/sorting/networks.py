"""Sorting networks, which sort a few registers of keys with no branch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ....llvm import I64, PTR, VOID, Function, Type, Value
from ..library import in_library
from ..strips import Strip, lanes_of

#: They outnumber the registers of most levels, but spills cost less than a partition would.
_MOST_VECTORS = 32


def capacity(b: Function, word: Type) -> int:
    """The most keys that `sort_few` takes."""
    return _MOST_VECTORS * lanes_of(b, word)


@in_library(VOID, PTR, PTR, I64)
def sort_few(b: Function, word: Type, source: Value, target: Value, count: Value) -> None:
    """Through the smallest network that holds them, padded with the greatest key."""
    source, target = source.pointing_to(word), target.pointing_to(word)
    for size in (1 << n for n in range(2, capacity(b, word).bit_length())):
        width, filled = min(lanes_of(b, word), size // 2), size // 2 if size > 4 else 0
        with b.if_(count <= size):
            parts = [
                Strip(count.like(start), width, None if start < filled else count - start)
                for start in range(0, size, width)
            ]
            vectors = [part.load(source, fill=(1 << word.bits - 1) - 1) for part in parts]
            for part, vector in zip(parts, sort_vectors(vectors), strict=True):
                part.store(target, vector)
            b.return_()


def sort_vectors(vectors: Sequence[Value]) -> list[Value]:
    """Their lanes in ascending order. Their number and their width are powers of two above 1.

    Each column is sorted, and then bitonic merges join the columns.
    """
    grid = _Grid(vectors)
    for i, j in _odd_even_merge_sort(len(vectors)):
        grid.compare(i, j)
    bits = len(grid.across) + len(grid.within)
    stages = [(top, bit) for top in range(len(grid.across), bits) for bit in range(top, -1, -1)]
    for n, (top, bit) in enumerate(stages):
        if bit in grid.within:
            needed = [*(later for _, later in stages[n:]), *reversed(range(bits))]
            grid.transpose(max(grid.across, key=needed.index), bit)
        if bit == top:
            grid.reverse_upper_halves(bit)
        for i, j in grid.pairs(bit):
            grid.compare(i, j)
    return grid.in_order()


class _Grid:
    """Keys in vectors. Each bit of a key's place is a bit of its vector's number, or of its lane's.

    Keys are compared only across vectors, so that each minimum and maximum fills all its lanes.
    """

    def __init__(self, vectors: Sequence[Value]) -> None:
        self.vectors, self.lanes = list(vectors), range(vectors[0].type.lanes)
        #: The bit of the place that each bit of a vector's number stands for, and each of a lane's.
        self.across = list(range(len(vectors).bit_length() - 1))
        self.within = [len(self.across) + n for n in range(len(self.lanes).bit_length() - 1)]

    def pairs(self, bit: int) -> list[tuple[int, int]]:
        """The vectors whose places differ in just that bit."""
        step = 1 << self.across.index(bit)
        return [(i, i + step) for i in range(len(self.vectors)) if not i & step]

    def compare(self, i: int, j: int) -> None:
        x, y = self.vectors[i], self.vectors[j]
        self.vectors[i], self.vectors[j] = x.b.intrinsic("smin", x, y), x.b.intrinsic("smax", x, y)

    def transpose(self, across: int, within: int) -> None:
        """Two bits of the place change sides."""
        step, width = 1 << self.within.index(within), len(self.lanes)
        first = [width + n - step if n & step else n for n in self.lanes]
        for i, j in self.pairs(across):
            x, y = self.vectors[i], self.vectors[j]
            self.vectors[i] = x.shuffle(first, y)
            self.vectors[j] = x.shuffle([n + step for n in first], y)
        self.across[self.across.index(across)] = within
        self.within[self.within.index(within)] = across

    def reverse_upper_halves(self, bit: int) -> None:
        """Two ascending runs become one bitonic sequence."""
        other, lane = (
            sum(1 << n for n, held in enumerate(side) if held < bit)
            for side in (self.across, self.within)
        )
        old = list(self.vectors)
        for _, j in self.pairs(bit):
            self.vectors[j] = old[j ^ other].shuffle([n ^ lane for n in self.lanes])

    def in_order(self) -> list[Value]:
        low = len(self.within)
        for bit in (bit for bit in range(low) if bit in self.across):
            self.transpose(bit, next(x for x in [self.within[bit], *self.within] if x >= low))

        def number(place: int, side: list[int]) -> int:
            return sum((place >> bit & 1) << n for n, bit in enumerate(side))

        lanes = [number(place, self.within) for place in self.lanes]
        numbers = (number(n << low, self.across) for n in range(len(self.vectors)))
        return [self.vectors[n].shuffle(lanes) for n in numbers]


def _odd_even_merge_sort(size: int) -> Iterator[tuple[int, int]]:
    """The comparators of Batcher's network."""
    for run in (1 << n for n in range(size.bit_length() - 1)):
        for gap in (run >> n for n in range(run.bit_length())):
            for start in range(gap % run, size - gap, 2 * gap):
                for i in range(start, start + gap):
                    if i // (2 * run) == (i + gap) // (2 * run):
                        yield i, i + gap
