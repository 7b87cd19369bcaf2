"""All that explanations know about the kinds of step in a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ...ir.expr import Size, Symbol, product
from ...ir.graph import Operation
from ..cpu.planning.blocks import Blocks
from ..kernel_ir import kernel as k
from ..kernel_ir.analysis import longest
from ..kernel_ir.kernel import Buffer, Load, limit
from ..kernel_ir.plan import Branch, Launch, Repeat, Search, Sort, Step
from .sizes import Sizes

#: A step that goes through tensors, as opposed to the host's bookkeeping.
Work: TypeAlias = Launch | Sort | Search | Blocks
#: The host's loops around a step, the outermost first.
Loops: TypeAlias = tuple[Repeat, ...]


def work_in(steps: Iterable[Step], sizes: Sizes, loops: Loops = ()) -> Iterator[tuple[Work, Loops]]:
    """What runs at these sizes, in order."""
    for step in steps:
        if isinstance(step, Branch):
            yield from work_in(step.then if sizes(step.condition) else step.otherwise, sizes, loops)
        elif isinstance(step, Repeat):
            yield from work_in(step.body, sizes, (*loops, step))
        elif isinstance(step, Launch | Sort | Search | Blocks):
            yield step, loops


def parts(step: Work) -> list[Work]:
    """The steps whose work it does."""
    return [Launch(kernel) for kernel in step.replaces] if isinstance(step, Blocks) else [step]


def ops(step: Work) -> tuple[Operation, ...]:
    return step.kernel.ops if isinstance(step, Launch) else ()


def reads(step: Work) -> list[tuple[Buffer, Size]]:
    """Each access to memory, and how many elements it touches at most."""
    if isinstance(step, Blocks):
        inputs = [x for x in step.buffers() if x not in dict(writes(step))]
        known = [access for part in parts(step) for access in reads(part) if access[0] in inputs]
        return [*known, *_whole(*(x for x in inputs if x not in dict(known)))]
    if not isinstance(step, Launch):
        return _whole(step.keys) if isinstance(step, Sort) else _whole(step.table, step.queries)
    loads = (node for node in k.walk(step.kernel.roots) if isinstance(node, Load))
    return [(load.buffer, _points(load.variables, step)) for load in loads]


def writes(step: Work) -> list[tuple[Buffer, Size]]:
    if isinstance(step, Blocks):
        return [x for part in parts(step) for x in writes(part) if x[0] in step.buffers()]
    if not isinstance(step, Launch):
        return _whole(step.order if isinstance(step, Sort) else step.places)
    kernel, at_steps = step.kernel, step.kernel.stores_at_steps()
    points, steps = (
        _points(kernel.axes, step),
        _points(kernel.loop.axes if kernel.loop else (), step),
    )
    return [(x.buffer, points * steps if x in at_steps else points) for x in kernel.stores]


def _whole(*buffers: Buffer) -> list[tuple[Buffer, Size]]:
    return [(buffer, product(buffer.shape)) for buffer in buffers]


def _points(variables: Iterable[Symbol], step: Launch) -> Size:
    """A scatter's position stands for the axes of its indices."""
    axes = set(variables)
    if (scatter := step.kernel.scatter) and scatter.position in axes:
        axes = axes - {scatter.position} | set(step.kernel.axes[scatter.first : scatter.end])
    return product(longest(limit(axis)) for axis in axes)
