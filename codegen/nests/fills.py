"""Drops the filling of a new array, as by `np.zeros`, if a nest then writes all of it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from ...ir.expr import LoopCounter, Size, Symbol, symbols_of
from ...ir.sizes import maximum, stride_of, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Buffer, Const, Load
from ..kernel_ir.plan import Branch, Conditional, Launch, Plan, Repeat, Step, flattened


def drop_dead_fills(plan: Plan) -> Plan:
    return replace(plan, steps=_block(plan.steps))


def _block(steps: list[Step]) -> list[Step]:
    new: list[Step] = []
    for step in reversed(steps):
        if isinstance(step, Launch) and step.kernel.is_parallel and step.kernel.axes:
            kernel, kept = step.kernel, []
            for store in kernel.stores:
                fill = Kernel(kernel.axes, (store,))
                is_fill = isinstance(store.value, Const) and _covers(Launch(fill), store.buffer, {})
                if is_fill and (sunk := _sunk(fill, new)) is not None:
                    new = sunk
                else:
                    kept.append(store)
            new[:0] = [Launch(replace(kernel, stores=(*kept,)))] * bool(kept)
        else:
            new.insert(0, step.with_blocks(_block))
    return new


def _sunk(fill: Kernel, steps: list[Step]) -> list[Step] | None:
    """The steps with the fill only on the paths that need it, unless all do."""
    (store,) = fill.stores
    for n, step in enumerate(steps):
        inside = [x for x in flattened([step]) if not x.blocks()]
        if not any(store.buffer in x.buffers() for x in flattened([step])):
            continue
        if isinstance(step, Branch):
            sides = [_sunk(fill, side) for side in step.blocks()]
            if sides == [None, None]:
                return None
            then, otherwise = (
                x or [Launch(fill), *y] for x, y in zip(sides, step.blocks(), strict=True)
            )
            step = replace(step, then=then, otherwise=otherwise)
        elif not _covers(step, store.buffer, {}):
            return None
        elif isinstance(step, Launch):
            step = _forwarded(store, step.kernel)
        elif any(x.buffer is store.buffer for inner in inside for x in inner.reads()):
            return None
        return [*steps[:n], step, *steps[n + 1 :]]
    return None


def _forwarded(fill: Store, kernel: Kernel) -> Launch:
    def known(x: k.Node) -> k.Node:
        return fill.value if isinstance(x, Load) and x.buffer is fill.buffer else x

    return Launch(kernel.rewritten(k.rewriting(known)))


def _covers(step: Step, buffer: Buffer, extents: Mapping[Symbol, Size]) -> bool:
    """Whether it writes every element, in loops over the `extents`, unless it fails."""
    match step:
        case Launch(kernel) if kernel.is_pointwise:
            extents = {**extents, **{x: k.limit(x) for x in kernel.axes}}
            return any(x.buffer is buffer and is_whole(x, extents) for x in kernel.stores)
        case Repeat(body, LoopCounter() as counter) if step.span[0] == 0 and not step.rotations:
            return any(_covers(x, buffer, {**extents, counter: step.span[1]}) for x in body)
        case Branch() | Conditional():
            return all(any(_covers(x, buffer, extents) for x in side) for side in step.blocks())
    return False


def is_whole(store: Store, extents: Mapping[Symbol, Size]) -> bool:
    """Whether it meets each element of its buffer once, in loops over the `extents`."""
    buffer = store.buffer
    if buffer.storage or substitute(store.offset, dict.fromkeys(extents, 0)) != 0:
        return False
    if not symbols_of(*extents.values(), *buffer.shape).isdisjoint(extents):
        return False
    found = [(stride_of(store.offset, x), maximum(n, 0)) for x, n in extents.items() if n != 1]
    wanted = [
        (x, maximum(n, 0)) for x, n in zip(buffer.strides, buffer.shape, strict=True) if n != 1
    ]
    return sorted(found, key=str) == sorted(wanted, key=str)
