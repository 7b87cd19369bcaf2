"""Raises a loop of the host to an axis of a kernel, if its steps only store different elements.

The kernel then gets vectors and threads as any other does, on a GPU too.
"""

from __future__ import annotations

from dataclasses import replace

from ...ir.expr import LoopCounter, Size, Symbol, index, symbols_of
from ...ir.sizes import le, maximum, stride_of
from . import nodes as k
from .kernel import Kernel, Store
from .nodes import Buffer, Indexed, Load, Node, Reduce, limit
from .plan import Allocate, Independent, Launch, Plan, Release, Repeat, Step


def raise_loops(plan: Plan) -> Plan:
    return replace(plan, steps=_block(plan.steps, is_nested=False))


def _block(steps: list[Step], is_nested: bool) -> list[Step]:
    return [_step(step, is_nested) for step in steps]


def _step(step: Step, is_nested: bool) -> Step:
    """Within another loop, a plain row may be too short to pay for a call. LLVM vectorises it."""
    kernel = _raised(step) if isinstance(step, Repeat) else None
    if kernel and (not is_nested or len(kernel.axes) > 1 or k.reductions(k.walk(kernel.roots))):
        return Launch(kernel)
    return step.with_blocks(lambda x: _block(x, is_nested or isinstance(step, Repeat)))


def _raised(loop: Repeat) -> Kernel | None:
    counter = loop.control
    if not isinstance(counter, LoopCounter) or loop.states or not (body := _as_one_kernel(loop)):
        return None
    if counter in symbols_of(*map(limit, _variables(body))):
        return None
    is_promised = isinstance(loop.order, Independent)
    if not all(_is_private(store, body, counter, is_promised) for store in body.stores):
        return None
    axis = index(f"{counter}.raised", maximum(counter.count, 0))
    return replace(body.substituted({counter: axis}), axes=(axis, *body.axes))


def _as_one_kernel(loop: Repeat) -> Kernel | None:
    """One step of it, with each of its own scalars computed where it is used."""
    own = {x.buffer for x in loop.body if isinstance(x, Allocate)}
    scalars: dict[Buffer, Node] = {}
    merged = Kernel((), ())

    def forwarded(node: Node) -> Node:
        return scalars.get(node.buffer, node) if isinstance(node, Load) else node

    for step in loop.body:
        if isinstance(step, Allocate | Release) and not step.buffer.shape:
            continue
        if not (kernel := _kernel_of(step)) or not kernel.is_parallel:
            return None
        written = {store.buffer for store in merged.stores}
        if not written.isdisjoint(kernel.buffers()):
            return None
        kernel = kernel.rewritten(k.rewriting(forwarded))
        scalars |= {x.buffer: x.value for x in kernel.stores if x.buffer in own}
        stores = tuple(x for x in kernel.stores if x.buffer not in own)
        if stores and merged.stores and kernel.axes != merged.axes:
            return None
        axes = kernel.axes if stores else merged.axes
        merged = Kernel(axes, merged.stores + stores, ops=merged.ops + kernel.ops)
    is_each_once = len({x.buffer for x in merged.stores}) == len(merged.stores)
    return merged if merged.stores and is_each_once else None


def _kernel_of(step: Step) -> Kernel | None:
    if isinstance(step, Repeat):
        return _raised(step)
    return step.kernel if isinstance(step, Launch) else None


def _variables(kernel: Kernel) -> list[Symbol]:
    found = list(kernel.axes)
    for node in k.walk(kernel.roots):
        if isinstance(node, Reduce | Indexed):
            found += node.axes if isinstance(node, Reduce) else node.lookups
    return found


def _is_private(store: Store, body: Kernel, counter: LoopCounter, is_promised: bool) -> bool:
    """Whether no other point, of this step or another, touches the element that it stores."""
    inner = set(k.walk(x.body for x in k.reductions(k.walk(body.roots))))
    loads = (x for x in body.loads() if x.buffer is store.buffer)
    if any(x.index != store.offset or x.lookups or x in inner for x in loads):
        return False
    strides = [stride_of(store.offset, x) for x in (counter, *body.axes)]
    if strides[0] in (None, 0):
        return False
    if is_promised or (isinstance(strides[0], int) and not body.axes):
        return True
    dimensions = [_dimension(store.buffer, stride) for stride in strides]
    sizes = (store.buffer.shape[n] for n in dimensions[1:] if n is not None)
    return (
        None not in dimensions
        and len({*dimensions}) == len(dimensions)
        and all(
            le(limit(axis), maximum(size, 0)) == 1
            for axis, size in zip(body.axes, sizes, strict=True)
        )
    )


def _dimension(buffer: Buffer, stride: Size | None) -> int | None:
    """The one axis of `buffer` along which that is a step."""
    found = [n for n, x in enumerate(buffer.strides) if stride in (x, -x) and buffer.shape[n] != 1]
    return found[0] if len(found) == 1 else None
