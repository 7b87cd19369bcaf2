"""The loop of a running sum or product."""

from __future__ import annotations

from ....ir.scalar import REDUCTIONS
from ...kernel_ir.kernel import Scan
from ...kernel_ir.nodes import limit
from ...llvm import I64, Value
from ..memory import Lanes
from .emitter import Emitter
from .scalar import lower_scalar


def emit_scan(e: Emitter, scan: Scan) -> None:
    """Where lanes hold other rows, each runs on its own. Otherwise they share this row."""
    b, (store,), axis = e.b, e.kernel.stores, scan.axis
    combine, size = REDUCTIONS[scan.fn].combine, e.size(limit(axis))
    e.hoist(e.kernel.roots, [axis])
    running, whole = e.value(scan.initial).splat(e.lanes.width if e.lanes else 1), b.const(I64, 0)
    if (width := e.schedule.scan_lanes) > 1:
        carried, whole = b.variable(running.splat(width)), size & -width
        with e.countdown.loop(whole // width) as i, e.at(axis, i * width, Lanes(axis, width)):
            within = _across_lanes(combine, e.value(store.value).splat(width))
            e.store(store, lower_scalar(b, combine, carried.value, within))
            total = within.shuffle([width - 1] * width)
            carried.value = lower_scalar(b, combine, carried.value, total)
        running = carried.value.lane(0)
    state = b.variable(running)
    with e.countdown.loop(size, start=whole) as i, e.at(axis, i):
        x = e.value(store.value)
        combined = lower_scalar(b, combine, state.value, x)
        state.value = b.select(i.eq(0), x, combined) if scan.copies_first else combined
        e.store(store, state.value)


def _across_lanes(combine: str, x: Value) -> Value:
    """Scan each half, then add the end of the low half to the high one; from pairs up.

    In that order, as in NumPy's, a sum of positive terms never steps down.
    """
    width, nothing = x.type.lanes, x.like(-0.0 if combine == "add" else 1)
    for half in (1 << n for n in range(width.bit_length() - 1)):
        picks = [n - n % half - 1 if n & half else width + n for n in range(width)]
        x = lower_scalar(x.b, combine, x.shuffle(picks, nothing), x)
    return x
