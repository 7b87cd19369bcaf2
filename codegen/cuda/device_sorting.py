"""What one thread does in each kernel of `sorting`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..llvm import I32, I64, U16, U32, U64, Value
from ..scalar.ordering import Encoding, place_of
from .device import group_scan
from .geometry import BLOCK, WARP
from .thread import Pointer, Thread

#: The values of a byte. A block has a thread for each.
DIGITS = BLOCK
#: The keys that a block moves in one pass.
TILE = 8 * BLOCK


def rank(t: Thread, point: Value, size: Value, words: Pointer, order: Pointer, *how: Value) -> None:
    """Finds one element's place in its row, by counting those that come before it."""
    encoding, read = encoding_of(how), _reader(t, words)
    position = _divmod(point, size)[1]
    row, key, place = point - position, encoding.key(read(point)), t.variable(0)
    with t.loop(size) as i:
        other = encoding.key(read(row + i))
        place.value += ((other < key) | (other.eq(key) & (i < position))).to(I64)
    t.write(order, row + place.value, [position])


class _Tile:
    """This block's part of a row."""

    def __init__(self, t: Thread, size: Value, byte: Value, words: Pointer, how: Sequence[Value]):
        self.me, self.count = t.register("tid.x"), (size + TILE - 1) // TILE
        row, self.number = _divmod(t.register("ctaid.x"), self.count)
        #: Where its row starts, where it starts in that, and its length.
        self.row, self.start = row * size, self.number * TILE
        self.length = t.min(size - self.start, TILE)
        #: Where the table has this thread's digit, for the first tile of the row.
        self.line = (row * DIGITS + self.me) * self.count
        self._read, self._shift, self._encoding = _reader(t, words), byte * 8, encoding_of(how)

    def word(self, i: Value) -> Value:
        return self._read(self.row + self.start + i)

    def digit(self, word: Value) -> Value:
        return (self._encoding.key(word) >> self._shift.to(word.type)).to(I64) & (DIGITS - 1)


def count_digits(
    t: Thread, point: Value, size: Value, counts: Pointer, byte: Value, words: Pointer, *how: Value
) -> None:
    tile, own = _Tile(t, size, byte, words, how), t.shared(I32, DIGITS)
    t.write(own, tile.me, [t.const(I32, 0)])
    t.barrier()
    with t.loop(tile.length, start=tile.me, step=BLOCK) as i:
        t.update_atomically("add", t.advanced(own, tile.digit(tile.word(i))), t.const(I32, 1))
    t.barrier()
    t.write(counts, tile.line + tile.number, [t.read(own, tile.me)[0].to(I64)])


def distribute(
    t: Thread, point: Value, size: Value, sums: Pointer, byte: Value, *rest: Any
) -> None:
    """Sorts the tile by one digit in shared memory, so that each digit's run is written whole."""
    words, order, new_words, new_order, *how = rest
    tile, block = _Tile(t, size, byte, words, how), t.const(I64, BLOCK)
    # For each warp and digit, `counts` has how many there are, and later where the first goes.
    counts, ranks = t.shared(U16, BLOCK // WARP * DIGITS), t.shared(U16, TILE)
    sources, shifts = t.shared(U16, TILE), t.shared(I64, DIGITS)
    lines = [tile.me + warp * DIGITS for warp in range(BLOCK // WARP)]
    for line in lines:
        t.write(counts, line, [t.const(U16, 0)])
    t.barrier()
    own, span = (tile.me >> 5) * DIGITS, (tile.length + BLOCK - 1) // BLOCK * WARP
    first = (tile.me >> 5) * span + (tile.me & (WARP - 1))
    with t.loop(span, step=WARP) as n:
        _rank_in_warp(t, tile, first + n, t.advanced(counts, own), ranks)
    t.barrier()

    starts = group_scan("add", 0, t, [t.read(counts, x)[0].to(I32) for x in lines], block)[0]
    assert isinstance(starts, list)
    for line, start in zip(lines, starts, strict=True):
        t.write(counts, line, [start.to(U16)])
    in_tile = starts[0].to(I64)
    t.write(shifts, tile.me, [_start_in_row(t, tile, sums, in_tile) - in_tile])
    t.barrier()

    with t.loop(t.min(first + span, tile.length), start=first, step=WARP) as i:
        start = t.read(counts, own + tile.digit(tile.word(i)))[0]
        t.write(sources, (start + t.read(ranks, i)[0]).to(I64), [i.to(U16)])
    t.barrier()

    with t.loop(tile.length, start=tile.me, step=BLOCK) as n:
        word, position = tile.word(i := t.read(sources, n)[0].to(I64)), t.variable(tile.start + i)
        with t.if_(byte > 0):
            position.value = t.read(order, tile.row + position.value)[0]
        place = tile.row + t.read(shifts, tile.digit(word))[0] + n
        t.write(new_words, place, [word])
        t.write(new_order, place, [position.value])


def _rank_in_warp(t: Thread, tile: _Tile, i: Value, counts: Pointer, ranks: Pointer) -> None:
    """How many earlier elements of this warp have the digit of element `i`."""
    is_live = i < tile.length
    digit = tile.digit(tile.word(t.select(is_live, i, 0)))
    matched = t.select(is_live, digit, DIGITS).to(U32)
    (alike,) = t.assembly("match.any.sync.b32 $0, $1, 0xffffffff;", [U32], matched)
    lower = (t.const(U32, 1) << (tile.me & (WARP - 1)).to(U32)) - 1
    before, count = (t.named_call("llvm.ctpop.i32", U32, x).to(U16) for x in (alike & lower, alike))
    earlier = t.read(counts, digit)[0]
    t.assembly("bar.warp.sync 0xffffffff;", [])
    with t.if_(is_live):
        t.write(ranks, i, [earlier + before])
        with t.if_(before.eq(0)):
            t.write(counts, digit, [earlier + count])
    t.assembly("bar.warp.sync 0xffffffff;", [])


def _start_in_row(t: Thread, tile: _Tile, sums: Pointer, start_in_tile: Value) -> Value:
    """Where the tile's first element with this thread's digit goes."""
    start = t.variable(start_in_tile)
    with t.if_(tile.count > 1):
        ends = tile.count - 1, t.max(tile.number - 1, 0)
        in_row, before = (t.read(sums, tile.line + n)[0] for n in ends)
        lesser = group_scan("add", 0, t, in_row, t.const(I64, BLOCK))[0]
        assert isinstance(lesser, Value)
        start.value = lesser + t.select(tile.number > 0, before, 0)
    return start.value


def search(
    t: Thread, point: Value, table: Pointer, queries: Pointer, places: Pointer, *numbers: Value
) -> None:
    right, size, stride, *how = numbers
    query, read = _reader(t, queries)(point), _reader(t, table)
    place = place_of(query, lambda at: read(at * stride), size, encoding_of(how), right)
    t.write(places, point, [place])


FUNCTIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (rank, count_digits, distribute, search)
}


def encoding_of(literals: Sequence[Value]) -> Encoding:
    return Encoding(*(int(x.text) for x in literals))


def _reader(t: Thread, memory: Pointer) -> Callable[[Value], Value]:
    return lambda at: t.read(memory, at)[0].to(memory.element.unsigned)


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    quotient = (x.to(U64) // y.to(U64)).to(I64)
    return quotient, x - quotient * y
