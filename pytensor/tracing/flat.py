"""`x.flat`, for indexing and iteration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ..core.array import Array
from ..core.number import Symbolic
from ..functions import ranges


class Flat(Symbolic):
    def __init__(self, base: Array) -> None:
        self.base = base

    def __repr__(self) -> str:
        return f"{self.base!r}.flat"

    def __len__(self) -> int:
        return len(self.base.reshape(-1))

    def __iter__(self) -> Iterator[Array]:
        return (self[n] for n in range(len(self)))

    def __getitem__(self, key: Any) -> Array:
        return self.base.reshape(-1)[key].copy()

    def __setitem__(self, key: Any, value: Any) -> None:
        rest, places = ranges.arange(self.base.size)[key], list[Array]()
        for size in reversed(self.base.shape):
            rest, place = divmod(rest, size)
            places.insert(0, place)
        self.base[tuple(places)] = value
