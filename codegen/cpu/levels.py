"""The instruction-set levels that kernels are compiled for."""

from __future__ import annotations

from typing import NamedTuple


class Caches(NamedTuple):
    """What we take the caches to be."""

    #: From this many bytes on, results outgrow the last level, and take nontemporal stores.
    streamed_bytes: int


CACHES = Caches(streamed_bytes=12 << 20)


class Level(NamedTuple):
    name: str
    #: On a system with one level, that is 2, as the lowest of x86-64 is.
    number: int
    vector_bits: int
    #: The narrowest element that masked loads and stores handle natively, or None.
    masked_bits: int | None
    #: The rows and the panels of a matmul whose sums fill most of the registers.
    register_tile: tuple[int, int]


LEVELS = {
    level.name: level
    for level in (
        Level("x86-64-v2", 2, 128, masked_bits=None, register_tile=(3, 1)),
        Level("x86-64-v3", 3, 256, masked_bits=32, register_tile=(6, 1)),
        Level("x86-64-v4", 4, 512, masked_bits=8, register_tile=(6, 4)),
        Level("armv8-a", 2, 128, masked_bits=None, register_tile=(6, 1)),
    )
}
