"""A scatter. Threads share the axes before its indices, and lanes the last one after them.

So the writes to any one element come from one thread, in order.
"""

from __future__ import annotations

from contextlib import ExitStack

from ....ir.expr import Symbol, product
from ... import abi
from ...kernel_ir.kernel import Scatter
from ...kernel_ir.nodes import limit
from ...llvm import I64, Value
from .emitter import Emitter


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
        enter_loops(axes[scatter.first : scatter.end])
        nest.enter_context(e.at(scatter.position, e.value(scatter.place)))
        enter_loops(inner[:-1])
        if inner:
            for _ in e.sweep(
                inner[-1], b.const(I64, 0), e.size(limit(inner[-1])), e.schedule.widths
            ):
                e.store(store)
        else:
            e.store(store)
