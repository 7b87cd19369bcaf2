"""What one thread does in a product of tiles (`products.py`).

A block's warps are two rows of four. Each has `down` by `across` fragments of 16 by 8 sums, laid
out as `mma.m16n8k16` has them: with `g, t = divmod(lane, 4)`, a lane holds rows `g` and `g + 8` of
columns `2 * t` and `2 * t + 1`. Fragment `i` of both rows of warps makes a band of 32 whole rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, NamedTuple

from ..llvm import BF16, F16, I8, I32, I64, U8, U32, Value
from .device import Vector, load_aligned, multiply_add
from .geometry import ACCESS_BYTES
from .thread import Pointer, Thread

#: The first architecture with `cp.async`, and with `mma` for all these types.
AMPERE = 80
#: The rows and the columns that one more fragment in each warp adds to a tile.
BAND, STRIP = 32, 32
#: The depth of a staged tile.
DEPTH_BYTES = 64

_MMA_TYPES = {F16: "f16", BF16: "bf16", I8: "s8", U8: "u8"}
_MMA_BYTES = 32


class _Tile(NamedTuple):
    memory: Pointer
    #: Whether its lines run along the depth. Otherwise there is one for each place in the depth.
    is_deep: bool
    pitch: int

    def offset(self, own: Value, depth: Value) -> Value:
        return own * self.pitch + depth if self.is_deep else depth * self.pitch + own


def carve(t: Thread, memory: Pointer, start: Value, example: Value) -> Pointer:
    """Bytes from `start` on, as elements like `example`."""
    return t.reinterpreted(t.advanced(memory, start), example.type)


# Staging


def put(t: Thread, tile: Pointer, place: Value, x: Vector, left: Value, width: Value) -> None:
    """The first `left` lanes, and zeros for the others."""
    lanes = x if isinstance(x, list) else [x] * int(width.text)
    zero, step = t.const(tile.element, 0), ACCESS_BYTES // tile.element.size
    values = [t.select(left > n, lane.to(tile.element), zero) for n, lane in enumerate(lanes)]
    for n in range(0, len(values), step):
        t.write(tile, place + n, values[n : n + step])


def fetch(
    t: Thread,
    tile: Pointer,
    place: Value,
    memory: Pointer,
    offset: Value,
    stride: Value,
    left: Value,
) -> None:
    """As `put`, for 16 bytes of `memory`. They are there once `await_fetches` has covered them."""
    size = tile.element.size
    width = t.const(I64, count := ACCESS_BYTES // size)
    is_one_access = stride.eq(1) & t.is_aligned(memory, offset, ACCESS_BYTES)
    is_async = t.capability >= AMPERE
    with t.either(is_one_access if is_async else is_one_access & (left >= count)) as (wide, narrow):
        with wide:
            if is_async:
                ends = t.address_in("shared", tile, place), t.address_in("global", memory, offset)
                read = (t.max(t.min(left, count), 0) * size).to(U32)
                t.assembly("cp.async.cg.shared.global [$0], [$1], 16, $2;", [], *ends, read)
            else:
                t.write(tile, place, t.read(memory, offset, count))
        with narrow:
            lanes = (t.select(left > n, offset + stride * n, offset) for n in range(count))
            put(t, tile, place, [t.read(memory, lane)[0] for lane in lanes], left, width)


def commit_fetches(t: Thread) -> None:
    if t.capability >= AMPERE:
        t.assembly("cp.async.commit_group;", [])


def await_fetches(t: Thread, later: Value) -> None:
    """Wait for all the block's commits but the `later` ones, and for all its threads."""
    if t.capability >= AMPERE:
        t.assembly(f"cp.async.wait_group {int(later.text)};", [])
    t.barrier()


# Multiplying


def multiply_tiles(t: Thread, sums: list[Value], down: Value, *tiles: Any) -> list[Value]:
    """Each of the two tiles is three arguments, as `_Tile` has them."""
    a, b = (_Tile(x, bool(int(y.text)), int(z.text)) for x, y, z in (tiles[:3], tiles[3:]))
    has_mma = t.capability >= AMPERE and a.memory.element in _MMA_TYPES and sums[0].type.bits == 32
    return (_by_mma if has_mma else _by_lanes)(t, sums, int(down.text), a, b)


def _corner(t: Thread, across: int) -> tuple[Value, Value, Value]:
    """This warp's first row and first column, and this thread's lane."""
    me = t.register("tid.x")
    return (me >> 7) * 16, (me >> 5 & 3) * (8 * across), me & 31


