"""Transposes an operand that a kernel reads many times, so that lanes can go along its results.

In all the distances between two sets of points, each result is a short sum along rows. With one sum
in each lane, none needs its lanes folded or its tail masked.
"""

from __future__ import annotations

from ....ir.expr import Size, Symbol, product
from ....ir.sizes import all_of, le
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import bounding_axes, is_along_rows, lane_stride
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Load, Loop, Node, Reduce, limit
from ...kernel_ir.plan import Launch, Plan, Step, branch, with_scratch

#: It pays for reductions up to this long, if each element is used so often, across so many results.
_SHORT, _FEWEST_USES, _FEWEST_RESULTS = 96, 8, 32


def pack_operands(plan: Plan) -> Plan:
    return plan.with_kernels(_packed)


def _packed(kernel: Kernel) -> list[Step]:
    nodes = list(k.walk(kernel.roots))
    loops = [x for x in nodes if isinstance(x, Reduce | Loop)]
    if not (kernel.axes and kernel.is_pointwise and loops) or bounding_axes(kernel):
        return [Launch(kernel)]
    axis = kernel.axes[-1]
    if any(x.dot if isinstance(x, Reduce) else x.stops for x in loops):
        return [Launch(kernel)]
    inner = {y for x in loops for y in x.axes}
    strided = [x for x in kernel.loads() if x.variables & inner and not _is_near(x, axis)]
    condition = all_of(le(_FEWEST_RESULTS, limit(axis)), *(_pays(x, axis, kernel) for x in strided))
    if not strided or condition == 0:
        return [Launch(kernel)]
    copies, packed = list[Step](), dict[Node, Node]()
    for x in strided:
        axes = (*sorted(x.variables - {axis}, key=str), axis)
        buffer = k.dense_buffer("packed", "temporary", x.dtype, tuple(map(limit, axes)))
        offset = k.offset(axes, buffer.strides)
        copies.append(Launch(Kernel(axes, (Store(buffer, offset, x),))))
        packed[x] = k.load(buffer, offset, {})
    new = Launch(kernel.rewritten(k.rewriting(lambda x: packed.get(x, x))))
    scratch = [x.buffer for x in packed.values() if isinstance(x, Load)]
    return branch(condition, with_scratch(scratch, [*copies, new]), [Launch(kernel)])


def _is_near(load: Load, axis: Symbol) -> bool:
    """Whether its lanes are a known distance apart, if its rows are dense."""
    return (stride := lane_stride(load, axis)) is not None and is_along_rows(stride, load.buffer)


def _pays(load: Load, axis: Symbol, kernel: Kernel) -> Size:
    """The copy must be no bigger than the operand, and every loop around the load must run."""
    if load.lookups or lane_stride(load, axis) is None:
        return 0
    if any(x.buffer.memory is load.buffer.memory for x in kernel.stores):
        return 0
    users = [x.body for x in k.reductions(k.walk(kernel.roots))]
    users = [x for x in users if load in k.outside_reductions([x])]
    repeats = frozenset[Symbol]().union(*(x.variables for x in users)) - load.variables
    along = product(limit(x) for x in load.variables if x not in kernel.axes)
    return all_of(
        le(along, _SHORT),
        le(_FEWEST_USES, product(map(limit, repeats))),
        le(product(map(limit, load.variables)), product(load.buffer.shape)),
        *(le(1, limit(x)) for x in kernel.variables()),
    )
