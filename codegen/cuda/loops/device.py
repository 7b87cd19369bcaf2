"""The functions that only the kernels of loops call. `status.py` has the protocol."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ...llvm import BOOL, U64, Value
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


def fail(
    t: Thread, status: Pointer, step: Value, table: Pointer, row: Value, *words: Value
) -> None:
    for n, word in enumerate(words):
        t.write(table, row + n, [word])
    t.atomic_min(status, (step + 1).to(U64))


def is_cancelled(t: Thread, status: Pointer, step: Value, laps: Value) -> Value:
    cancelled = t.variable(t.const(BOOL, False))
    with t.if_((laps & (LAPS_BETWEEN_POLLS - 1)).eq(0)):
        cancelled.value = t.read_volatile(status) <= step.to(U64)
    return cancelled.value


FUNCTIONS: dict[str, Callable[..., Any]] = {
    f.__name__: f for f in (advance, checked_add, checked_multiply, holds, fail, is_cancelled)
}
