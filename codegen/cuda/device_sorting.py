"""What one thread does in each kernel of `sorting`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..llvm import I64, U64, Value
from ..scalar.ordering import Encoding, bisect, place_of
from .sorting import MERGED, RUN
from .thread import Pointer, Thread


def sort_run(
    t: Thread, point: Value, size: Value, words: Pointer, keys: Pointer, order: Pointer, *how: Value
) -> None:
    """Moves one element to its place in its run, by counting those that come before it."""
    encoding, read = encoding_of(how), _reader(t, words)
    position = _divmod(point, size)[1]
    start = position & -RUN
    row, key, place = point - position, encoding.key(read(point)), t.variable(start)
    with t.loop(t.min(start + RUN, size), start=start) as i:
        other = encoding.key(read(row + i))
        place.value += ((other < key) | (other.eq(key) & (i < position))).to(I64)
    t.write(keys, row + place.value, [key])
    t.write(order, row + place.value, [position])


def merge_runs(t: Thread, point: Value, size: Value, run: Value, *buffers: Pointer) -> None:
    """Writes `MERGED` neighbouring elements of the merger of two runs. The left one wins ties."""
    keys, order, new_keys, new_order = buffers
    number, part = _divmod(point, (size + MERGED - 1) // MERGED)
    row, first, read = number * size, part * MERGED, _reader(t, keys)
    start, skipped = row + (first & -2 * run), first & (2 * run - 1)
    middle, end = (t.min(start + n * run, row + size) for n in (1, 2))
    taken = bisect(
        t,
        t.max(skipped - (end - middle), 0),
        t.min(skipped, middle - start),
        lambda n: read(start + n) <= read(middle + skipped - 1 - n),
    )
    left, right = t.variable(start + taken), t.variable(middle + skipped - taken)
    with t.loop(t.min(row + first + MERGED, end), start=row + first) as place:
        i, j = left.value, right.value
        x, y = read(t.min(i, end - 1)), read(t.min(j, end - 1))
        from_left = (j >= end) | ((i < middle) & (x <= y))
        t.write(new_keys, place, [t.select(from_left, x, y)])
        t.write(new_order, place, t.read(order, t.select(from_left, i, j)))
        left.value, right.value = i + from_left.to(I64), j + (~from_left).to(I64)


def search(
    t: Thread, point: Value, table: Pointer, queries: Pointer, places: Pointer, *numbers: Value
) -> None:
    right, size, stride, *how = numbers
    query, read = _reader(t, queries)(point), _reader(t, table)
    place = place_of(query, lambda at: read(at * stride), size, encoding_of(how), right)
    t.write(places, point, [place])


FUNCTIONS: dict[str, Callable[..., Any]] = {f.__name__: f for f in (sort_run, merge_runs, search)}


def encoding_of(literals: Sequence[Value]) -> Encoding:
    return Encoding(*(int(x.text) for x in literals))


def _reader(t: Thread, memory: Pointer) -> Callable[[Value], Value]:
    return lambda at: t.read(memory, at)[0].to(memory.element.unsigned)


def _divmod(x: Value, y: Value) -> tuple[Value, Value]:
    quotient = (x.to(U64) // y.to(U64)).to(I64)
    return quotient, x - quotient * y
