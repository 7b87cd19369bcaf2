"""Fuses what follows a `nonzero` into its fill, so that `x[x > 0] * 2` stores no positions."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from ...ir.expr import Size
from ..kernel_ir import kernel as k
from ..kernel_ir.kernel import Buffer, Kernel, Load, Node
from ..kernel_ir.plan import Launch, Repeat, Search, Step


def fuse_selections(steps: list[Step], outputs: Iterable[Buffer]) -> list[Step]:
    """`outputs` are the buffers that are needed afterwards."""
    fills = {
        step.kernel.selection.position.limit: step.kernel
        for step in steps
        if isinstance(step, Launch) and step.kernel.selection and step.kernel.stores
    }
    fused = [_fused(step, fills) if isinstance(step, Launch) else step for step in steps]
    kernels = [step.kernel for step in fused if isinstance(step, Launch)]
    loaded = {n.buffer for kernel in kernels for n in k.walk(kernel.roots) if isinstance(n, Load)}
    loaded |= {step.table for step in fused if isinstance(step, Search)}
    loaded.update(outputs, *(step.shared for step in fused if isinstance(step, Repeat)))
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
    if (
        kernel.selection
        or kernel.scan
        or kernel.scatter
        or kernel.loop
        or len(kernel.axes) != 1
        or k.reductions(k.walk(kernel.roots))
    ):
        return launch
    (counter,) = kernel.axes
    if (fill := fills.get(counter.limit)) is None or fill.selection is None:
        return launch
    positions = {store.buffer: store.value for store in fill.stores}

    def position(node: Node) -> Node:
        is_position = isinstance(node, Load) and node.index is counter
        return positions.get(node.buffer, node) if isinstance(node, Load) and is_position else node

    kernel = kernel.rewritten(k.rewriting(position), lambda index: index)
    if any(counter in root.variables for root in kernel.roots):
        return launch
    stores = kernel.substituted({counter: fill.selection.position}).stores
    return Launch(replace(fill, stores=stores, ops=fill.ops + kernel.ops))