def _by_mma(t: Thread, sums: list[Value], down: int, a: _Tile, b: _Tile) -> list[Value]:
    across, size, sums = len(sums) // (4 * down), a.memory.element.size, [*sums]
    top, left, lane = _corner(t, across)
    first, second = lane >> 3 & 1, lane >> 4

    def load(tile: _Tile, own: Value, depth: Value) -> list[Value]:
        """Four matrices of 8 lines of 16 bytes. Eight lanes in turn give the lines of each."""
        own, depth = (own + (lane & 7), depth) if tile.is_deep else (own, depth + (lane & 7))
        form = f"m8n8.x4{'' if tile.is_deep else '.trans'}.shared.b16"
        address = t.address_in("shared", tile.memory, tile.offset(own, depth))
        text = f"ldmatrix.sync.aligned.{form} {{$0, $1, $2, $3}}, [$4];"
        return t.assembly(text, [U32] * 4, address)

    total, names = "s32" if sums[0].type == I32 else "f32", [x.memory.element for x in (a, b)]
    types = ".".join([total, *(_MMA_TYPES[x] for x in names), total])
    operands = "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13}"
    mma = f"mma.sync.aligned.m16n8k{_MMA_BYTES // size}.row.col.{types} {operands};"
    half = ACCESS_BYTES // size
    for depth in range(0, DEPTH_BYTES // size, _MMA_BYTES // size):
        pairs = (
            load(b, left + second * 8 + 8 * j, first * half + depth) for j in range(0, across, 2)
        )
        columns = [register for pair in pairs for register in pair]
        for i in range(down):
            rows = load(a, top + first * 8 + BAND * i, second * half + depth)
            for j in range(across):
                own = slice(4 * (i * across + j), 4 * (i * across + j + 1))
                given = *rows, *columns[2 * j : 2 * j + 2], *sums[own]
                sums[own] = t.assembly(mma, [sums[0].type] * 4, *given)
    return sums


def _by_lanes(t: Thread, sums: list[Value], down: int, a: _Tile, b: _Tile) -> list[Value]:
    across, size, type = len(sums) // (4 * down), a.memory.element.size, sums[0].type
    (top, left, lane), step = _corner(t, across), min(4, ACCESS_BYTES // size)
    top, left, totals = top + (lane >> 2), left + (lane & 3) * 2, [*map(t.variable, sums)]

    def load(tile: _Tile, own: Value, count: int, depth: Value) -> list[list[Value]]:
        """For `count` neighbouring rows or columns, `step` elements of each."""
        lines: Sequence[Sequence[Value]]
        if tile.is_deep:
            lines = [t.read(tile.memory, tile.offset(own + n, depth), step) for n in range(count)]
        else:
            places = (tile.offset(own, depth + n) for n in range(step))
            across = (load_aligned(t, tile.memory, x, t.const(I64, count)) for x in places)
            lines = [*zip(*across, strict=True)]
        return [[x.to(type) for x in line] for line in lines]

    with t.loop(DEPTH_BYTES // size, step=step) as depth:
        columns = [load(b, left + 8 * j, 2, depth) for j in range(across)]
        for i, half in product(range(down), range(2)):
            (row,) = load(a, top + (BAND * i + 8 * half), 1, depth)
            for j, n in product(range(across), range(2)):
                total = totals[4 * (i * across + j) + 2 * half + n]
                for x, y in zip(row, columns[j][n], strict=True):
                    total.value = multiply_add(t, x, y, total.value)
    return [total.value for total in totals]


def spill(t: Thread, band: Pointer, pitch: Value, sums: list[Value], down: Value, i: Value) -> None:
    """Band `i` of the sums. It branches, as indexing registers would put them in memory."""
    count = len(sums) // int(down.text)
    (top, left, lane), step = _corner(t, count // 4), min(2, ACCESS_BYTES // band.element.size)
    start = (top + (lane >> 2)) * pitch + left + (lane & 3) * 2
    for first in range(0, len(sums), count):
        with t.if_(i.eq(first // count)):
            for n in range(0, count, step):
                place = start + (n // 2 % 2) * 8 * pitch + (n // 4 * 8 + n % 2)
                values = sums[first + n : first + n + step]
                t.write(band, place, [x.to(band.element) for x in values])


_ALL = (carve, put, fetch, commit_fetches, await_fetches, multiply_tiles, spill)
FUNCTIONS: dict[str, Callable[..., Any]] = {f.__name__: f for f in _ALL}


def are_used_in(source: str) -> bool:
    """Whether a kernel multiplies tiles, and so depends on the architecture."""
    return f"{multiply_tiles.__name__}(" in source
