"""What one thread does in the kernels of `scatters`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..llvm import U64, Value
from ..scalar.ordering import bisect
from . import device
from .geometry import BLOCK
from .thread import Pointer, Thread

#: The elements of a target that have a bin in each block.
BINS = 1024
#: What is on its way from memory while a sum in order waits for its next term.
_BYTES_AHEAD = 128


def add_atomically(t: Thread, target: Pointer, offset: Value, x: Value) -> None:
    if x.type.kind == "float":
        address = t.address_in("global", target, offset)
        t.assembly(f"red.global.add.f{x.type.bits} [$0], $1;", [], address, x)
    else:
        t.update_atomically("add", t.advanced(target, offset), x)


def clear_bins(t: Thread, bins: Pointer) -> None:
    with t.loop(BINS, start=t.register("tid.x"), step=BLOCK) as n:
        t.write(bins, n, [t.const(bins.element, 0)])
    t.barrier()


def add_to_bin(t: Thread, bins: Pointer, target: Pointer, offset: Value, x: Value) -> None:
    with t.either(offset.to(U64) < BINS) as (near, far):
        with near:
            add_atomically(t, bins, offset, x)
        with far:
            add_atomically(t, target, offset, x)


def flush_bins(t: Thread, bins: Pointer, target: Pointer) -> None:
    """A bin that is no element of the target is still 0."""
    t.barrier()
    with t.loop(BINS, start=t.register("tid.x"), step=BLOCK) as n:
        with t.if_((total := t.read(bins, n)[0]).ne(0)):
            add_atomically(t, target, n, total)


def end_of_run(t: Thread, places: Pointer, first: Value, count: Value) -> Value:
    """Just after the last of the `places` that equals the `first`. It gallops: most are short."""
    own, reach = t.read(places, first)[0], t.variable(1)

    def is_same(n: Value) -> Value:
        return (n < count) & t.read(places, t.min(n, count - 1))[0].eq(own)

    with t.while_(lambda: is_same(first + reach.value)):
        reach.value *= 2
    return bisect(t, first + (reach.value >> 1) + 1, first + reach.value, is_same)


def add_in_order(t: Thread, start: Value, terms: Pointer, first: Value, count: Value) -> Value:
    total, ahead = t.variable(start), _BYTES_AHEAD // max(start.type.size, 4)
    whole = first + (count & -ahead)
    for begin, end, step in ((first, whole, ahead), (whole, first + count, 1)):
        with t.loop(end, start=begin, step=step) as n:
            for x in [t.read(terms, n + i)[0] for i in range(step)]:
                total.value = device.FUNCTIONS["add"](t, total.value, x)
    return total.value


_ALL = (add_atomically, clear_bins, add_to_bin, flush_bins, end_of_run, add_in_order)
FUNCTIONS: dict[str, Callable[..., Any]] = {f.__name__: f for f in _ALL}
