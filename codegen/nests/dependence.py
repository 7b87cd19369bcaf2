"""When two accesses to a buffer touch different elements. The answers are conditions on sizes."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ...ir.expr import LoopCounter, Size, Symbol, bounds, symbols_of
from ...ir.sizes import all_of, any_of, le, lt, maximum, stride_of
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, limit
from ..kernel_ir.plan import Allocate, Definition, Launch, Repeat, flattened
from .effects import Obstacle, Place
from .proving import at_both_ends

_MEETS = "one step may touch an element that another writes"


def fields_apart(offsets: Collection[Size], variables: Collection[Symbol]) -> Iterator[Size]:
    """That different offsets never meet, as those of a pixel's channels do not."""
    first = next(iter(offsets))
    gaps = [x - first for x in offsets]
    if not all(isinstance(gap, int) for gap in gaps):
        raise Obstacle(_MEETS)
    ends = [bounds(gap)[0] for gap in gaps]
    for variable in variables if (spread := max(ends) - min(ends)) else ():
        if (stride := stride_of(first, variable)) is None:
            raise Obstacle(_MEETS)
        yield lt(spread, abs(stride) if isinstance(stride, int) else stride)


def passes_by(offset: Size, fixed: Size, loop: Repeat) -> Size:
    """That an access which moves with the loop stays on one side of an element that does not."""
    gap, counter = offset - fixed, loop.control
    if not isinstance(counter, LoopCounter) or k.loop_variables(offset, fixed):
        raise Obstacle(_MEETS)
    if stride_of(gap, counter) is None:
        raise Obstacle(_MEETS)
    return any_of(at_both_ends(gap - 1, loop), at_both_ends(-gap - 1, loop))


def private(place: Place, axes: Sequence[Symbol], counter: LoopCounter, is_promised: bool) -> Size:
    """That each point of each step has an element of its own there."""
    strides = [stride_of(place.offset, x) for x in (counter, *axes)]
    if strides[0] is None:
        raise Obstacle("the elements that it writes are not evenly spaced")
    if is_promised or (isinstance(strides[0], int) and not axes):
        return 1
    found = [_dimension(place.buffer, stride) for stride in strides]
    sizes = [maximum(place.buffer.shape[n], 0) for n in found[1:] if n is not None]
    if None in found or len({*found}) < len(found):
        raise Obstacle(_MEETS)
    return all_of(*map(le, map(limit, axes), sizes))


def has_own_part(buffer: Buffer, outer: Repeat) -> bool:
    """Whether each step of `outer` writes it only in a row, or a column, of its own."""
    steps = list(flattened(outer.body))
    if any(isinstance(x, Allocate) and x.buffer is buffer for x in steps):
        return True
    writers = [x for x in steps if not x.blocks() and buffer in (y.buffer for y in x.writes())]
    launches = [x for x in writers if isinstance(x, Launch) and x.kernel.is_pointwise]
    offsets = {y.offset for x in launches for y in x.kernel.stores if y.buffer is buffer}
    if len(launches) < len(writers) or len(offsets) > 1:
        return False
    (offset,), counters = offsets, [x.control for x in steps if isinstance(x, Repeat)]
    if any(isinstance(x, Definition) and x.symbol in symbols_of(offset) for x in steps):
        return False
    inner = [x for x in symbols_of(offset) if x in counters or x.limit is not None]
    found = [_dimension(buffer, stride_of(offset, x)) for x in (outer.counter, *inner)]
    return None not in found and len({*found}) == len(found)


def _dimension(buffer: Buffer, stride: Size | None) -> int | None:
    """The one axis of `buffer` along which that is a step."""
    found = [n for n, x in enumerate(buffer.strides) if stride in (x, -x) and buffer.shape[n] != 1]
    return found[0] if len(found) == 1 else None
