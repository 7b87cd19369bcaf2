"""Which of the host's reads can share one wait for the GPU.

A check of indices need not come before the work that it guards, as gathers and scatters clamp.
So a read that only checks depend on can wait for the next one.
"""

from __future__ import annotations

from collections.abc import Sequence, Set
from typing import TypeGuard

from ...ir.expr import Size, Symbol, symbols_of
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Selection
from ..kernel_ir.nodes import Buffer, Loop
from ..kernel_ir.plan import Allocate, Branch, Check, Let, Read, Release, Step, Stride, flattened
from .launches import GpuCall, GridLaunch

_MOST_READS = 256


def is_from_gpu(step: Step) -> TypeGuard[Read]:
    return isinstance(step, Read) and step.buffer.kind != "scalar"


def batch_at(steps: Sequence[Step], first: int) -> Sequence[Step]:
    """The step, and if it is a read, those up to the last read that can share its wait."""
    unread, last = set[Symbol](), first
    for n in range(first, len(steps)):
        step = steps[n]
        if is_from_gpu(step) and len(unread) < _MOST_READS:
            unread.add(step.symbol)
            last = n
        elif not unread or not (isinstance(step, Check) or _may_go_ahead(step, unread)):
            break
    return steps[first : last + 1]


def needed_by(check: Check, reads: Sequence[Read]) -> list[Read]:
    symbols = symbols_of(check.condition, *check.sizes)
    return [x for x in reads if x.symbol in symbols]


def _may_go_ahead(step: Step, unread: Set[Symbol]) -> bool:
    sizes = map(_sizes, flattened([step]))
    return all(x is not None and symbols_of(*x).isdisjoint(unread) for x in sizes)


def _sizes(step: Step) -> Sequence[Size] | None:
    """All that it depends on; or None if it waits itself, or might not end on unchecked data."""
    match step:
        case Release() | Stride():
            return []
        case Read():
            return None if is_from_gpu(step) else []
        case Allocate(buffer):
            return buffer.shape
        case Check(condition, sizes=sizes):
            return [condition, *sizes]
        case Let(value=size) | Branch(condition=size):
            return [size]
        case GridLaunch(kernel, code=code) if not isinstance(kernel.kind, Selection):
            if any(isinstance(x, Loop) for x in k.walk(kernel.roots)):
                return None
            given = (x for x in code.arguments if not isinstance(x, Buffer))
            return [code.blocks, *kernel.sizes(), *given]
        case GpuCall():
            return step.sizes()
    return None
