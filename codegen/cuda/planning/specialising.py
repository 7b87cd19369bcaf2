"""A second copy of a kernel for C-contiguous arguments."""

from __future__ import annotations

from functools import partial

from ...kernel_ir import transforms
from ...kernel_ir.kernel import Scatter
from ...kernel_ir.plan import Launch, Plan
from ...kernel_ir.specialise import by_layout
from ..geometry import LONGEST_UNROLLED
from .rewriting import with_unscheduled


def specialise_layouts(plan: Plan) -> Plan:
    simplify = partial(transforms.simplify, longest_unrolled=LONGEST_UNROLLED)
    return with_unscheduled(
        plan, lambda x: [Launch(x)] if isinstance(x.kind, Scatter) else by_layout(x, simplify)
    )
