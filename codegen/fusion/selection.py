"""Fuses what follows a `nonzero` into its fill, so that `x[x > 0] * 2` stores no positions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...ir.expr import Size
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Fill, Kernel
from ..kernel_ir.nodes import Buffer, Load, Node
from ..kernel_ir.plan import Launch, Step


def fuse_selections(steps: list[Step], outputs: Iterable[Buffer]) -> list[Step]:
    """`outputs` are the buffers that are needed afterwards."""
    fills = {
        step.kernel.kind.position.limit: step.kernel
        for step in steps
        if isinstance(step, Launch) and isinstance(step.kernel.kind, Fill)
    }
    if not fills:
        return steps
    fused = [_fused(step, fills) if isinstance(step, Launch) else step for step in steps]
    loaded = {*outputs, *(x.buffer for step in fused for x in step.reads())}
    kept: list[Step] = []
    for step in fused:
        if isinstance(step, Launch) and step.kernel in fills.values():
            stores = [s for s in step.kernel.stores if s.buffer in loaded]
            kept += [Launch(replace(step.kernel, stores=tuple(stores)))] if stores else []
        else:
            kept.append(step)
    return kept


def _fused(launch: Launch, fills: dict[Size | None, Kernel]) -> Launch:
    """A loop over the selected points becomes a fill, if it uses its counter only to find them."""
    kernel = launch.kernel
    if not kernel.is_parallel or len(kernel.axes) != 1 or k.reductions(k.walk(kernel.roots)):
        return launch
    (counter,) = kernel.axes
    if (fill := fills.get(counter.limit)) is None or not isinstance(fill.kind, Fill):
        return launch
    positions = {store.buffer: store.value for store in fill.stores}

    def position(node: Node) -> Node:
        is_position = isinstance(node, Load) and node.index is counter
        return positions.get(node.buffer, node) if isinstance(node, Load) and is_position else node

    kernel = kernel.rewritten(k.rewriting(position))
    if any(counter in root.variables for root in kernel.roots):
        return launch
    stores = kernel.substituted({counter: fill.kind.position}).stores
    return Launch(replace(fill, stores=stores, ops=fill.ops + kernel.ops))
