"""Takes the checks and the wraps out of the host's loops that the facts so far make needless."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from ...ir.counters import counter_margins
from ...ir.dtypes import BOOL
from ...ir.expr import LoopCounter, Size, call
from ...ir.facts import Facts, conjuncts
from ...ir.sizes import all_of, le, substitute
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Const, Index, Node
from ..kernel_ir.plan import Check, Conditional, Launch, Plan, Repeat, Step, flattened
from .simplifying import implied, simplified

LoopRewrite: TypeAlias = "Callable[[Repeat, Site], list[Step]]"


class Site(NamedTuple):
    """Where a loop is."""

    facts: Facts
    #: The loops around it, the outermost first.
    around: tuple[Repeat, ...] = ()

    def inside(self, loop: Repeat) -> Site:
        return Site(within(loop, self.facts), (*self.around, loop))


def with_loops(plan: Plan, rewrite: LoopRewrite) -> Plan:
    """With other steps in the place of each outermost loop that is not a fallback."""
    if not any(isinstance(x, Repeat) for x in flattened(plan.steps)):
        return plan
    return replace(
        plan, steps=_block(plan.steps, rewrite, Site(Facts((*counter_margins(plan.func),))))
    )


def with_innermost_loops(plan: Plan, rewrite: LoopRewrite) -> Plan:
    """The same for each counted loop that has none inside it."""

    def each(loop: Repeat, site: Site) -> list[Step]:
        if not loop.is_innermost:
            return [with_inner_loops(loop, site, each)]
        return rewrite(loop, site) if isinstance(loop.control, LoopCounter) else [loop]

    return with_loops(plan, each)


def with_inner_loops(loop: Repeat, site: Site, rewrite: LoopRewrite) -> Repeat:
    return replace(loop, body=_block(loop.body, rewrite, site.inside(loop)))


def _block(steps: list[Step], rewrite: LoopRewrite, site: Site) -> list[Step]:
    new: list[Step] = []
    for step in steps:
        if isinstance(step, Check):
            site = site._replace(facts=site.facts.assuming(step.condition))
        if isinstance(step, Repeat):
            new += [step] if step.is_fallback else rewrite(step, site)
        else:
            new.append(step.with_blocks(partial(_block, rewrite=rewrite, site=site)))
    return new


def prove_checks(plan: Plan) -> Plan:
    """Outside loops a check runs only once, so it just adds a fact."""
    return with_loops(plan, lambda loop, site: proved([loop], site.facts))


def prove_guarded_checks(plan: Plan) -> Plan:
    """From the conditions of branches too. After this, no side may run unless it is taken."""
    return with_loops(plan, lambda loop, site: proved([loop], site.facts, {}, trusts_tests=True))


def proved(
    steps: list[Step], facts: Facts, flags: Mapping[Buffer, Node] = {}, trusts_tests: bool = False
) -> list[Step]:
    """`flags` has what was last stored in some 0-d bools."""
    inner = partial(proved, trusts_tests=trusts_tests)
    new, flags, pending = list[Step](), dict(flags), steps[::-1]
    while pending:
        match step := pending.pop():
            case Check(condition):
                parts = list(conjuncts(condition))
                simpler = list(map(facts.simplified, parts))
                left = condition if simpler == parts else each_of(simpler)
                new += [replace(step, condition=left)] * (left != 1)
                facts = facts.assuming(left)
            case Launch(kernel):
                new.append(Launch(simplified(kernel, facts, flags)))
                flags = _flags_after(new[-1:], flags)
            case Conditional(condition, then, otherwise):
                value = flags.get(condition) or k.load(condition, 0, {})
                if isinstance(value, Const):
                    pending += reversed(then if value.value else otherwise)
                    continue
                yes, no = (
                    _knowing(facts, value, x) if trusts_tests else facts for x in (True, False)
                )
                then, otherwise = inner(then, yes, flags), inner(otherwise, no, flags)
                new.append(step := replace(step, then=then, otherwise=otherwise))
                flags = _flags_after([step], flags)
            case Repeat(body, LoopCounter() as counter):
                (start, stop), flags = map(facts.simplified, step.span), _surviving(flags, step)
                body = inner(body, facts.given(counter - start, stop - 1 - counter), flags)
                part = step.part if (start, stop) == step.span else (start, stop)
                new += [replace(step, body=body, part=part)] * bool(body)
            case _:
                flags = _surviving(flags, step)
                new.append(step.with_blocks(partial(inner, facts=facts, flags=flags)))
    return new


def _flags_after(steps: list[Step], flags: dict[Buffer, Node]) -> dict[Buffer, Node]:
    for step in steps:
        before, flags = flags, _surviving(flags, step)
        if isinstance(step, Launch) and step.kernel.is_pointwise and not step.kernel.axes:
            scalars = (x for x in step.kernel.stores if not x.buffer.shape)
            flags |= ((x.buffer, x.value) for x in scalars if x.buffer.dtype == BOOL)
        elif isinstance(step, Conditional):
            condition = before.get(step.condition) or k.load(step.condition, 0, {})
            yes, no = (_flags_after(side, before) for side in step.blocks())
            chosen = (x for x in yes if x in no and x not in flags)
            flags |= {x: k.apply("where", condition, yes[x], no[x]) for x in chosen}
    return flags


def _surviving(flags: dict[Buffer, Node], step: Step) -> dict[Buffer, Node]:
    written = {x.buffer for inner in flattened([step]) for x in inner.writes()} if flags else ()
    return {buffer: value for buffer, value in flags.items() if buffer not in written}


def _knowing(facts: Facts, condition: Node, outcome: bool) -> Facts:
    """A comparison tells us nothing if its sides may have wrapped."""
    indices = (x.index for x in k.walk([condition]) if isinstance(x, Index))
    is_exact = all(map(facts.is_exact, indices))
    return facts.given(*implied(condition, outcome)) if is_exact else facts


def each_of(conditions: list[Size]) -> Size:
    """As `all_of`, but none is dropped for another, as evaluating it may find an overflow."""
    left = [x for x in dict.fromkeys(conditions) if x != 1]
    if 0 in left:
        return 0
    return call("min", left, 0, 1) if len(left) > 1 else left[0] if left else 1


def within(loop: Repeat, facts: Facts) -> Facts:
    if not isinstance(counter := loop.control, LoopCounter):
        return facts
    start, stop = loop.span
    return facts.given(counter - start, stop - 1 - counter)


def at_both_ends(x: Size, loop: Repeat) -> Size:
    """That `x` is not negative at the first step or the last. If it is affine, it never is."""
    start, stop = loop.span
    return all_of(*(le(0, substitute(x, {loop.counter: i})) for i in (start, stop - 1)))
