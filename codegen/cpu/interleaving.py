"""Loads and stores whose lanes are far apart, but which lie side by side in each lane.

The fields of a short last axis are such. Together they move as 16-byte pieces, which are transposed
in registers: several times faster than lane by lane.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TypeVar

from ...ir.expr import Size, terms
from ..kernel_ir.nodes import Buffer
from ..llvm import Value

_T = TypeVar("_T")


def piece_lanes(itemsize: int) -> int:
    return 16 // itemsize if itemsize in (4, 8) else 4 if itemsize < 4 else 1


def neighbours(accesses: Iterable[tuple[Buffer, Size, _T]]) -> Iterator[tuple[Buffer, list[_T]]]:
    """Each longest run of accesses whose offsets rise by 1."""
    groups: defaultdict[tuple[Buffer, Size], dict[int, _T]] = defaultdict(dict)
    for buffer, offset, access in accesses:
        constant = terms(offset).get((), 0)
        groups[buffer, offset - constant][constant] = access
    for (buffer, _), group in groups.items():
        for start in sorted(n for n in group if n - 1 not in group):
            end = next(n for n in range(start, start + len(group) + 1) if n not in group)
            yield buffer, [group[n] for n in range(start, end)]


def _starts(count: int, side: int) -> list[int]:
    """Pieces that cover `count` fields. The last may overlap the one before."""
    return [min(start, count - side) for start in range(0, count, side)]


def load_fields(firsts: list[Value], count: int) -> list[Value]:
    """`count` vectors. `firsts` has the address of each lane's first field."""
    side, fields = piece_lanes(firsts[0].pointee.size), dict[int, Value]()
    for start in _starts(count, side):
        pieces = [(first + start).load(side) for first in firsts]
        rows = [joined(pieces[n::side]) for n in range(side)]
        fields = dict(enumerate(transposed(rows), start)) | fields
    return [fields[n] for n in range(count)]


def store_fields(firsts: list[Value], fields: list[Value]) -> None:
    """From the last lane down, so a live lane overwrites the dead ones that repeat its address."""
    side = piece_lanes(firsts[0].pointee.size)
    squares = {n: transposed(fields[n : n + side]) for n in _starts(len(fields), side)}
    for lane, first in reversed(list(enumerate(firsts))):
        piece = range(lane - lane % side, lane - lane % side + side)
        for start, rows in squares.items():
            (first + start).store(rows[lane % side].shuffle(piece))


def interleaved(fields: list[Value]) -> Value:
    """Lane 0 of each field, then lane 1 of each, and so on."""
    width = fields[0].type.lanes
    return joined(fields).shuffle([n * width + i for i in range(width) for n in range(len(fields))])


def joined(parts: list[Value]) -> Value:
    """One after the other, and then poison up to a power of two."""
    while len(parts) > 1:
        parts = parts + [parts[0].b.poison(parts[0].type)] * (len(parts) % 2)
        both = range(2 * parts[0].type.lanes)
        parts = [x.shuffle(both, y) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def transposed(rows: list[Value]) -> list[Value]:
    """Transpose each square that the rows form side by side, by interleaving its halves."""
    side, width = len(rows), rows[0].type.lanes

    def halves(half: int) -> list[int]:
        return [n - n % side + half + n % side // 2 + n % 2 * width for n in range(width)]

    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [x.shuffle(halves(half), y) for x, y in pairs for half in (0, side // 2)]
    return rows
