"""`if`, conditional expressions, `and`, `or` and chained comparisons."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from ....ir.definition import Trait
from ....ir.dtypes import BOOL
from ....ir.expr import Expr, Size, product, symbols_of
from ....ir.graph import nested
from ....ir.limits import MAX_NESTING
from ....ir.sizes import eq
from ...core.backend import clock
from ...core.number import Number
from ...core.operands import as_number
from ..aliases import Memory
from ..doubts import Doubt, merged
from ..regions import Block
from ..tracer import Traced
from . import errors, forms, unseen
from .errors import Failure
from .forms import Form, Leaf, Same
from .frames import RESULT, RUNNING, SKIPS, Frame, read
from .identities import identities, leaving, settle_stranded
from .lists import TracedList
from .meeting import Meeting
from .sequences import Steps
from .session import active, refusal, trace
from .sharing import Sharing, lowered, raised

Truth = bool | Number
Values = dict[str, Any]
Thunk = Callable[[], Any]
_VALUE = "this expression"


class Arm(NamedTuple):
    block: Block
    values: Values
    #: The memory that is in doubt at its end.
    spoiled: dict[Memory, Doubt]


def truth(x: Any) -> Truth:
    if isinstance(x, Traced):
        text = "the truth value of an array of {} elements is ambiguous; use a.any() or a.all()"
        trace().require(eq(size := product(x._shape), 1), ValueError, text, size)
        return Number(trace(), bool, (x.reshape(()) if x.ndim else x).astype(BOOL)._as_scalar())
    x = as_number(x.length) if isinstance(x, Steps) else x
    x = as_number(x._length) if isinstance(x, TracedList) else x
    if not isinstance(x, Number):
        return bool(x)
    x = x if x.kind is bool else x != 0
    held = x.value if isinstance(x, Number) else None
    if isinstance(held, int | Expr) and (trace().knows(held) or trace().knows(1 - held)):
        return trace().knows(held)
    return x  # type: ignore[no-any-return]


def negation(x: Any) -> Truth:
    if isinstance(test := truth(x), bool):
        return not test
    return Number(trace(), bool, 1 - test.value if isinstance(test.value, Expr) else ~test.value)


def choice(test: Any, then: Thunk, otherwise: Thunk) -> Any:
    if isinstance(test := truth(test), bool):
        return then() if test else otherwise()
    joined = _fork(test, lambda: {_VALUE: then()}, lambda: {_VALUE: otherwise()})
    return read(joined[_VALUE], _VALUE)


def conjunction(first: Any, rest: Thunk) -> Any:
    return choice(first, rest, lambda: False if _is_flag(first) else first)


def disjunction(first: Any, rest: Thunk) -> Any:
    return choice(first, lambda: True if _is_flag(first) else first, rest)


def _is_flag(x: Any) -> bool:
    return isinstance(x, Number) and x.kind is bool


def comparisons(
    links: Sequence[Callable[[Any, Any], Any]], left: Any, right: Any, later: Sequence[Thunk]
) -> Any:
    holds = links[0](left, right)
    if not later:
        return holds
    return conjunction(holds, lambda: comparisons(links[1:], right, later[0](), later[1:]))


def if_statement(
    frame: Frame, test: Truth, then: Thunk | None, otherwise: Thunk | None, live: frozenset[str]
) -> Any:
    """Gives what the arms do."""
    if isinstance(test := truth(test), bool):
        taken = then if test else otherwise
        return taken() if taken else None
    before = frame.snapshot()

    def run(block: Thunk | None) -> Values:
        frame.update(before)
        value = block() if block else None
        frame.keep_only(live)
        return frame.snapshot() | {_VALUE: value}

    joined = _fork(test, lambda: run(then), lambda: run(otherwise))
    value = joined.pop(_VALUE)
    frame.update(joined)
    return value


def unless_jumped(frame: Frame, rest: Thunk, jumped: frozenset[str], live: frozenset[str]) -> None:
    """`jumped` is what is live if a jump has been made."""
    if isinstance(skips := frame[SKIPS], bool):
        if not skips:
            rest()
        return

    def skip() -> None:
        frame.update({SKIPS: True})
        frame.keep_only(jumped)

    def run() -> None:
        frame.update(RUNNING)
        rest()

    if_statement(frame, skips, skip, run, live)


def begin_region() -> None:
    """Raises unless a run-time value may decide what runs here."""
    session = active.get()
    if session.handlers:
        error = TypeError("an op cannot compile a loop or a branch on a run-time value in a `try`")
        session.refusal = session.refusal or error
        raise error
    if len(trace().blocks) >= MAX_NESTING:
        raise refusal(f"recursion, or statements that nest more than {MAX_NESTING} deep,")


def _fork(test: Number, then: Callable[[], Values], otherwise: Callable[[], Values]) -> Values:
    """An arm that always raises becomes a check, and the other then needs no region."""
    begin_region()
    active.get().decisions += 1
    start, aliases = next(clock), trace().aliases
    before, arms = aliases.doubts.spoiled, []
    for path, other, taken in (then, otherwise, True), (otherwise, then, False):
        aliases.doubts = aliases.doubts._replace(spoiled=dict(before))
        block = trace().block()
        if isinstance(outcome := _traced(block, path), Failure):
            aliases.doubts = aliases.doubts._replace(spoiled=before)
            _fail_if(test if taken else negation(test), block, outcome)
            return other()
        arms.append(Arm(block, outcome, aliases.doubts.spoiled))
    return _join(test, arms, start)


def _traced(block: Block, path: Callable[[], Values]) -> Values | Failure:
    try:
        with unseen.inside(block):
            return path()
    except (Exception, errors.Raised) as error:
        if failure := errors.failure_of(error):
            return failure
        raise


def _fail_if(test: Any, block: Block, failure: Failure) -> None:
    now, passes = trace(), 1 - test.as_size()
    has_checks = any(op.has(Trait.EFFECT) for op in nested(block.region.operations))
    if has_checks or not now.builder.is_in_scope(symbols_of(*failure.sizes)):
        with unseen.inside(block):
            failure.require(passes)
        condition = now.value(test.to(BOOL))
        now.builder.create("if", condition, then=block.region, otherwise=now.block().region)
    else:
        failure.require(passes)


def _join(test: Number, arms: list[Arm], start: int) -> Values:
    now = trace()
    first, second = (arm.values for arm in arms)
    #: Names that are one object on each path stay one.
    owners: dict[tuple[int, int], str] = {}
    for name in first:
        owners.setdefault((id(first[name]), id(second[name])), name)
    met = {name: _met(name, arms, start) for name in owners.values()}
    _separate(met, arms)
    paths = [[x for name in met for x in forms.leaves(met[name], arm.values[name])] for arm in arms]
    sharing = _sharing(arms, paths, start)
    bases = list({base: None for arm in arms for base in arm.block.scope.written})
    types = [{arm.block.scope.value_of(base).type for arm in arms} for base in bases]
    for arm, leaves in zip(arms, paths, strict=True):
        with _resumed(arm):
            given = [lowered(now, leaf) for leaf in leaves]
            for base, own in zip(bases, types, strict=True):
                given.append(base.value if len(own) == 1 else now.unsized(base.value))
            arm.block.region.results = (*given, *identities(now, leaves, sharing, start))
    regions = {"then": arms[0].block.region, "otherwise": arms[1].block.region}
    results = iter(now.builder.create("if", now.value(test.to(BOOL)), **regions))
    values = [next(results) for _ in leaves]
    for base in bases:
        now.aliases.replace(base, now.builder.measured(next(results)))
    now.aliases.doubts = now.aliases.doubts._replace(spoiled=merged(*(x.spoiled for x in arms)))
    named = dict(zip(sharing.identified, results, strict=True))
    seen = iter(raised(now, leaves, values, sharing, named))
    joined = {name: forms.rebuilt(form, seen) for name, form in met.items()}
    return {name: joined[owners[id(first[name]), id(second[name])]] for name in first}


def _separate(met: dict[str, Form], arms: list[Arm]) -> None:
    """An array that only one path needs crosses the join too, if another name has it on the other.

    So two arrays stay two when a `break` skips their swap, and one of the names is dead there.
    """
    for arm in arms:
        crossing = [x.value for name in met for x in forms.leaves(met[name], arm.values[name])]
        taken = {x._alias for x in crossing if isinstance(x, Traced) and x._alias.is_whole}
        for name, form in met.items():
            x = form.value if isinstance(form, Same) else None
            if arm.values[name] is forms.UNUSED and isinstance(x, Traced) and x._alias in taken:
                met[name] = forms.opened(form)


def _sharing(arms: list[Arm], paths: list[list[Leaf]], start: int) -> Sharing:
    """Also settles on each path the doubts that could not be settled after the join."""
    now, sharing = trace(), Sharing()
    for arm, leaves in zip(arms, paths, strict=True):
        with _resumed(arm):
            sharing = sharing.union(leaving(now, leaves, start))
    for arm, other in (arms, arms[::-1]) if any(arm.spoiled for arm in arms) else ():
        with _resumed(arm):
            losing = now.aliases.doubts.held_by(other.spoiled)
            settle_stranded(now, start, also={*losing, *(memory for _, memory in sharing.held)})
    return sharing


def _resumed(arm: Arm) -> AbstractContextManager[None]:
    trace().aliases.doubts = trace().aliases.doubts._replace(spoiled=arm.spoiled)
    return unseen.inside(arm.block)


def _met(name: str, arms: list[Arm], start: int) -> Form:
    """A size keeps the name that it has on one path, if the other has checked that they agree."""
    met: list[Form] = []
    for a, b in arms, arms[::-1]:
        label = "what the function returns" if name == RESULT else name
        meeting = Meeting(trace(), start, label, agreeing_in(b.block))
        met.append(meeting.meet(Same(a.values[name]), Same(b.values[name])))
        if not forms.looseness(met[-1]):
            break
    return min(met, key=forms.looseness)


def agreeing_in(block: Block) -> Callable[[Size, Size], bool]:
    return lambda m, n: trace().knows(eq(m, n)) or eq(m, n) in block.checked
