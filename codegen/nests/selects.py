"""If-conversion in the host's loops, of the branches that only proofs have made small and safe."""

from __future__ import annotations

from ...ir.dtypes import F32, F64
from ...ir.facts import Facts
from ..kernel_ir import nodes as k
from ..kernel_ir.analysis import node_cost
from ..kernel_ir.kernel import Kernel, Store
from ..kernel_ir.nodes import Apply, Load, Node
from ..kernel_ir.plan import Check, Conditional, Launch, Plan, Step, flattened
from .effects import Obstacle
from .execution import Execution
from .proving import with_loops

#: The most work, in additions, that is worth doing for nothing to save a branch.
_CHEAP = 8


def select_scalars(plan: Plan) -> Plan:
    return with_loops(plan, lambda loop, site: _block([loop], site.facts, frozenset()))


def _block(steps: list[Step], facts: Facts, loaded: frozenset[Node]) -> list[Step]:
    """The `loaded` elements are known to exist."""
    new: list[Step] = []
    for step in steps:
        step = step.with_blocks(lambda block: _block(block, facts, loaded))  # noqa: B023
        if isinstance(step, Conditional):
            step = _converted(step, facts, loaded) or step
        elif isinstance(step, Launch) and step.kernel.is_scalar:
            loaded |= {x for x in step.kernel.loads() if not x.buffer.storage}
        if isinstance(step, Launch) and step.kernel.is_scalar:
            step = Launch(step.kernel.rewritten(k.rewriting(_off_the_chain)))
        new.append(step)
    return new


def _converted(branch: Conditional, facts: Facts, loaded: frozenset[Node]) -> Launch | None:
    if any(isinstance(x, Check) for x in flattened([branch])):
        return None
    try:
        effect = Execution(facts).run([branch])
    except Obstacle:
        return None
    nodes = list(k.walk(x.value for x in effect.writes.values()))
    if (
        any(x != 1 for x in effect.assumptions)
        or any(x.buffer.shape for x in effect.writes)
        or any(isinstance(x, Load) and x.buffer.shape and x not in loaded for x in nodes)
        or sum(node_cost(x) for x in nodes if isinstance(x, Apply)) > _CHEAP
    ):
        return None
    stores = tuple(Store(*place, x.value) for place, x in effect.writes.items())
    return Launch(Kernel((), stores, ops=effect.ops)) if stores else None


def _off_the_chain(node: Node) -> Node:
    """`total + x if c else total` is `total + (x if c else -0.0)`, which has a shorter chain."""
    match (node.fn, *node.operands) if isinstance(node, Apply) else ():
        case "where", Node() as condition, Apply(fn="add" | "subtract") as new, Node() as old:
            a, b = (
                new.operands[::-1] if new.fn == "add" and new.operands[1] is old else new.operands
            )
            if a is old and node.dtype in (F32, F64):
                nothing = k.const(node.dtype, -0.0 if new.fn == "add" else 0.0)
                return k.apply(new.fn, old, k.apply("where", condition, b, nothing))
    return node
