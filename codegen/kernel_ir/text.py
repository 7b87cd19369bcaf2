"""Kernels as text, and the other wording that steps describe themselves with."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import assert_never

from ...ir import dtypes
from ...ir.expr import Symbol
from ...ir.types import TensorType
from . import nodes as k
from .kernel import Count, Fill, Kernel, Parallel, Recurrence, Scan, Scatter
from .nodes import Apply, Buffer, Const, Indexed, Load, Node, Reduce, limit


def kernel_lines(kernel: Kernel) -> Iterator[str]:
    """Each node is listed with the loop variables that it depends on, which say where it runs."""
    names: dict[Node, str] = {}
    for node in k.walk(kernel.roots):
        names[node] = f"%{len(names)}"
        variables = ", ".join(sorted(map(str, node.variables)))
        yield f"{names[node]}({variables}): {dtypes.name(node.dtype)} = {_node(node, names)}"
    match kind := kernel.kind:
        case Count() | Fill():
            yield f"only where {names[kind.predicate]}, numbered by {kind.position}"
        case Scan(fn, axis, initial):
            yield f"store the running {fn} along {axis}, from {names[initial]}"
        case Scatter(position, place):
            yield f"{position} = {names[place]}"
        case Parallel() | Recurrence():
            pass
        case _:
            assert_never(kind)
    yield from (f"{x.buffer.name}[{x.offset}] = {names[x.value]}" for x in kernel.stores)


def _node(node: Node, names: dict[Node, str]) -> str:
    operands = [names[x] for x in node.operands]
    if isinstance(node, k.State):
        return f"state {node.number}[{node.index}] of the loop over {node.axis}"
    if isinstance(node, k.Final):
        return f"the last value of state {node.number} in {operands[0]}"
    if isinstance(node, k.Loop):
        rows = zip(node.states, node.first, node.next, strict=True)
        states = "; ".join(f"{names[x]} = {names[a]}, then {names[b]}" for x, a, b in rows)
        until = f"({node.axis}) while {operands[0]}" if node.stops else ranges(node.axes)
        return f"loop {until}: {states}"
    if isinstance(node, Indexed):
        text = f"{node.buffer.name}[{node.index}]" if isinstance(node, Load) else str(node.index)
        return text + "".join(f", {s} = {x}" for s, x in zip(node.lookups, operands, strict=True))
    if isinstance(node, Reduce):
        return f"{'dot' if node.dot else node.fn} of {operands[0]} over {ranges(node.axes)}"
    if isinstance(node, Const):
        return repr(node.value)
    assert isinstance(node, Apply)
    return f"{node.fn}({', '.join(operands)})"


def ranges(axes: Iterable[Symbol]) -> str:
    return f"({', '.join(f'{axis} < {limit(axis)}' for axis in axes)})"


def declared(buffer: Buffer) -> str:
    return f"{buffer.name}: {TensorType(buffer.dtype, buffer.shape, buffer.kind == 'scalar')}"


def indented(lines: Iterable[str]) -> Iterator[str]:
    return (f"  {line}" for line in lines)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
