"""What there is to say about each loop that is not inside a kernel."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..cuda.loops.launch import PlacedLoop
from ..kernel_ir.plan import Branch, Check, Independent, InOrder, Repeat, Step
from ..kernel_ir.text import counted
from .sizes import Sizes
from .words import place_of


def loop_lines(steps: Iterable[Step], sizes: Sizes, has_threads: bool) -> Iterator[str]:
    """One for each loop, with those of its inner loops indented below it."""
    for step in _taken(steps, sizes):
        if isinstance(step, Repeat) and step.shared:
            is_shared = has_threads and isinstance(step.order, Independent)
            checks = sum(isinstance(x, Check) for x in _taken(step.body, sizes))
            left = f"{counted(checks, 'check')} at each step" if checks else "no checks"
            yield f"{place_of(step.location)}  {_order(step, has_threads)}; {left}"
            inner = loop_lines(step.body, sizes, has_threads and not is_shared)
            yield from (f"  {line}" for line in inner)


def _order(loop: Repeat, has_threads: bool) -> str:
    if isinstance(loop, PlacedLoop):
        return loop.placement
    if isinstance(loop.order, InOrder):
        return f"in order, as {loop.order.reason}"
    if has_threads:
        return "threads share its steps, if there is enough work"
    return "in order, as only an outermost prange has threads"


def _taken(steps: Iterable[Step], sizes: Sizes) -> Iterator[Step]:
    """Those that may run at these sizes, but for the insides of loops."""
    for step in steps:
        if isinstance(step, Branch):
            yield from _taken(step.then if sizes(step.condition) else step.otherwise, sizes)
        elif step.blocks() and not isinstance(step, Repeat):
            yield from _taken((x for block in step.blocks() for x in block), sizes)
        else:
            yield step
