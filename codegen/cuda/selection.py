"""`nonzero` and mask selection. Each block counts its run of points, and then fills it in order."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ...ir.expr import Size, Symbol
from ...ir.sizes import ceildiv, maximum, minimum
from ..kernel_ir.analysis import point_count
from ..kernel_ir.kernel import Selection
from ..kernel_ir.nodes import Buffer, limit
from .emitter import Emitter
from .geometry import BLOCK

#: Enough to fill any GPU, and few enough that each block can add up the counts before its own.
MOST_BLOCKS = 1024
_WIDTH = 4


def block_count(axes: tuple[Symbol, ...]) -> Size:
    return minimum(ceildiv(point_count(axes, _WIDTH), BLOCK), MOST_BLOCKS)


def count(e: Emitter, selection: Selection, table: Buffer) -> Size:
    counts = e.parameter(table)
    found = e.w.let("count", f"repeat(i64(0), {_WIDTH})" if e.kernel.axes else "i64(0)")
    with _each_mask(e, selection) as mask:
        e.w.line(f"{found} = add({found}, i64({mask}))")
    e.w.line(f"scatter({counts}, block(), group_add({found}, {BLOCK}), thread() == 0)")
    return block_count(e.kernel.axes)


def fill(e: Emitter, selection: Selection, table: Buffer) -> Size:
    w, counts = e.w, e.parameter(table)
    earlier = w.let("earlier", "i64(0)")
    with w.loop("n", "block()", "thread()", BLOCK) as n:
        w.line(f"{earlier} += {counts}[{n}]")
    start = w.let("start", f"group_add({earlier}, {BLOCK})")
    with _each_mask(e, selection) as mask:
        before, total = w.name("before"), w.name("total")
        w.line(f"{before}, {total} = scan_add(i32({mask}), {BLOCK})")
        position = w.let("position", f"add({start}, i64({before}))")
        e.bind_vector(selection.position, position)
        # The input may have changed since it was counted.
        room = e.parameter(limit(selection.position))
        wanted = w.let("wanted", f"bitwise_and({mask}, less({position}, {room}))")
        for store in e.kernel.stores:
            e.store(store, wanted=wanted)
        w.line(f"{start} += {total}")
    return block_count(e.kernel.axes)


@contextmanager
def _each_mask(e: Emitter, selection: Selection) -> Iterator[str]:
    """Threads past the last point do it again, to stay in step, but select nothing."""
    w, axes = e.w, e.kernel.axes
    points = point_count(axes, _WIDTH)
    run = e.parameter(ceildiv(points, BLOCK * maximum(block_count(axes), 1)) * BLOCK, "run")
    last = e.parameter(points - 1, "last")
    with w.loop("step", run, step=BLOCK) as step:
        point = w.let("point", f"block() * {run} + {step} + thread()")
        with (
            e.at_point(w.let("point", f"minimum({point}, {last})"), axes, _WIDTH),
            e.scope(e.lanes),
        ):
            inside = (
                f"bitwise_and({point} <= {last}, live({e.lanes.name}))"
                if e.lanes
                else f"{point} <= {last}"
            )
            yield w.let("mask", f"bitwise_and({e.evaluate([selection.predicate])[0]}, {inside})")
