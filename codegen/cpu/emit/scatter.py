"""A scatter. Threads share the axes before its indices, and lanes the last one after them.

So the writes to any one element come from one thread, in order.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from ....ir.expr import Symbol, bounds, product
from ... import abi
from ...kernel_ir.kernel import Scatter
from ...kernel_ir.nodes import limit
from ...llvm import I64, Value
from ..planning.vectors import widths
from .emitter import Emitter

#: The places that are computed ahead, which fill whole vectors; and the fewest for which it pays.
_STRIP, _SHORTEST_STRIP = 256, 32


def emit_scatter(e: Emitter, scatter: Scatter, task: Value, tasks: Value) -> None:
    b, axes, (store,) = e.b, e.kernel.axes, e.kernel.stores
    outer, inner = axes[: scatter.first], axes[scatter.end :]
    begin, end = abi.share(e.size(product(map(limit, outer))), task, tasks)
    with ExitStack() as nest:

        def enter_loops(over: tuple[Symbol, ...]) -> None:
            for axis in over:
                nest.enter_context(
                    e.at(axis, nest.enter_context(e.countdown.loop(e.size(limit(axis)))))
                )

        point = nest.enter_context(b.loop(end, start=begin))
        for axis in reversed(outer):
            size = b.max(e.size(limit(axis)), 1)
            nest.enter_context(e.at(axis, point if axis is outer[0] else point % size))
            point //= size
        indexed = axes[scatter.first : scatter.end]
        if indexed and not inner and bounds(limit(indexed[-1]))[1] >= _SHORTEST_STRIP:
            enter_loops(indexed[:-1])
            place = nest.enter_context(_places_ahead(e, scatter, indexed[-1]))
        else:
            enter_loops(indexed)
            place = e.value(scatter.place)
        nest.enter_context(e.at(scatter.position, place))
        enter_loops(inner[:-1])
        if inner:
            for _ in e.sweep(
                inner[-1], b.const(I64, 0), e.size(limit(inner[-1])), e.schedule.widths
            ):
                e.store(store)
        else:
            e.store(store)


@contextmanager
def _places_ahead(e: Emitter, scatter: Scatter, axis: Symbol) -> Iterator[Value]:
    """A loop along `axis` that yields each place. Vectors compute a strip of those at a time."""
    b, size, places = e.b, e.size(limit(axis)), e.b.array(I64, _STRIP)
    e.hoist(e.kernel.roots, [axis, scatter.position])
    with b.loop(size, step=_STRIP) as begin:
        end = b.min(begin + _STRIP, size)
        for _ in e.sweep(axis, begin, end, widths([scatter.place], axis, e.level)):
            assert e.lanes
            (places + (e.symbols[axis] - begin)).store(e.value(scatter.place).splat(e.lanes.width))
        with b.loop(end, start=begin) as i, e.at(axis, i):
            yield places[i - begin]
        e.countdown.spend(end - begin)
