"""How many lanes a vector loop has at each level."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ....ir.dtypes import DType, is_half
from ....ir.expr import Symbol
from ....ir.scalar import REDUCTIONS
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import lane_stride, node_cost
from ...kernel_ir.nodes import Apply, Load, Node, Reduce
from ..levels import Level
from ..memory import can_shuffle

#: The costs of a loop's body, in additions, up to which it is unrolled four times, and at all.
_MODERATE, _HEAVY = 48, 200
#: More lanes than this gain nothing if each is loaded alone, and waste more in a short row.
_MOST_GATHERED = 16


class Widths(NamedTuple):
    """The lanes of a vector loop. `main` is unrolled over several registers, to hide latency."""

    main: int
    tail: int
    #: If not 0, the lanes of an even wider loop that runs first.
    wide: int = 0

    @property
    def each(self) -> list[int]:
        """From the widest down."""
        return sorted({*self} - {0}, reverse=True)


SCALAR = Widths(1, 1)


def is_heavy(nodes: list[Node]) -> bool:
    """Whether one vector of these has enough in it to keep the CPU busy."""
    return sum(map(node_cost, nodes)) > _HEAVY or any(x.dtype.kind == "c" for x in nodes)


def widths(roots: Iterable[Node], axis: Symbol, level: Level) -> Widths:
    nodes = [node for node in k.walk(roots) if axis in node.variables]
    tail = level.vector_bits // (8 * max((_lane_bytes(node.dtype) for node in nodes), default=4))
    loads = [node for node in nodes if isinstance(node, Load)]
    apart = [node for node in loads if not can_shuffle(lane_stride(node, axis))]
    if any(lane_stride(node, axis) is not None or node.lookups for node in apart):
        tail = min(tail, _MOST_GATHERED)
    summed = {axis for x in k.reductions(nodes) for axis in x.axes}
    if is_heavy(nodes) or any(not summed or x.variables & summed for x in apart):
        registers = 1
    elif apart:  # They are outside the reductions, whose additions would wait for one another.
        registers = 2
    elif len(k.reductions(nodes)) > 2:
        registers = max(level.vector_bits // 128, 2)
    else:
        registers = 4 if sum(map(node_cost, nodes)) <= _MODERATE else 2
    return Widths(min(tail * registers, 64), tail)


def reduction_widths(nodes: Sequence[Reduce], axis: Symbol, level: Level) -> Widths:
    """Where the lanes go along one of their axes."""
    main, tail, _ = widths([narrow_term(x) or x.body for x in nodes], axis, level)
    if len(nodes) > 3 or any(REDUCTIONS[x.fn].gives_index for x in nodes):  # Registers are scarce.
        main = min(main, tail * max(level.vector_bits // 128, 2))
    return Widths(main, tail)


def narrow_term(node: Reduce) -> Node | None:
    """For a sum of small integers in a wide dtype: those, before the cast."""
    match node.body:
        case Apply(fn="cast", operands=(x,)) if node.fn == "sum" and node.dtype.kind in "iu":
            is_narrow = x.dtype.kind in "biu" and 2 * x.dtype.itemsize < node.dtype.itemsize
            return x if is_narrow else None
    return None


def _lane_bytes(dtype: DType) -> int:
    """Half floats are computed in f32, and complex numbers in a register for each part."""
    return 4 if is_half(dtype) else min(dtype.itemsize, 8)
