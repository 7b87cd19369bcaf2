"""Loops inside a thread, which has one element: its neighbours may need other numbers of steps."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from ..kernel_ir.kernel import Store
from ..kernel_ir.nodes import Loop, limit

if TYPE_CHECKING:
    from .emitter import Emitter


def emit_loop(e: Emitter, loop: Loop, stores: Sequence[Store]) -> None:
    w, finals = e.w, e.finals(loop)

    def variable(n: int) -> str:
        return w.let("state", e.evaluate([loop.first[n]])[0])

    states = {n: variable(n) for n in ([0] if loop.stops else []) + list(finals)}
    count = None if loop.stops else e.index(limit(loop.axis))
    with w.suite(f"if {f'{count} > 0' if count else states[0]}"), ExitStack() as nest:
        nest.enter_context(e.scope(None))
        names = [states.get(n) or variable(n) for n in range(len(loop.states))]
        values = [*loop.next, *(store.value for store in stores)]
        e.hoist(values, [loop.axis])
        step = nest.enter_context(w.loop("step", count) if count else w.suite(f"while {names[0]}"))
        nest.enter_context(e.at(loop.axis, step or "0"))
        e.lap()
        e.values |= dict(zip(loop.states, names, strict=True))
        new = e.evaluate(values)[: len(names)]
        for store in stores:
            e.store(store)
        if names:
            w.line(f"{', '.join(names)} = {', '.join(new)}")
    e.values[loop] = ""
    e.values |= {final: states[n] for n, final in finals.items()}
