"""Gives each point of a pool or a depthwise convolution several neighbouring pixels.

With lanes along the channels, their windows share most of their loads and all of their weights.
"""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import Symbol, index
from ....ir.sizes import ceildiv, le, minimum, mod
from ...kernel_ir import nodes as k
from ...kernel_ir import transforms
from ...kernel_ir.analysis import bounding_axes, is_short, lane_stride, typical
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Node, Reduce, limit
from ...kernel_ir.plan import Launch, Plan, Step, branch

#: The pixels of a point: the first of these that divides a known width, or else the first.
_PIXELS = (4, 7, 6, 5)
#: The widest window whose rows are unrolled.
_WIDEST = 11
#: It pays if no more than this part of the loads is left.
_SHARED = 0.7


def jam_windows(plan: Plan) -> Plan:
    return plan.with_kernels(_jammed)


def _jammed(kernel: Kernel) -> list[Step]:
    steps: list[Step] = [Launch(kernel)]
    if not kernel.is_parallel or len(kernel.axes) < 2 or bounding_axes(kernel):
        return steps
    (*_, pixel, channel), loads = kernel.axes, kernel.loads()
    count = next((n for n in _PIXELS if mod(limit(pixel), n) == 0), _PIXELS[0])
    if (
        not any(op.name == "window" for op in kernel.ops)
        or (is_wide := le(count, limit(pixel))) == 0
    ):
        return steps
    if any(lane_stride(x, channel) not in (0, 1) or x.buffer in _stored(kernel) for x in loads):
        return steps
    rows = kernel.rewritten(k.rewriting(_with_unrolled_row))
    jammed = _neighbours(rows, pixel, count)
    before, after = (sum(x.variables >= {channel} for x in each.loads()) for each in (rows, jammed))
    return branch(is_wide, [Launch(jammed)], steps) if after <= _SHARED * count * before else steps


def _stored(kernel: Kernel) -> set[k.Buffer]:
    return {store.buffer for store in kernel.stores}


def _with_unrolled_row(node: Node) -> Node:
    if not isinstance(node, Reduce) or node.fn not in ("sum", "max", "min"):
        return node
    *outer, tap = node.axes
    if not is_short(tap, _WIDEST):
        return node
    terms = [k.substitution({tap: n})(node.body) for n in range(typical(limit(tap)))]
    row = transforms.unrolled(node.fn, node.dtype, terms)
    return k.reduce(node.fn, outer, row) if outer else row


def _neighbours(kernel: Kernel, axis: Symbol, count: int) -> Kernel:
    """The last tile overlaps the one before, so that each has whole windows at fixed distances."""
    tile = index(f"{axis}.tile", ceildiv(limit(axis), count))
    first = minimum(tile * count, limit(axis) - count)
    copies = (kernel.substituted({axis: first + n}) for n in range(count))
    stores = tuple(store for copy in copies for store in copy.stores)
    return replace(kernel, axes=tuple(tile if x is axis else x for x in kernel.axes), stores=stores)
