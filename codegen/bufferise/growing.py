"""The buffers of vectors that change their length.

A value of size ? is a storage: memory that can grow, with a length. Kernels never see one. They use
a view of it, which is a buffer of one exact length, and lasts until the storage is next resized.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...ir.graph import Value
from ...ir.types import UNSIZED
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.plan import Exchange
from .segments import Segments


def new_storage(x: Value, segments: Segments) -> Buffer:
    return replace(segments.temporary(x, "its length changes"), shape=(UNSIZED,))


def view_for(x: Value, storage: Buffer) -> Buffer:
    return replace(storage, shape=x.type.shape, storage=storage)


def exchanges(sources: Mapping[Buffer, Buffer]) -> Iterator[Exchange]:
    """They leave in each key what its value holds now. No two keys have one value."""
    pending = dict(sources)
    while pending:
        home, source = pending.popitem()
        if home is not source:
            yield Exchange(home, source)
            pending = {to: source if x is home else x for to, x in pending.items()}
