"""The instruction-set levels that kernels are compiled for, with what we assume of their CPUs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


class Caches(NamedTuple):
    line_bytes: int
    #: Smaller results take nontemporal stores on no CPU. For larger ones, `tuning` decides.
    least_streamed_bytes: int


class Tiles(NamedTuple):
    """The cache blocks. They shape the host plan, which all the levels of one artifact share."""

    #: A matmul adds this many products in a row, as BLAS does. That much of a panel stays in L1.
    depth: int
    #: The rows of a matmul's block, and of a band of blocks that stays in L3 for the next panels.
    strip: int
    band: int
    #: The panels of a block: the fewest, from `depth` on, and the most.
    few_panels: int
    many_panels: int
    #: The rows that a matmul outside blocks does at once. With two vectors each, 12 registers add.
    jammed_rows: int
    #: The rows of a block of attention. A few matrices of that many rows stay in L2.
    chain_rows: int
    #: The elements in a row of a transposed tile, and the fewest bytes in a column.
    transposed: int


CACHES = Caches(line_bytes=64, least_streamed_bytes=3 << 20)
TILES = Tiles(
    depth=256,
    strip=48,
    band=1536,
    few_panels=4,
    many_panels=16,
    jammed_rows=6,
    chain_rows=24,
    transposed=256,
)


class Level(NamedTuple):
    name: str
    #: On a system with one level, that is 2, as the lowest of x86-64 is.
    number: int
    vector_bits: int
    #: The narrowest element that masked loads and stores handle natively, or None.
    masked_bits: int | None
    #: The rows and the panels of the GEMM microkernel, whose sums fill most of the registers.
    register_tile: tuple[int, int]
    #: LLVM's name for the instruction that multiplies bytes, which only some such CPUs have.
    vnni: str = ""
    #: Its names for those that add neighbouring products: of bytes, saturating, and of 16 bits.
    pair_sums: tuple[str, ...] = ()
    caches: Caches = CACHES
    tiles: Tiles = TILES

    @property
    def has_slow_masked_stores(self) -> bool:
        """AVX2's are microcoded on AMD's CPUs."""
        return self.masked_bits == 32


LEVELS = {
    level.name: level
    for level in (
        Level(
            "x86-64-v2",
            2,
            128,
            masked_bits=None,
            register_tile=(3, 1),
            pair_sums=("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
        ),
        Level(
            "x86-64-v3",
            3,
            256,
            masked_bits=32,
            register_tile=(6, 1),
            vnni="avxvnni",
            pair_sums=("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
        ),
        Level(
            "x86-64-v4",
            4,
            512,
            masked_bits=8,
            register_tile=(6, 4),
            vnni="avx512vnni",
            pair_sums=("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
        ),
        Level("armv8-a", 2, 128, masked_bits=None, register_tile=(6, 1)),
    )
}


def shared_tiles(levels: Iterable[Level]) -> Tiles:
    (tiles,) = {level.tiles for level in levels}
    return tiles
