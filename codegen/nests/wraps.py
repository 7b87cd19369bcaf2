"""Checks and wraps an index of a loop with one test, whose outcome the CPU predicts.

So an address does not wait for a select, which matters most where each index comes from the load
before it.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import count

from ...ir.expr import MAX_SIZE, Call, Size, Symbol, product, symbol, terms, total
from ...ir.facts import conjuncts
from ...ir.sizes import le, lt, select
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Load
from ..kernel_ir.plan import Check, Launch, Plan, Step, Wrap
from .proving import with_loops


def predict_wraps(plan: Plan) -> Plan:
    names = (f"wrap.{n}" for n in count())
    return with_loops(plan, lambda loop, _: _block([loop], {}, names) if loop.shared else [loop])


def _block(steps: list[Step], known: Mapping[Size, Symbol], names: Iterator[str]) -> list[Step]:
    """`known` has a symbol for each select that has been settled."""
    new, known = list[Step](), dict(known)
    for step in steps:
        if isinstance(step, Check) and (found := _index_check(step.condition)):
            index, length = found
            added = known[select(lt(index, 0), length, 0)] = symbol(next(names), 0, MAX_SIZE)
            step = Wrap(added, index, length, step)
        elif isinstance(step, Launch) and known:
            step = _using(step, known)
        new.append(step.with_blocks(lambda block: _block(block, known, names)))
    return new


def _index_check(condition: Size) -> tuple[Size, Size] | None:
    """The index and the length, if it says just that `-length <= index < length`."""
    parts = set(conjuncts(condition))
    for part in parts:
        if isinstance(part, Call) and part.function == "lt":
            index, length = part.arguments
            if parts == {part, le(-length, index)}:
                return index, length
    return None


def _using(launch: Launch, known: Mapping[Size, Symbol]) -> Launch:
    def offset(x: Size) -> Size:
        return total(n * product(known.get(y, y) for y in atoms) for atoms, n in terms(x).items())

    def load(x: k.Node) -> k.Node:
        return k.rebuilt(x, x.operands, offset(x.index)) if isinstance(x, Load) else x

    return replace(launch, kernel=launch.kernel.rewritten(k.rewriting(load), offset))
