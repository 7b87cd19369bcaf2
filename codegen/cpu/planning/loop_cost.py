"""A rough model of what a loop of the host costs, which says when threads pay."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from functools import partial

from ....ir.expr import LoopCounter, Size, Symbol, bounds, symbols_of
from ....ir.sizes import floordiv, maximum, substitute
from ...kernel_ir.plan import Branch, Let, Repeat, Step
from ..tasks import Workload
from .blocks import Blocks
from .launches import ScheduledLaunch

#: What we take a count to be that depends on data.
_TYPICAL_STEPS = 16
#: A scalar op, or a step of bookkeeping, takes as long as this many additions in vectors.
_SCALAR = 4


def loop_work(loop: Repeat, known: Collection[Symbol]) -> Workload:
    """In terms of the `known` sizes alone."""
    return _changed(_work([loop]), partial(_estimate, known=known))


def _changed(work: Workload, change: Callable[[Size], Size]) -> Workload:
    new: Workload = Counter()
    for sizes, weight in work.items():
        new[tuple(map(change, sizes))] += weight
    return new


def _work(steps: Sequence[Step]) -> Workload:
    total: Workload = Counter()
    for step in reversed(steps):
        match step:
            case Let(name, value):
                total = _changed(total, partial(substitute, values={name: value}))
            case ScheduledLaunch() if not step.kernel.axes:
                total += Counter({key: x * (1 if key else _SCALAR) for key, x in step.work.items()})
            case ScheduledLaunch() | Blocks():
                total += step.work
            case Repeat(body, control):
                start, stop = step.span if isinstance(control, LoopCounter) else (0, _TYPICAL_STEPS)
                count = stop - start
                total += Counter({(count, *sizes): x for sizes, x in _work(body).items()})
            case Branch(otherwise=otherwise):
                total += _work(otherwise)
            case _:
                total += Counter({(): _SCALAR}) + _work([x for xs in step.blocks() for x in xs])
    return total


def _estimate(size: Size, known: Collection[Symbol]) -> Size:
    while counters := [
        x for x in symbols_of(size) if isinstance(x, LoopCounter) and x not in known
    ]:
        size = substitute(size, {x: floordiv(x.count, 2) for x in counters})
    is_known = all(symbol in known for symbol in symbols_of(size))
    return maximum(size, 0) if is_known else max(min(bounds(size)[1], _TYPICAL_STEPS), 0)
