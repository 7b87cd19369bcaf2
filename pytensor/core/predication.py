"""The masks of the enclosing while loops. An element that is inactive raises no errors."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from ...ir.dtypes import BOOL, I64
from ...ir.sizes import eq, le
from .array import Array
from .backend import Backend, backend_of, tracing

#: Each mask comes with the trace that it is part of, as an eager loop may start an op's trace.
_masks: ContextVar[tuple[tuple[Backend | None, Array], ...]] = ContextVar("masks", default=())


@contextmanager
def predicated(mask: Array) -> Iterator[None]:
    token = _masks.set((*_masks.get(), (tracing.get(), mask)))
    try:
        yield
    finally:
        _masks.reset(token)


def zero_inactive(x: Array) -> Array:
    """`x` with zeros for the inactive elements of each loop whose shape is a prefix of its own."""
    for trace, mask in _masks.get():
        if trace is tracing.get() and mask.ndim <= x.ndim:
            backend = backend_of(mask, x)
            if all(map(backend.knows, map(eq, mask._shape, x._shape))):
                x = blend(mask, x, backend.constant(np.zeros((), x.dtype)))
    return x


def blend(mask: Array, x: Array, otherwise: Array) -> Array:
    """`where`, with a mask of the leading axes of `x`."""
    backend = backend_of(mask, x, otherwise)
    if mask.ndim:
        mask = backend.reshape(backend.adopt(mask), mask._shape + (1,) * (x.ndim - mask.ndim))
        mask = backend.expand(mask, x._shape)
    return backend.map("where", [mask, x, otherwise], [BOOL, x.dtype, x.dtype])


def require_all(condition: Array, text: str, error: type[Exception] = ValueError) -> None:
    """Raise unless every element is true, which is checked at each call."""
    backend, axes = backend_of(condition), tuple(range(condition.ndim))
    failed = backend.reduce("max", zero_inactive(~condition), axes, I64)
    backend.require(le(backend.read(failed), 0), error, text)
