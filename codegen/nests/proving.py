"""Takes the checks and the wraps out of the host's loops that the facts so far make needless."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from ...ir.counters import counter_margins
from ...ir.expr import LoopCounter, Size, call
from ...ir.facts import Facts, calls_in, conjuncts, margin
from ...ir.sizes import all_of, le, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel
from ..kernel_ir.nodes import Indexed, Node
from ..kernel_ir.plan import Check, Launch, Plan, Repeat, Step, flattened


def prove_checks(plan: Plan) -> Plan:
    if not any(isinstance(x, Repeat) for x in flattened(plan.steps)):
        return plan
    return replace(plan, steps=_outside_loops(plan.steps, Facts((*counter_margins(plan.func),))))


def _outside_loops(steps: list[Step], facts: Facts) -> list[Step]:
    """There a check runs only once, so it just adds a fact."""
    new: list[Step] = []
    for step in steps:
        if isinstance(step, Check):
            facts = facts.assuming(step.condition)
        if isinstance(step, Repeat):
            new += proved([step], facts)
        else:
            new.append(step.with_blocks(partial(_outside_loops, facts=facts)))
    return new


def proved(steps: list[Step], facts: Facts) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        match step:
            case Check(condition):
                parts = list(conjuncts(condition))
                simpler = list(map(facts.simplified, parts))
                left = condition if simpler == parts else each_of(simpler)
                new += [replace(step, condition=left)] * (left != 1)
                facts = facts.assuming(left)
            case Launch(kernel):
                new.append(Launch(_simplified(kernel, facts)))
            case Repeat(body, LoopCounter() as counter):
                start, stop = step.span
                body = proved(body, facts.given(counter - start, stop - 1 - counter))
                new += [replace(step, body=body)] * bool(body)
            case _:
                new.append(step.with_blocks(partial(proved, facts=facts)))
    return new


def _simplified(kernel: Kernel, facts: Facts) -> Kernel:
    def simplify(node: Node) -> Node:
        if not isinstance(node, Indexed):
            return node
        return k.rebuilt(node, node.operands, facts.simplified(node.index))

    return kernel.rewritten(k.rewriting(simplify), facts.simplified)


def each_of(conditions: list[Size]) -> Size:
    """As `all_of`, but none is dropped for another, as evaluating it may find an overflow."""
    left = [x for x in dict.fromkeys(conditions) if x != 1]
    if 0 in left:
        return 0
    return call("min", left, 0, 1) if len(left) > 1 else left[0] if left else 1


def at_both_ends(x: Size, loop: Repeat) -> Size:
    """That `x` is not negative at the first step or the last. If it is affine, it never is."""
    assert isinstance(loop.control, LoopCounter)
    start, stop = loop.span
    return all_of(*(le(0, substitute(x, {loop.control: i})) for i in (start, stop - 1)))


def positions(step: Step) -> list[Size]:
    """The sizes with which it chooses elements, or checks its choice."""
    if isinstance(step, Launch):
        return [x.index for x in step.kernel.loads()] + [x.offset for x in step.kernel.stores]
    return [step.condition] if isinstance(step, Check) else []


def wrapped(step: Step) -> Iterator[Size]:
    """Each of its indices that counts from the end if it is negative, which it seldom is."""
    for wrap in (x for size in positions(step) for x in calls_in(size) if x.function == "select"):
        negative = margin(wrap.arguments[0])
        if negative is not None and not k.loop_variables(negative):
            yield -negative - 1
