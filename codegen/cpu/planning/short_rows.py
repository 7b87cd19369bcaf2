"""A version of a kernel for rows that turn out to have only a few elements, as points' do.

A vector along one would be nearly empty, so there the lanes take another axis, or none.
"""

from __future__ import annotations

from dataclasses import replace

from ....ir.expr import Symbol, index, symbols_of
from ....ir.sizes import all_of, le, minimum
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import bounding_axes
from ...kernel_ir.kernel import Kernel
from ...kernel_ir.nodes import Node, Reduce, limit
from . import cost, transposing
from .layouts import Version


def short_rows(kernel: Kernel) -> Version | None:
    if not kernel.is_parallel or bounding_axes(kernel):
        return None
    matrices = [x.shape for x in kernel.buffers() if x.kind == "argument" and len(x.shape) > 1]
    widths = {x for shape in matrices for x in symbols_of(shape[-1]) - symbols_of(*shape[:-1])}
    loops = {*kernel.axes, *(x for r in k.reductions(k.walk(kernel.roots)) for x in r.axes)}
    axes = {x for x in loops if (sizes := symbols_of(limit(x))) and sizes <= widths}
    if axes == loops or axes.isdisjoint(_dense_axes(kernel)):
        return None
    few = {x: index(f"{x}.few", minimum(limit(x), cost.FEW)) for x in sorted(axes, key=str)}

    def rename(node: Node) -> Node:
        if not isinstance(node, Reduce):
            return node
        body = k.substitution({x: few[x] for x in node.axes if x in few})(node.body)
        return k.reduce(node.fn, (few.get(x, x) for x in node.axes), body, node.dot)

    kernel = kernel.rewritten(k.rewriting(rename)).substituted(few)
    condition = all_of(*(le(limit(x), cost.FEW) for x in few))
    return Version(condition, replace(kernel, axes=tuple(few.get(x, x) for x in kernel.axes)))


def _dense_axes(kernel: Kernel) -> list[Symbol | None]:
    """Those that vectors would run along."""
    if found := transposing.find_transposes(kernel):
        return [found.row, found.column]
    across = cost.best_axis(kernel)[1]
    scalars = (x for x in k.reductions(k.walk(kernel.roots)) if across not in x.variables)
    return [across, *(cost.best_reduction_axis(x)[1] for x in scalars)]
