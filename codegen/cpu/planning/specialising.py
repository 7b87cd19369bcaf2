"""Simplifies each kernel's loops: for any strides, and again for contiguous arguments."""

from __future__ import annotations

from typing import assert_never

from ...kernel_ir import transforms
from ...kernel_ir.kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter
from ...kernel_ir.plan import Launch, Plan, Step
from ...kernel_ir.specialise import by_layout
from . import cost
from .unrolling import simplified


def specialise_layouts(plan: Plan) -> Plan:
    return plan.with_kernels(specialised)


def specialised(kernel: Kernel) -> list[Step]:
    match kind := kernel.kind:
        case Scatter():
            return [Launch(kernel)]
        case Recurrence():
            return by_layout(kernel, transforms.collapse)
        case Parallel() | Count() | Fill() | Scan():
            return by_layout(kernel, simplified, _has_cheaper_loads)
    assert_never(kind)


def _has_cheaper_loads(dense: Kernel, general: Kernel) -> bool:
    return cost.best_axis(dense)[0] < 0.8 * cost.best_axis(general)[0]
