"""Simplifies a kernel under the facts that hold where it is launched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ...ir.dtypes import BOOL
from ...ir.expr import Size, Symbol, index
from ...ir.facts import Facts, conjuncts, margin
from ...ir.sizes import substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Parallel, Recurrence
from ..kernel_ir.nodes import Apply, Buffer, Const, Index, Indexed, Load, Loop, Node, Reduce, State


def simplified(kernel: Kernel, facts: Facts, flags: Mapping[Buffer, Node]) -> Kernel:
    """`flags` has what was last stored in some 0-d bools."""
    axes = _shortened(kernel, facts) if isinstance(kernel.kind, Parallel | Recurrence) else {}

    def size(x: Size) -> Size:
        return facts.simplified(substitute(x, axes))

    def simplify(node: Node) -> Node:
        match node:
            case Load() if isinstance(flags.get(node.buffer), Const):
                return flags[node.buffer]
            case State():
                axis = axes.get(node.axis, node.axis)
                return k.state(node.dtype, axis, node.number, size(node.index))
            case Indexed():
                return k.rebuilt(node, node.operands, size(node.index))
            case Reduce():
                return k.reduce(node.fn, (axes.get(x, x) for x in node.axes), node.body, node.dot)
            case Loop():
                rows = zip(node.states, node.first, node.next, strict=True)
                return k.loop(axes.get(node.axis, node.axis), node.stops, rows)
        return _folded(node) if isinstance(node, Apply) else node

    kernel = kernel.rewritten(k.rewriting(simplify), size)
    return replace(kernel, axes=tuple(axes.get(x, x) for x in kernel.axes))


def _shortened(kernel: Kernel, facts: Facts) -> dict[Symbol, Symbol]:
    """For each axis whose length simplifies, another. None may bound an axis or a lookup."""
    axes = list(kernel.variables())
    if k.loop_variables(*map(k.limit, axes)):
        return {}
    lookups = {
        x for node in k.walk(kernel.roots) if isinstance(node, Indexed) for x in node.lookups
    }
    new = {x: index(x.text, facts.simplified(k.limit(x))) for x in axes if x not in lookups}
    renamed = {x: y for x, y in new.items() if k.limit(x) != k.limit(y)}
    return renamed if len({renamed.get(x, x) for x in axes}) == len({*axes}) else {}


def _folded(node: Apply) -> Node:
    match node.fn, *node.operands:
        case "cast", Index(index=int(n)) if node.dtype == BOOL:
            return k.const(BOOL, n != 0)
        case "where", Const(value=condition), Node() as x, Node() as y:
            return x if condition else y
        case "bitwise_invert", Const(value=bool(x)):
            return k.const(BOOL, not x)
        case (fn, Const(value=bool(x)), Node() as y) | (fn, Node() as y, Const(value=bool(x))):
            if fn in ("bitwise_and", "bitwise_or"):
                return y if x == (fn == "bitwise_and") else k.const(BOOL, x)
    return node


def implied(node: Node, outcome: bool) -> Iterator[Size]:
    """Margins that are not negative if a bool has that value."""
    match (node.fn, *node.operands) if isinstance(node, Apply) else ():
        case "cast", Index(index=condition, lookups=()):
            for slack in map(margin, conjuncts(condition) if outcome else [condition]):
                if slack is not None:
                    yield slack if outcome else -slack - 1
        case "bitwise_invert", Node() as x:
            yield from implied(x, not outcome)
        case fn, Node() as x, Node() as y if fn == ("bitwise_and" if outcome else "bitwise_or"):
            yield from (*implied(x, outcome), *implied(y, outcome))
        case "where", Node() as condition, Node() as x, Node() as y:
            for side, other, is_taken in (x, y, True), (y, x, False):
                if isinstance(other, Const) and other.value != outcome:
                    yield from (*implied(condition, is_taken), *implied(side, outcome))
