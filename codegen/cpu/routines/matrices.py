"""Copies a matrix between any strides, by the loops that suit them.

Elements move as vectors of bytes, because their addresses need not be aligned.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ...llvm import U8, VOID, Function, Type, Value
from ..interleaving import transposed
from ..memory import prefetch

#: The bytes of a vector that every CPU has, and of a cache line.
_VECTOR, _LINE = 16, 64
#: A transpose reads this many bytes of each column at a time.
COLUMN_BYTES = 256
#: Rows shorter than this are copied down their columns, for so many rows at a time.
_SHORT_ROW, _STRIP = 8, 256
_UNROLLED = 4
#: How many tiles ahead a transpose prefetches.
_AHEAD = 2


class Matrix(NamedTuple):
    """An address, and strides in bytes."""

    first: Value
    down: Value
    across: Value

    def at(self, row: Value | int, column: Value | int) -> Matrix:
        return self._replace(first=self.first + (self.down * row + self.across * column))

    @property
    def flipped(self) -> Matrix:
        return Matrix(self.first, self.across, self.down)


def copy(to: Matrix, of: Matrix, rows: Value, columns: Value, itemsize: Value) -> None:
    b = rows.b
    # A short dense row moves as one element.
    whole = columns * itemsize
    is_dense = to.across.eq(itemsize) & of.across.eq(itemsize)
    is_word = is_dense & (whole <= _VECTOR) & (whole & (whole - 1)).eq(0)
    size, length = b.select(is_word, whole, itemsize), b.select(is_word, 1, columns)
    for width in (1, 2, 4, 8, 16):
        with b.if_(size.eq(width)):
            b.helper(f"copy_matrix{width}", VOID, partial(_copy, width), *to, *of, rows, length)


def _copy(width: int, b: Function, *arguments: Value) -> None:
    to, of, (rows, columns) = Matrix(*arguments[:3]), Matrix(*arguments[3:6]), arguments[6:]
    row_bytes = columns * width
    with b.if_(of.down.eq(0) & to.across.eq(width) & to.down.eq(row_bytes) & (rows > _SHORT_ROW)):
        _run(width, to, of, columns)
        _repeat(to.first, row_bytes, rows * row_bytes)
        b.return_()
    is_square = b.min(rows, columns) >= max(_VECTOR // width, _UNROLLED)
    gathers, scatters = (x.down.eq(width) & y.across.eq(width) for x, y in ((of, to), (to, of)))
    with b.if_(is_square & (gathers | scatters)):
        steps = b.select(gathers, to.down, to.across), b.select(gathers, of.across, of.down)
        sizes = b.select(gathers, rows, columns), b.select(gathers, columns, rows)
        _transpose(width, to.first, of.first, *steps, *sizes)
        b.return_()
    with b.if_((columns < _SHORT_ROW) & (columns < rows)):
        with b.loop(rows, step=_STRIP) as row, b.loop(columns) as column:
            target, source = (x.at(row, column).flipped for x in (to, of))
            _run(width, target, source, b.min(rows - row, _STRIP))
    with b.else_(), b.loop(rows) as row:
        _run(width, to.at(row, 0), of.at(row, 0), columns)


def _repeat(start: Value, period: Value, size: Value) -> None:
    """Fill `size` bytes with the first `period`, from a source that doubles while L1 holds it."""
    b = start.b
    done, source = b.variable(period), b.variable(period)
    with b.while_(lambda: done.value < size):
        b.libc("memcpy", start + done.value, start, b.min(source.value, size - done.value))
        done.value += source.value
        source.value = b.select(source.value < 1 << 13, done.value, source.value)


def _transpose(
    width: int, to: Value, of: Value, down: Value, across: Value, rows: Value, columns: Value
) -> None:
    """From dense columns to dense rows, by squares in registers. The last ones overlap."""
    b, side = to.b, _VECTOR // width
    tall, wide, word = COLUMN_BYTES // width, _LINE // width, Type("uint", 8 * min(width, 8), side)
    with b.loop(rows, step=tall) as top, b.loop(columns, step=wide) as left:
        bottom, right = b.min(top + tall, rows), b.min(left + wide, columns)
        # The hardware's prefetcher follows neither the far columns nor so many rows.
        with b.loop(b.min(right + _AHEAD * wide, columns), start=left + _AHEAD * wide) as column:
            for offset in range(0, COLUMN_BYTES, _LINE):
                prefetch(of + (column * across + top * width + offset))
        with b.loop(bottom, start=top) as row:
            prefetch(to + (row * down + (left + _AHEAD * wide) * width))
        with b.loop(bottom, start=top, step=side) as i, b.loop(right, start=left, step=side) as j:
            row, column = b.min(i, rows - side), b.min(j, columns - side)
            source, target = (
                of + (column * across + row * width),
                to + (row * down + column * width),
            )
            square = [(source + n * across).load(_VECTOR) for n in range(side)]
            if side > 1:
                square = transposed([_as(word, x) for x in square])
            for n, x in enumerate(square):
                (target + n * down).store(_as(U8.vector(_VECTOR), x))


def _as(type: Type, x: Value) -> Value:
    return x.b.assign(type, f"bitcast {x} to {type}")


def _run(width: int, to: Matrix, of: Matrix, count: Value) -> None:
    """Copy a first row."""
    arguments = to.first, to.across, of.first, of.across, count
    count.b.helper(f"copy_run{width}", VOID, partial(_copy_run, width), *arguments)


def _copy_run(
    width: int, b: Function, to: Value, to_step: Value, of: Value, of_step: Value, count: Value
) -> None:
    lanes, done = 2 * _VECTOR // width, b.variable(0)

    def by_vectors(step: int, end: Value, vector: Callable[[Value], Value]) -> None:
        with b.if_(of_step.eq(step * width)):
            done.value = end & -lanes
            with b.loop(done.value, step=lanes) as i:
                (to + i * width).store(vector(of + i * (step * width)))

    def picked(first: Value, step: int) -> Value:
        lowest = min(step, 0) * (lanes - 1)
        span = (first + lowest * width).load(abs(step) * lanes * width)
        places = [n * step - lowest for n in range(lanes)]
        return span.shuffle([place * width + byte for place in places for byte in range(width)])

    with b.if_(to_step.eq(width)):
        with b.if_(of_step.eq(width)):
            b.libc("memcpy", to, of, count * width)
            b.return_()
        one = of.load(width)
        repeated = one.shuffle([*range(width)] * lanes) if width > 1 else one.splat(lanes)
        by_vectors(0, count, lambda _: repeated)
        if width < _VECTOR:
            by_vectors(-1, count, partial(picked, step=-1))
            by_vectors(2, count - 1, partial(picked, step=2))  # It reads past its last lane.
    for group in (_UNROLLED, 1):
        begin, done.value = done.value, count - ((count - done.value) & (group - 1))
        with b.loop(done.value, start=begin, step=group) as i:
            source, target = of + i * of_step, to + i * to_step
            for n, x in enumerate([(source + n * of_step).load(width) for n in range(group)]):
                (target + n * to_step).store(x)
