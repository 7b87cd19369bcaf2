"""Takes checks out of the host's loops: by proof, or by a second version of an innermost loop.

If an index is affine in the counter, and in range at the first step and the last, it is so at all.
One test before the loop then chooses a version with neither its check nor its wrap. The other
version keeps both, so an error still comes at the step that causes it.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...ir.expr import LoopCounter, Size, call, symbols_of
from ...ir.facts import Facts, calls_in, conjuncts, margin
from ...ir.sizes import all_of, le, stride_of, substitute
from . import nodes as k
from .kernel import Kernel
from .nodes import Indexed, Node
from .plan import Branch, Check, Definition, Launch, Plan, Repeat, Step, flattened


def eliminate_checks(plan: Plan) -> Plan:
    return replace(plan, steps=_outside_loops(plan.steps, Facts()))


def _outside_loops(steps: list[Step], facts: Facts) -> list[Step]:
    """There a check runs only once, so it just adds a fact."""
    new: list[Step] = []
    for step in steps:
        if isinstance(step, Check):
            facts = facts.assuming(step.condition)
        if isinstance(step, Repeat):
            new += _loop(step, facts)
        else:
            new.append(step.with_blocks(partial(_outside_loops, facts=facts)))
    return new


def _block(steps: list[Step], facts: Facts) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        match step:
            case Check(condition):
                parts = list(conjuncts(condition))
                simpler = list(map(facts.simplified, parts))
                left = condition if simpler == parts else _each_of(simpler)
                new += [replace(step, condition=left)] * (left != 1)
                facts = facts.assuming(left)
            case Launch(kernel):
                new.append(Launch(_simplified(kernel, facts)))
            case Repeat():
                new += _loop(step, facts)
            case _:
                new.append(step.with_blocks(partial(_block, facts=facts)))
    return new


def _loop(loop: Repeat, facts: Facts) -> list[Step]:
    if not isinstance(counter := loop.control, LoopCounter):
        return [replace(loop, body=_block(loop.body, facts))]
    facts = facts.given(counter.count - 1 - counter)
    checked = replace(loop, body=_block(loop.body, facts))
    if any(isinstance(x, Repeat) for x in flattened(checked.body)):
        return [checked]
    inner = {x.symbol for x in flattened(checked.body) if isinstance(x, Definition)}
    hoped = [
        x
        for x in dict.fromkeys(_hopes(checked.body))
        if inner.isdisjoint(symbols_of(x)) and stride_of(x, counter) is not None
        if _at_both_ends(x, counter) != 0
    ]
    if not hoped:
        return [checked] * bool(checked.body)
    fast = replace(loop, body=_block(checked.body, facts.given(*hoped)))
    guard = all_of(*(_at_both_ends(x, counter) for x in hoped))
    return [Branch(guard, [fast] * bool(fast.body), [checked], may_overflow=True)]


def _hopes(body: list[Step]) -> Iterator[Size]:
    """The sizes that are seldom negative: each index that wraps, and each margin of a check."""
    for step in body:
        sizes: list[Size] = []
        if isinstance(step, Check):
            margins = (margin(x) for x in conjuncts(step.condition))
            yield from (x for x in margins if x is not None)
            sizes = [step.condition]
        elif isinstance(step, Launch):
            sizes = [x.index for x in step.kernel.loads()] + [x.offset for x in step.kernel.stores]
        for wrap in (x for size in sizes for x in calls_in(size) if x.function == "select"):
            negative = margin(wrap.arguments[0])
            if negative is not None and not k.loop_variables(negative):
                yield -negative - 1


def _at_both_ends(x: Size, counter: LoopCounter) -> Size:
    return all_of(*(le(0, substitute(x, {counter: i})) for i in (0, counter.count - 1)))


def _simplified(kernel: Kernel, facts: Facts) -> Kernel:
    def simplify(node: Node) -> Node:
        if not isinstance(node, Indexed):
            return node
        return k.rebuilt(node, node.operands, facts.simplified(node.index))

    return kernel.rewritten(k.rewriting(simplify), facts.simplified)


def _each_of(conditions: list[Size]) -> Size:
    """As `all_of`, but none is dropped for another, as evaluating it may find an overflow."""
    left = [x for x in conditions if x != 1]
    return call("min", left, 0, 1) if len(left) > 1 else left[0] if left else 1
