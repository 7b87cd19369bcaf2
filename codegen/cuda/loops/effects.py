"""What some steps do to memory, however deep within them."""

from __future__ import annotations

from collections.abc import Iterable

from ...kernel_ir.nodes import Buffer
from ...kernel_ir.plan import Allocate, Exchange, Resize, Step, flattened


def allocated(steps: Iterable[Step]) -> list[Buffer]:
    return [x.buffer for x in flattened(steps) if isinstance(x, Allocate)]


def written(steps: Iterable[Step]) -> set[Buffer]:
    return {x.buffer.memory for step in flattened(steps) for x in step.writes()}


def changed_vectors(nest: Step) -> list[Buffer]:
    changes = (x for x in flattened([nest]) if isinstance(x, Resize | Exchange))
    return list(dict.fromkeys(x for step in changes for x in step.buffers()))
