"""Whether steps that write over a buffer could change an element before they have read it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from ...ir.expr import Size, symbols_of
from ...ir.sizes import le, mod, stride_of, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Load, limit
from ..kernel_ir.plan import Launch, Step


def has_hazard(steps: Iterable[Step], old: Mapping[Buffer, Buffer]) -> bool:
    """The steps write the keys of `old`, and read their former contents from its values."""
    changed: set[Buffer] = set()
    for step in steps:
        read = {x.buffer for x in step.reads()}
        if not read.isdisjoint(changed):
            return True
        for target in {x.buffer for x in step.writes()} & old.keys():
            changed.add(old[target])
            if old[target] in read and not (
                isinstance(step, Launch) and _can_update(step.kernel, target, old[target])
            ):
                return True
    return False


def _can_update(kernel: Kernel, target: Buffer, old: Buffer) -> bool:
    """A point makes all its loads before its stores, so it must only not read another point's."""
    if not kernel.is_parallel or not kernel.axes:
        return kernel.is_parallel
    store, *others = (x for x in kernel.stores if x.buffer is target)
    inner = set(k.walk(x.body for x in k.reductions(k.walk(kernel.roots))))
    loads = (x for x in kernel.loads() if x.buffer is old)
    return not others and all(x not in inner and _is_own(x, store, kernel) for x in loads)


def _is_own(load: Load, store: Store, kernel: Kernel) -> bool:
    """Whether it reads the element that its point stores, or one that no point does."""
    distance, buffer = load.index - store.offset, store.buffer
    if load.lookups or k.loop_variables(distance):
        return False
    if distance == 0 or len(kernel.axes) != 1 or len(buffer.shape) < 2:
        return distance == 0
    (axis,) = kernel.axes
    is_along_row = stride_of(store.offset, axis) == buffer.strides[-1] != buffer.strides[-2]
    return (
        is_along_row and le(limit(axis), buffer.shape[-1]) == 1 and _is_whole_rows(distance, buffer)
    )


def _is_whole_rows(distance: Size, buffer: Buffer) -> bool:
    """As in `a[i] -= c * a[k]`, which is safe whether or not `i` is `k`."""
    if buffer.kind == "argument":
        return substitute(distance, dict.fromkeys(symbols_of(*buffer.strides[:-1]), 0)) == 0
    return mod(distance, buffer.strides[-2]) == 0
