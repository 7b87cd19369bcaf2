"""The choices for a kernel that has a loop at each point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ....ir.expr import Size, Symbol
from ....ir.sizes import stride_of
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import node_cost
from ...kernel_ir.kernel import Kernel, Store
from ...kernel_ir.nodes import Load, Loop, Reduce, State
from ..levels import Level
from ..memory import can_shuffle
from . import cost
from .vectors import Widths, is_heavy, widths

#: The most that the states of one element of a band may take of the stack.
_ELEMENT_BYTES = 64
#: The most work that a band should repeat at each step, where one vector would have hoisted it.
_REPEATED = 16

Access: TypeAlias = Load | Store


def vector_axis(kernel: Kernel) -> Symbol | None:
    """The one that would suit a kernel that stored the next values of all the states."""
    loops = [node for node in k.walk(kernel.roots) if isinstance(node, Loop)]
    steps = [kernel.stores[0]._replace(value=x) for loop in loops for x in loop.next]
    return cost.best_axis(Kernel(kernel.axes, (*kernel.stores, *steps)))[1]


def loop_widths(kernel: Kernel, loop: Loop, axis: Symbol, level: Level) -> Widths:
    """Each step waits for the one before, so as many vectors go at once as the registers hold.

    In a while loop they all wait for the slowest element, so fewer do.
    """
    nodes = [node for node in k.walk(kernel.roots) if axis in node.variables]
    tail = widths(kernel.roots, axis, level).tail
    states = sum(isinstance(node, State) for node in nodes)
    stops = any(isinstance(node, Loop) and node.stops for node in nodes)
    # More rows at once would crowd each other out of the cache.
    has_tiles = any(is_column(x, loop.axis, axis) for x in accesses(loop, kernel.stores_at_steps()))
    vectors = 1 if is_heavy(nodes) or has_tiles or states > 8 else 2 if stops or states > 2 else 4
    return Widths(min(tail * vectors, 64), tail)


def goes_down_rows(kernel: Kernel, loop: Loop, across: Symbol) -> bool:
    """Whether it streams rows, and has little that it would compute again at each step."""
    axis, stores = loop.axis, kernel.stores_at_steps()
    roots = [*loop.next, *(store.value for store in stores)]
    if not any(is_row(x, axis, across) for x in accesses(loop, stores)):
        return False
    nodes = list(k.walk(roots))
    steady = (x for x in nodes if across in x.variables and axis not in x.variables)
    return (
        not any(isinstance(x, Reduce | Loop) for x in nodes)
        and sum(map(node_cost, steady)) <= _REPEATED
        and sum(x.dtype.itemsize for x in loop.states) <= _ELEMENT_BYTES
    )


def accesses(loop: Loop, stores: Sequence[Store]) -> list[Access]:
    """Those that each step makes once, at places that do not depend on data."""
    nodes = k.outside_reductions([*loop.next, *(store.value for store in stores)])
    return [*(x for x in nodes if isinstance(x, Load) and not x.lookups), *stores]


def is_row(access: Access, step: Symbol, lanes: Symbol) -> bool:
    """Whether its lanes are neighbours, and the next step's are far from them."""
    along, across = (stride_of(place_of(access), axis) for axis in (step, lanes))
    return across == 1 and along not in (None, 0) and not can_shuffle(along)


def is_column(access: Access, step: Symbol, lanes: Symbol) -> bool:
    """Whether its steps are neighbours, and its lanes are far apart."""
    return is_row(access, lanes, step)


def place_of(access: Access) -> Size:
    return access.index if isinstance(access, Load) else access.offset
