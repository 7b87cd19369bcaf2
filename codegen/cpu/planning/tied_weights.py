"""Gathers from a constant's panels, so that a tied embedding is not stored a second time."""

from __future__ import annotations

from ...kernel_ir import nodes as k
from ...kernel_ir.nodes import Buffer, Load, Node
from ...kernel_ir.plan import Launch, Plan, Step, flattened
from .panels import Panels

#: A gather from panels reads more cache lines, which only a big table's room makes up for.
_MIN_BYTES = 4 << 20


def gather_from_panels(plan: Plan) -> Plan:
    steps = [step for step in flattened(plan.steps) if not step.blocks()]
    homes = {
        x.weights.buffer: x
        for step in steps
        for x in step.buffers()
        if isinstance(x, Panels) and x.holds_source
        if x.data is not None and x.data.nbytes >= _MIN_BYTES
    }
    for step in steps if homes else ():
        for buffer in _needed_in_order(step):
            homes.pop(buffer, None)

    def moved(x: Node) -> Node:
        if not isinstance(x, Load) or not (panels := homes.get(x.buffer)):
            return x
        lookups = dict(zip(x.lookups, x.operands, strict=True))
        return k.load(panels, panels.place_of(x.index), lookups)

    return plan.with_kernels(lambda x: [Launch(x.rewritten(k.rewriting(moved)))]) if homes else plan


def _needed_in_order(step: Step) -> list[Buffer]:
    """The buffers that it does more than gather from."""
    if isinstance(step, Launch):
        return [x.buffer for x in step.kernel.loads() if not x.lookups]
    return step.buffers()
