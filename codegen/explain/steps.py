"""All that explanations know about the kinds of step in a plan."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from ...ir.expr import Size, Symbol, product
from .. import kernel as k
from ..analysis import longest
from ..kernel import Buffer, Load, limit
from ..plan import Branch, Launch, Search, Sort, Step
from .sizes import Sizes

#: A step that goes through tensors, as opposed to the host's bookkeeping.
Work: TypeAlias = Launch | Sort | Search


def work_in(steps: Iterable[Step], sizes: Sizes) -> Iterator[Work]:
    """What runs at these sizes, in order."""
    for step in steps:
        if isinstance(step, Branch):
            yield from work_in(step.then if sizes(step.condition) else step.otherwise, sizes)
        elif isinstance(step, Launch | Sort | Search):
            yield step


def reads(step: Work) -> list[tuple[Buffer, Size]]:
    """Each access to memory, and how many elements it touches at most."""
    if not isinstance(step, Launch):
        return _whole(step.keys) if isinstance(step, Sort) else _whole(step.table, step.queries)
    loads = (node for node in k.walk(step.kernel.roots) if isinstance(node, Load))
    return [(load.buffer, _points(load.variables, step)) for load in loads]


def writes(step: Work) -> list[tuple[Buffer, Size]]:
    if not isinstance(step, Launch):
        return _whole(step.order if isinstance(step, Sort) else step.places)
    return [(store.buffer, _points(step.kernel.axes, step)) for store in step.kernel.stores]


def _whole(*buffers: Buffer) -> list[tuple[Buffer, Size]]:
    return [(buffer, product(buffer.shape)) for buffer in buffers]


def _points(variables: Iterable[Symbol], step: Launch) -> Size:
    """A scatter's position stands for the axes of its indices."""
    axes = set(variables)
    if (scatter := step.kernel.scatter) and scatter.position in axes:
        axes = axes - {scatter.position} | set(step.kernel.axes[scatter.first : scatter.end])
    return product(longest(limit(axis)) for axis in axes)
