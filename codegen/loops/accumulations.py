"""Turns a loop that only adds to its states into sums, which go across lanes and threads."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...ir import dtypes
from ...ir.expr import Symbol
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Parallel, Store
from ..kernel_ir.nodes import Apply, Final, Loop, Node, State


def as_sums(kernel: Kernel, free: Collection[Symbol]) -> Kernel:
    """If that leaves it no loop. The loops over the `free` axes may add in any order."""

    def summed(node: Node) -> Node:
        if not isinstance(node, Final) or not isinstance(loop := node.operands[0], Loop):
            return node
        n = node.number
        if loop.axis not in free or (term := _term(loop.next[n], loop.states[n], loop)) is None:
            return node
        return k.apply("add", loop.first[n], k.reduce("sum", loop.axes, term))

    change = k.rewriting(summed)
    stores = tuple(Store(x.buffer, x.offset, change(x.value)) for x in kernel.stores)
    nodes = k.walk(store.value for store in stores)
    if kernel.stores_at_steps() or any(isinstance(x, Loop | State) for x in nodes):
        return kernel
    return replace(kernel, stores=stores, kind=Parallel())


def _term(node: Node, state: Node, loop: Loop) -> Node | None:
    """The `term` for which `node` is `state + term`, if there is one that no state affects."""

    def is_free(*nodes: Node) -> bool:
        return not any(x in loop.states for x in k.walk(nodes))

    def plus(x: Node, term: Node) -> Node | None:
        rest = term if x is state else _term(x, state, loop)
        return rest if rest is None or x is state else k.apply("add", rest, term)

    def side(x: Node) -> Node | None:
        return k.const(x.dtype, 0) if x is state else _term(x, state, loop)

    if not isinstance(node, Apply) or node.dtype.kind == "b" or dtypes.is_half(node.dtype):
        return None
    match node.fn, *node.operands:
        case "add", Node() as x, Node() as y if is_free(x) or is_free(y):
            return plus(x, y) if is_free(y) else plus(y, x)
        case "subtract", Node() as x, Node() as y if is_free(y):
            return plus(x, k.apply("negative", y))
        case "multiply_add", Node() as a, Node() as b, Node() as x if is_free(a, b):
            return plus(x, k.apply("multiply", a, b))
        case "where", Node() as condition, Node() as x, Node() as y if is_free(condition):
            first, second = side(x), side(y)
            return first and second and k.apply("where", condition, first, second)
    return None
