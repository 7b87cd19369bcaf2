"""The functions that only the kernels of loops call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...llvm import BOOL, U8, U64, Type, Value
from ...scalar.ordering import place_of
from ..device_sorting import encoding_of
from ..thread import Pointer, Thread
from .status import LAPS_BETWEEN_POLLS


def advance(t: Thread, memory: Pointer, offset: Value) -> Pointer:
    return t.advanced(memory, offset)


def checked_add(t: Thread, x: Value, y: Value, overflowed: Value) -> tuple[Value, Value]:
    total, overflows = t.with_overflow("sadd", x, y)
    return total, overflowed | overflows


def checked_multiply(t: Thread, x: Value, y: Value, overflowed: Value) -> tuple[Value, Value]:
    product, overflows = t.with_overflow("smul", x, y)
    return product, overflowed | overflows


def holds(t: Thread, condition: Value, overflowed: Value) -> Value:
    return condition.ne(0) & ~overflowed


def raise_to(t: Thread, most: Pointer, x: Value) -> None:
    """The test spares nearly every thread the atomic operation. A stale value is only lower."""
    with t.if_(x > t.read(most, x.like(0))[0]):
        t.update_atomically("max", most, x)


# The status


def fail(
    t: Thread, status: Pointer, step: Value, table: Pointer, row: Value, *words: Value
) -> None:
    for n, word in enumerate(words):
        t.write(table, row + n, [word])
    t.update_atomically("umin", status, (step + 1).to(U64))


def is_cancelled(t: Thread, status: Pointer, step: Value, laps: Value) -> Value:
    cancelled = t.variable(t.const(BOOL, False))
    with t.if_((laps & (LAPS_BETWEEN_POLLS - 1)).eq(0)):
        cancelled.value = t.read_volatile(status) <= step.to(U64)
    return cancelled.value


# Frames


def address(t: Thread, memory: Pointer) -> Value:
    return t.as_integer(memory)


def save(t: Thread, frame: Pointer, word: Value, x: Value) -> None:
    slot = _slot(t, frame, word, x.type)
    t.write(slot, word.like(0), [x.to(slot.element)])


def restore(t: Thread, frame: Pointer, word: Value, example: Value) -> Value:
    return t.read(_slot(t, frame, word, example.type), word.like(0))[0].to(example.type)


def _slot(t: Thread, frame: Pointer, word: Value, type: Type) -> Pointer:
    return t.reinterpreted(t.advanced(frame, word), U8 if type == BOOL else type)


# Routines, over columns


def place_in(t: Thread, table: Pointer, stride: Value, query: Value, *numbers: Value) -> Value:
    size, right, *how = numbers
    words = _as_words(t, table)
    word = query.to(U8) if query.type == BOOL else query.bitcast(words.element)
    return place_of(word, lambda at: t.read(words, at * stride)[0], size, encoding_of(how), right)


def heapsort(
    t: Thread, keys: Pointer, key_stride: Value, order: Pointer, stride: Value, *numbers: Value
) -> None:
    """Fills `order`. Equal keys are ranked by their positions, so it is stable."""
    (size, *how), words = numbers, _as_words(t, keys)

    def at(place: Value) -> Value:
        return t.read(order, place * stride)[0]

    def precedes(i: Value, j: Value) -> Value:
        x, y = (encoding_of(how).key(t.read(words, n * key_stride)[0]) for n in (i, j))
        return (x < y) | (x.eq(y) & (i < j))

    def sift_down(item: Value, root: Value, end: Value) -> None:
        hole, stop = t.variable(root), t.variable(end)
        with t.while_(lambda: 2 * hole.value + 1 < stop.value):
            left, right = 2 * hole.value + 1, t.min(2 * hole.value + 2, end - 1)
            child = t.select(precedes(at(left), at(right)), right, left)
            with t.either(precedes(item, at(child))) as (sinks, rests):
                with sinks:
                    t.write(order, hole.value * stride, [at(child)])
                    hole.value = child
                with rests:
                    stop.value = 0
        t.write(order, hole.value * stride, [item])

    with t.loop(size) as n:
        sift_down(size - 1 - n, size - 1 - n, size)
    with t.loop(size, start=1) as n:
        last = at(end := size - n)
        t.write(order, end * stride, [at(n.like(0))])
        sift_down(last, n.like(0), end)


def _as_words(t: Thread, memory: Pointer) -> Pointer:
    return t.reinterpreted(memory, Type("uint", memory.element.bits))


_PUBLIC = (
    *(advance, checked_add, checked_multiply, holds, raise_to, fail, is_cancelled),
    *(address, save, restore, place_in, heapsort),
)
FUNCTIONS: dict[str, Callable[..., Any]] = {f.__name__: f for f in _PUBLIC}
