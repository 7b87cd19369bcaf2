"""The choices for a kernel that has a loop at each point."""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import Symbol
from ...kernel_ir import kernel as k
from ...kernel_ir import transforms
from ...kernel_ir.kernel import Kernel, Loop
from ...kernel_ir.plan import Launch, Step
from ...kernel_ir.specialise import by_layout
from . import cost


def plan_loop_kernel(kernel: Kernel) -> list[Step]:
    return by_layout(kernel, transforms.collapse, lambda kernel: [Launch(kernel)])


def loop_vector_axis(kernel: Kernel) -> Symbol | None:
    """The one that would suit a kernel that stored the next values of all the states."""
    loops = [node for node in k.walk(kernel.roots) if isinstance(node, Loop)]
    steps = [kernel.stores[0]._replace(value=x) for loop in loops for x in loop.next]
    return cost.best_axis(replace(kernel, stores=(*kernel.stores, *steps), loop=None))[1]
