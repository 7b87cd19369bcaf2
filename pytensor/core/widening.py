"""Which dtypes `+=` has widened a scalar from, so that a loop can cast such a state back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from ...ir.dtypes import DType
from .array import Array

_widened: ContextVar[set[DType] | None] = ContextVar("widened", default=None)


@contextmanager
def watched() -> Iterator[set[DType]]:
    token = _widened.set(widened := set[DType]())
    try:
        yield widened
    finally:
        _widened.reset(token)


def noted(scalar: Array, result: Array) -> Array:
    """`result`, which an in-place operator has made from `scalar`."""
    widened = _widened.get()
    if widened is not None and getattr(result, "dtype", scalar.dtype) != scalar.dtype:
        widened.add(scalar.dtype)
    return result
