"""The loops of reductions: within one thread, or shared by a group and joined by shuffles."""

from __future__ import annotations

from contextlib import AbstractContextManager, ExitStack, nullcontext
from typing import TYPE_CHECKING

from ...ir.dtypes import I64
from ...ir.expr import Symbol
from ...ir.scalar import REDUCTIONS
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Reduce, limit
from .geometry import adjacent_loads, vector_width
from .writer import literal

if TYPE_CHECKING:
    from .emitter import Emitter, ThreadGroup


def shared_axis(node: Reduce) -> tuple[Symbol, int]:
    """The axis that a group's threads divide among themselves, and the width of their vectors."""
    if node.is_ordered:
        axis = node.axes[-1]
        return axis, vector_width([node.body, *adjacent_loads([node.body], axis)], axis)
    axis = max(reversed(node.axes), key=lambda axis: len(adjacent_loads([node.body], axis)))
    return axis, vector_width(adjacent_loads([node.body], axis), axis)


def emit_reductions(e: Emitter, nodes: list[Reduce]) -> None:
    first, group, bodies = nodes[0], e.group, [node.body for node in nodes]
    if group and first.is_ordered:
        for node in nodes:
            e.values[node] = _ordered_product(e, node, group)
        return
    across, width = shared_axis(first) if group else (None, e.width(first))
    axes = sorted(first.axes, key=lambda axis: axis is across)
    states = [Running(e, node, width) for node in nodes]
    with ExitStack() as nest:
        nest.enter_context(e.scope(e.lanes if e.width(first) > 1 else None))
        if k.loop_variables(*map(limit, axes)):
            nest.enter_context(e.alone())  # The rows of one block may differ in length.
        nest.enter_context(_unless_empty(e, first))
        for depth, axis in enumerate(axes):
            e.hoist(bodies, axes[depth:])
            size = e.index(limit(axis))
            if group and axis is across:
                start, step = (f"{name} * {width}" for name in (group.member, group.width))
                position = nest.enter_context(e.w.loop("k", size, start, step))
                nest.enter_context(e.alone())
                nest.enter_context(e.vector_at(axis, position, width))
            else:
                nest.enter_context(e.at(axis, nest.enter_context(e.w.loop("k", size))))
        for state, x in zip(states, e.evaluate(bodies), strict=True):
            if group and e.lanes:
                x = f"where(live({e.lanes.name}), {x}, {state.identity})"
            state.step(x, axes[-1])
    for node, state in zip(nodes, states, strict=True):
        e.values[node] = state.result(group.width if group else None)


def _ordered_product(e: Emitter, node: Reduce, group: ThreadGroup) -> str:
    """The group computes a vector of factors in each thread at a time, and stays in step."""
    w, (axis, width) = e.w, shared_axis(node)
    product, size = w.let(node.fn, literal(node.dtype, 1)), e.index(limit(axis))
    with e.scope(None), _unless_empty(e, node), ExitStack() as nest:
        for depth, outer in enumerate(node.axes[:-1]):
            e.hoist([node.body], node.axes[depth:])
            nest.enter_context(e.at(outer, nest.enter_context(w.loop("k", e.index(limit(outer))))))
        e.hoist([node.body], [axis])
        with w.loop("start", size, step=f"{group.width} * {width}") as start:
            mine = w.let("k", f"{start} + {group.member} * {width}")
            with (
                e.alone(),
                e.vector_at(axis, w.let("k", f"{mine} if {mine} < {size} else 0"), width),
            ):
                (x,) = e.evaluate([node.body])
                x = f"repeat({x}, {width})" if e.width(node.body) < width else x
            arguments = f"{product}, {x}, ({size}) - {start}, {group.width}, bool(0)"
            w.line(f"{w.name('unused')}, {product} = running_products({arguments})")
    return product


def _unless_empty(e: Emitter, node: Reduce) -> AbstractContextManager[None]:
    if not e.may_be_empty(node):
        return nullcontext()
    return e.w.suite(f"if {' and '.join(f'{e.index(limit(a))} > 0' for a in node.axes)}")


class Running:
    """A running value, and beside it the rounding error of a sum or the position of an extreme."""

    def __init__(self, e: Emitter, node: Reduce, width: int) -> None:
        self.e, self.reduction, dtype = e, REDUCTIONS[node.fn], node.body.dtype
        self.identity = literal(dtype, self.reduction.identity(dtype))

        def variable(hint: str, value: str) -> str:
            return e.w.let(hint, value if width == 1 else f"repeat({value}, {width})")

        self.value, self.beside = variable(node.fn, self.identity), None
        if self.reduction.gives_index:
            self.beside = variable("position", literal(I64, 0))
        elif node.fn == "sum" and dtype.kind in "fc":
            self.beside = variable("error", self.identity)

    def step(self, x: str, axis: Symbol) -> None:
        combine, both = self.reduction.combine, f"{self.value}, {self.beside}"
        if self.reduction.gives_index:
            self.e.w.line(
                f"{both} = track_{combine}({both}, {x}, {self.e.index(axis, across=True)})"
            )
        elif self.beside:
            self.e.w.line(f"{both} = add_compensated({both}, {x})")
        else:
            self.e.w.line(f"{self.value} = {combine}({self.value}, {x})")

    def result(self, group: str | None) -> str:
        let, name, gives_index = self.e.w.let, self.reduction.name, self.reduction.gives_index
        own = f"add({self.value}, {self.beside})" if self.beside and not gives_index else self.value
        if group is None:
            return let(name, self.beside if gives_index and self.beside else own)
        whole = let(name, f"group_{self.reduction.combine}({own}, {group})")
        if not gives_index:
            return whole
        candidates = f"where(same({self.value}, {whole}), {self.beside}, {2**63 - 1})"
        return let(name, f"group_minimum({candidates}, {group})")
