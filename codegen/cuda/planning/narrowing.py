"""Keeps the operands of products narrow in memory, where fusion has stored them widened."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from ....ir.dtypes import BOOL
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce
from ...kernel_ir.plan import Allocate, Launch, Plan, Release, Step
from ..operands import narrow_dtype, narrowed
from .rewriting import Block, replacing, stored_by, with_blocks, without, writes_to


def narrow_operands(plan: Plan) -> Plan:
    return with_blocks(plan, _block)


def _block(steps: list[Step]) -> list[Step]:
    block = Block(steps)
    dots = (x for step in steps if isinstance(step, Launch) for x in _dots(step.kernel))
    for wide in dict.fromkeys(x.buffer for x in k.walk(dots) if isinstance(x, Load)):
        if narrow := _narrow_twin(block, wide):
            block = _forwarded(_narrowed(block, wide, narrow), narrow)
    return block.steps


def _dots(kernel: Kernel) -> list[Reduce]:
    return [x for x in k.reductions(k.walk(kernel.roots)) if x.dot]


def _narrow_twin(block: Block, wide: Buffer) -> Buffer | None:
    writers = [x for x in block.kernels(wide).values() if writes_to(x, wide)]
    if not writers or not all(x.is_parallel for x in writers):
        return None
    values = (x.value for kernel in writers for x in kernel.stores if x.buffer is wide)
    dtype = narrow_dtype(reduce(partial(k.apply, "where", k.const(BOOL, True)), values))
    return None if dtype is None or dtype == wide.dtype else replace(wide, dtype=dtype)


def _narrowed(block: Block, wide: Buffer, narrow: Buffer) -> Block:
    kernels = block.kernels(wide)

    def widened(node: Node) -> Node:
        if not isinstance(node, Load) or node.buffer is not wide:
            return node
        lookups = dict(zip(node.lookups, node.operands, strict=True))
        return k.cast(k.load(narrow, node.index, lookups), wide.dtype)

    def changed(n: int, step: Step) -> Step:
        if isinstance(step, Allocate | Release) and step.buffer is wide:
            return type(step)(narrow)
        if n not in kernels:
            return step
        stores = tuple(
            Store(narrow, x.offset, narrowed(x.value, narrow.dtype)) if x.buffer is wide else x
            for x in kernels[n].stores
        )
        return Launch(replace(kernels[n], stores=stores).rewritten(k.rewriting(widened)))

    return Block([changed(n, step) for n, step in enumerate(block.steps)])


def _forwarded(block: Block, buffer: Buffer) -> Block:
    """A plain copy goes, unless it is a convolution's input, whose channels it brings together."""
    (first, producer), *readers = block.kernels(buffer).items()
    if not writes_to(producer, buffer):
        return block
    source = next(x.value for x in producer.stores if x.buffer is buffer)
    if not isinstance(source, Load) or source.lookups or not readers:
        return block
    if any(writes_to(x, buffer) or any(len(y.axes) > 1 for y in _dots(x)) for _, x in readers):
        return block
    found = stored_by(producer, (y for _, x in readers for y in x.loads() if y.buffer is buffer))
    if not found or not block.leaves_alone([source], first, readers[-1][0]):
        return block
    casts = [op for op in producer.ops if op is buffer.origin]
    changed = {
        n: Launch(replace(x.rewritten(replacing(found)), ops=(*casts, *x.ops))) for n, x in readers
    }
    others = tuple(x for x in producer.stores if x.buffer is not buffer)
    changed[first] = Launch(replace(producer, stores=others))
    kept = (changed.get(n, step) for n, step in enumerate(block.steps) if others or n != first)
    return Block(Block(without(kept, [buffer])).with_late_releases())
