"""Fuses the passes that normalise down columns, as `softmax(x, axis=0)` does, into one kernel.

Its lanes take a strip of columns through every pass while the cache holds that. Fusion leaves them
apart, as only the sizes can say whether there are enough strips, and whether they are short enough.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ....ir.expr import Size, Symbol, index
from ....ir.sizes import all_of, le, stride_of, substitute
from ...kernel_ir import nodes as k
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Buffer, Load, Node, Reduce, limit
from ...kernel_ir.plan import Allocate, Check, Launch, Plan, Release, Step, branch

#: The most rows of which L2 holds a strip, and the fewest columns that lie side by side.
_TALLEST, _NARROWEST = 1024, 32


def fuse_column_chains(plan: Plan) -> Plan:
    return replace(plan, steps=_chained(plan.steps))


def _chained(steps: list[Step]) -> list[Step]:
    new: list[Step] = []
    while steps:
        chain = _chain(steps)
        launches = [step.kernel for step in chain if isinstance(step, Launch)]
        if launches and (kernel := _fused(launches)):
            before = [step for step in chain if _is_shared(step)]
            apart = [step for step in chain if not _is_shared(step)]
            new += [*before, *branch(_pays(kernel), [Launch(kernel)], apart)]
            steps = steps[len(chain) :]
        else:
            new.append(steps[0].with_blocks(_chained))
            steps = steps[1:]
    return new


def _is_shared(step: Step) -> bool:
    return isinstance(step, Check) or (isinstance(step, Allocate) and step.buffer.kind == "result")


def _chain(steps: Sequence[Step]) -> Sequence[Step]:
    """From a first temporary to the release of the last. Only the last kernel writes any other."""
    live, has_results = set[Buffer](), False
    for length, step in enumerate(steps, 1):
        match step:
            case Allocate(buffer) if buffer.kind == "temporary":
                live.add(buffer)
            case Release(buffer) if buffer in live:
                live.remove(buffer)
            case Launch(kernel) if kernel.is_parallel and not has_results:
                has_results = any(store.buffer not in live for store in kernel.stores)
            case _ if not _is_shared(step):
                break
        if not live:
            return steps[:length] if has_results else []
    return []


def _pays(kernel: Kernel) -> Size:
    *_, across, down = map(limit, kernel.axes)
    return all_of(le(_NARROWEST, across), le(down, _TALLEST))


def _fused(kernels: list[Kernel]) -> Kernel | None:
    *firsts, last = kernels
    written = [store.buffer for kernel in kernels for store in kernel.stores]
    if len(written) > len({*written}) or len(last.axes) < 2:
        return None
    results = {store.buffer.memory for store in last.stores}
    if any(x.buffer.memory in results for kernel in kernels for x in kernel.loads()):
        return None
    for down in last.axes[:-1]:
        columns = tuple(axis for axis in last.axes if axis is not down)
        fresh = index("pass", limit(down))  # It can capture none of the kernel's variables.
        kernel = replace(last, ops=tuple(op for each in kernels for op in each.ops))
        for first in reversed(firsts):
            kernel = _inlined(_with_passes_along(first, fresh), _with_passes_along(kernel, down))
        kernel = _with_passes_along(kernel, down)
        passes = k.reductions(k.walk(kernel.roots))
        are_down = all(x.axes == (down,) and x.variables == {*columns} for x in passes)
        if are_down and len(passes) > 1 and {*written}.isdisjoint(x.buffer for x in kernel.loads()):
            return None if any(x.dot for x in passes) else replace(kernel, axes=(*columns, down))
    return None


def _with_passes_along(kernel: Kernel, down: Symbol) -> Kernel:
    """Reductions of that length take that very axis, so that they share nodes with the stores."""

    def rename(node: Node) -> Node:
        if not isinstance(node, Reduce) or down in node.variables:
            return node
        if [*map(limit, node.axes)] != [limit(down)]:
            return node
        return k.reduce(node.fn, [down], k.substitution({node.axes[0]: down})(node.body), node.dot)

    return kernel.rewritten(k.rewriting(rename))


def _inlined(producer: Kernel, kernel: Kernel) -> Kernel:
    """With the producer's values for the loads that take them point for point."""
    stores = {store.buffer: store for store in producer.stores}

    def inline(node: Node) -> Node:
        if not isinstance(node, Load) or node.lookups or not (store := stores.get(node.buffer)):
            return node
        axes = {(stride_of(node.index, x), limit(x)): x for x in node.variables}
        at = {x: axes.get((stride_of(store.offset, x), limit(x)), 0) for x in producer.axes}
        if substitute(store.offset, at) != node.index:
            return node
        return k.substitution(at)(store.value)

    return kernel.rewritten(k.rewriting(inline))
