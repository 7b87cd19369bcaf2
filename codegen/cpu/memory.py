"""Vector loads and stores. None touches memory outside the span of its live lanes."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from ...ir.expr import Size, Symbol
from ..llvm import BOOL, I32, I64, PTR, VOID, Function, Type, Value
from .interleaving import joined
from .levels import LEVELS

#: Up to this stride, loading whole vectors and shuffling beats loading lane by lane.
MAX_SHUFFLED_STRIDE = 4
#: The alignment in bytes that a nontemporal store needs.
STREAM_ALIGNMENT = 16


class Lanes(NamedTuple):
    """One step of a vector loop covers `width` neighbours along `axis`."""

    axis: Symbol
    width: int
    #: In the step that passes the end of the axis, how many lanes are within it.
    live: Value | int | None = None

    def numbers(self, b: Function) -> Value:
        """0, 1, 2, ...; dead lanes repeat the last live one, so they index nothing new."""
        numbers = b.vector(I64, range(self.width))
        return numbers if self.live is None else b.min(numbers, self.live - 1)

    def mask(self, b: Function) -> Value:
        if isinstance(self.live, Value):
            return b.vector(I32, range(self.width)) < self.live.to(I32)
        return b.vector(BOOL, [lane < (self.live or self.width) for lane in range(self.width)])


def load_dense(first: Value, lanes: Lanes) -> Value:
    b, type = first.b, first.pointee.vector(lanes.width)
    if lanes.live is None:
        return first.load(lanes.width)
    if isinstance(lanes.live, int):
        picks = [min(lane, lanes.live - 1) for lane in range(lanes.width)]
        return (
            first.load(lanes.live).shuffle(picks)
            if lanes.live > 1
            else first.load().splat(lanes.width)
        )
    if has_masks(first):
        return _load_masked(first, lanes.mask(b))

    return b.helper(f"load_tail.{type.kind}", type, partial(_load_tail, type), first, lanes.live)


def _load_tail(type: Type, b: Function, first: Value, live: Value) -> Value:
    """A piece for each bit of `live`, from the last one back. The rest are zeros."""
    vector, count = b.variable(b.const(type, 0)), type.lanes
    for size in _powers_of_two(count):
        with b.if_((live & size).ne(0)):
            piece = (first + (live & -2 * size)).load(size)
            wide = (
                piece.shuffle([n % size for n in range(count)]) if size > 1 else piece.splat(count)
            )
            order = [*range(size), *range(count, 2 * count - size)]
            vector.value = wide.shuffle(order, vector.value)
    return vector.value


def load_reversed_tail(first: Value, lanes: Lanes) -> Value:
    """From `first` downward, where the level has masks."""
    mirror = range(lanes.width)[::-1]
    return _load_masked(first + (1 - lanes.width), lanes.mask(first.b).shuffle(mirror)).shuffle(
        mirror
    )


def _load_masked(first: Value, mask: Value) -> Value:
    b, type = first.b, first.pointee.vector(mask.type.lanes)
    arguments = (first, mask, b.const(type, 0))
    name = f"llvm.masked.load.{type.mangled}.p0"
    return b.extern(name, type, [x.type for x in arguments], *arguments)


def store_dense(first: Value, value: Value, lanes: Lanes) -> None:
    b = first.b
    if not isinstance(lanes.live, Value):
        first.store(value.shuffle(range(lanes.live)) if lanes.live else value)
    elif not has_masks(first):
        b.helper(f"store_tail.{value.type.kind}", VOID, _store_tail, first, value, lanes.live)
    elif LEVELS[b.cpu].has_slow_masked_stores:
        with b.if_(lanes.live.eq(lanes.width)):
            first.store(value)
        with b.else_():
            _store_masked(first, value, lanes.mask(b))
    else:
        _store_masked(first, value, lanes.mask(b))


def store_row_tail(first: Value, value: Value, lanes: Lanes) -> None:
    """Every row has the same tail, so the branches of a store in halves are predicted."""
    b, live = first.b, lanes.live
    if not (isinstance(live, Value) and has_masks(first) and LEVELS[b.cpu].has_slow_masked_stores):
        store_dense(first, value, lanes)
        return
    with b.if_(live.eq(lanes.width)):
        first.store(value)
    with b.else_():
        while half := value.type.lanes // 2:
            rest = b.variable(low := value.shuffle(range(half)))
            with b.if_((live & half).ne(0)):
                first.store(low)
                rest.value = value.shuffle(range(half, 2 * half))
            first, value = first + (live & half), rest.value


def _store_masked(first: Value, value: Value, mask: Value) -> None:
    name = f"llvm.masked.store.{value.type.mangled}.p0"
    first.b.extern(name, VOID, [value.type, first.type, mask.type], value, first, mask)


def store_streaming(first: Value, value: Value, mask: Value) -> None:
    """A nontemporal store, unless the address has one of the bits of `mask`."""
    with first.b.if_((first.to(I64) & mask).eq(0)):
        _stream(first, value, STREAM_ALIGNMENT)
    with first.b.else_():
        first.store(value)


def stream_tail(first: Value, value: Value, lanes: Lanes, mask: Value) -> None:
    """A plain store would stall on the line that it shares with the streamed ones."""
    b, size = first.b, first.pointee.size

    def by_lane(b: Function, first: Value, value: Value, live: Value) -> None:
        staging = b.array(first.pointee, value.type.lanes)
        staging.store(value)
        with b.loop(live) as lane:
            _stream(first + lane, staging[lane].bitcast(Type("uint", 8 * size)), size)

    if size not in (4, 8):  # No others can be streamed one by one.
        store_dense(first, value, lanes)
        return
    with b.if_((first.to(I64) & mask).eq(0), rare=True):
        live = b.coerce(lanes.width if lanes.live is None else lanes.live, I64)
        b.helper(f"stream_tail.{value.type.kind}", VOID, by_lane, first, value, live)
    with b.else_():
        store_row_tail(first, value, lanes)


def finish_streams(b: Function) -> None:
    """Other threads might otherwise see later stores first."""
    if fence := b.module.system.processor.nontemporal_fence:
        b.extern(fence, VOID, [])


def _stream(first: Value, value: Value, alignment: int) -> None:
    first.b.emit(f"store {value}, {first}, align {alignment}, !nontemporal !{{i32 1}}")
    first.b.emit('fence syncscope("singlethread") release')  # Or LLVM merges it with a plain one.


def _store_tail(b: Function, first: Value, value: Value, live: Value) -> None:
    staging = b.array(first.pointee, value.type.lanes)
    staging.store(value)
    for size in _powers_of_two(value.type.lanes):
        with b.if_((live & size).ne(0)):
            start = live & -2 * size
            (first + start).store((staging + start).load(size))


def _powers_of_two(most: int) -> list[int]:
    return [1 << n for n in range(most.bit_length())]


def has_masks(pointer: Value) -> bool:
    """Elsewhere LLVM would emit a branch for each lane, so tails go in a few pieces instead."""
    narrowest = LEVELS[pointer.b.cpu].masked_bits
    return narrowest is not None and narrowest <= pointer.pointee.bits <= 64


def prefetch(address: Value, level: int = 1) -> None:
    """Start to bring a line into the cache of that level. Any address will do, mapped or not."""
    read, keep, data = 0, 4 - level, 1
    address.b.extern("llvm.prefetch.p0", VOID, [PTR, I32, I32, I32], address, read, keep, data)


def can_shuffle(stride: Size | None) -> bool:
    return isinstance(stride, int) and 0 < abs(stride) <= MAX_SHUFFLED_STRIDE


def load_shuffled(first: Value, stride: int, count: int) -> Value:
    """Lanes a few elements apart, picked from the whole vectors that cover them."""
    lowest, last_start = min(0, stride * (count - 1)), (abs(stride) - 1) * (count - 1)
    starts = [min(n * count, last_start) for n in range(abs(stride))]
    parts = [(first + (lowest + start)).load(count) for start in starts]
    wanted = [lane * stride - lowest for lane in range(count)]
    holders = [min(element // count, len(starts) - 1) for element in wanted]
    return joined(parts).shuffle(
        [n * count + e - starts[n] for e, n in zip(wanted, holders, strict=True)]
    )


def gather(base: Value, offsets: list[Value]) -> Value:
    """Lane by lane, which on current CPUs is no slower than a gather instruction."""
    vector = base.b.poison(base.pointee.vector(len(offsets)))
    for lane, offset in enumerate(offsets):
        vector = vector.with_lane(lane, base[offset])
    return vector


def scatter(base: Value, offsets: list[Value], value: Value) -> None:
    """From the last lane down, so a live lane overwrites the dead ones that repeat its offset."""
    for lane, offset in reversed(list(enumerate(offsets))):
        base[offset] = value.lane(lane)
