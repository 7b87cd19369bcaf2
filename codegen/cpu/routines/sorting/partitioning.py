"""Partitions keys in place, a vector at a time."""

from __future__ import annotations

from ....llvm import BOOL, I32, I64, U8, Type, Value
from ..strips import count_of, lanes_of

#: The instruction that permutes a register by a vector of indices, and the lanes that it moves.
#: For a level with none here, LLVM finds it.
_PERMUTES = {
    "x86-64-v2": ("llvm.x86.ssse3.pshuf.b.128", U8),
    "x86-64-v3": ("llvm.x86.avx2.permd", I32),
    "armv8-a": ("llvm.aarch64.neon.tbl1.v16i8", U8),
}
#: A mask of more lanes would need too big a table.
_MOST_TABLED_LANES = 8
#: The vectors that are read from one end before choosing an end again.
_UNROLL = 8


def partition(keys: Value, count: Value, pivot: Value) -> Value:
    """Move the keys below `pivot` to the front, and count them. There are too many for a network.

    A block from each end waits in registers. That leaves room to write each vector whole at both
    ends, as long as the next block is read from the end that has less of it.
    """
    b, width = keys.b, lanes_of(keys.b, keys.pointee)
    block, pivot = _UNROLL * width, pivot.splat(width)
    left, right = b.variable(0), b.variable(count)

    def load_block(start: Value) -> list[Value]:
        return [(keys + start + n).load(width) for n in range(0, block, width)]

    def write(vector: Value, live: Value | None = None) -> None:
        below = vector < pivot
        if live is not None:  # The other lanes go between the two parts, which do not count them.
            below |= b.vector(I32, range(width)) >= live.to(I32)
        moved, lows = set_lanes_first(vector, below), count_of(below)
        (keys + left.value).store(moved)
        (keys + right.value - width).store(moved)
        left.value += lows if live is None else lows + live - width
        right.value += lows - width

    waiting = [*load_block(count.like(0)), *load_block(count - block)]
    odd, start = count & (width - 1), block + (count & (block - 1))
    write((keys + block).load(width), odd)
    with b.loop(start, start=block + odd, step=width) as i:
        write((keys + i).load(width))
    first, end = b.variable(start), b.variable(count - block)
    with b.while_(lambda: first.value < end.value):
        from_left = first.value - left.value <= block
        vectors = load_block(b.select(from_left, first.value, end.value - block))
        first.value += b.select(from_left, block, 0)
        end.value -= b.select(from_left, 0, block)
        for vector in vectors:
            write(vector)
    for vector in waiting:
        write(vector)
    return left.value


def set_lanes_first(vector: Value, mask: Value) -> Value:
    """The lanes that `mask` has, in their order, and then the others."""
    b, type = vector.b, vector.type
    if type.lanes > _MOST_TABLED_LANES:
        name = f"llvm.experimental.vector.compress.{type.mangled}"
        parameters = [type, BOOL.vector(type.lanes), type]
        others = b.extern(name, type, parameters, vector, ~mask, 0).shuffle(range(type.lanes)[::-1])
        return b.extern(name, type, parameters, vector, mask, others)
    name, unit = _PERMUTES.get(b.cpu, ("", type.scalar))
    units = unit.vector(lanes_of(b, unit))
    table = b.address(b.module.constant(_permutations(type, unit)), U8)
    order = (table + mask.lane_bits().to(I64) * units.lanes).load(units.lanes).to(unit)
    if not name:
        moved = b.poison(type)
        for lane in range(type.lanes):
            moved = moved.with_lane(lane, vector.lane(order.lane(lane)))
        return moved
    return b.extern(name, units, [units, units], vector.bitcast(units), order).bitcast(type)


def _permutations(type: Type, unit: Type) -> bytes:
    """For each mask, the indices of the units that bring its lanes first."""
    each = type.bits // unit.bits
    return bytes(
        lane * each + n
        for mask in range(1 << type.lanes)
        for wanted in (1, 0)
        for lane in range(type.lanes)
        if mask >> lane & 1 == wanted
        for n in range(each)
    )
