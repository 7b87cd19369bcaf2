"""`for` and `while`. A loop that could be unrolled is a loop of the IR only where that is safe."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from ....ir.expr import Size
from ....ir.graph import Region, nested
from ....ir.sizes import lt
from ...core.number import Number, spellings
from ...core.operands import holds_traced
from . import births, branches, effects, errors, unseen
from .branches import Thunk, if_statement, unless_jumped
from .forms import Absent, Partial
from .frames import RETURNS, RUNNING, SKIPS, STOPS, Frame
from .recurrences import Conditional, Counted, Driver, LoopFacts, Recurrence
from .sequences import Counting, Steps, steps_of
from .session import Retrace, active, in_statement, trace
from .unrolling import AFFORDABLE, POSSIBLE, SHORT, Probe, Work, is_narrower, writes_an_array

#: Once unrolling a `while` has passed each of these, the trace starts again with that knowledge.
_MILESTONES = SHORT, Work(POSSIBLE.operations // 2, POSSIBLE.steps)


class _Loop:
    def __init__(self, frame: Frame, body: Callable[..., None], facts: LoopFacts) -> None:
        self._frame, self._body, self._facts = frame, body, facts
        self._live = facts.live
        self._recounts = bool(trace()) and body.__code__ in active.get().lessons.recounting
        #: While it is only being tried as a loop of the IR: raises if that body will not do.
        self._vet: Callable[[Region], None] | None = None

    def through(self, steps: Steps) -> None:
        if not isinstance(total := steps.count, int) or self._recounts:
            active.get().decisions += 1
            self._roll_from(0, steps)
            return
        session = active.get()
        for n in range(total):
            if self._frame[STOPS] is True:
                return
            step, left = partial(self._take, steps, n), total - n
            # The first step may give the variables the types that they then keep.
            if n >= 2 or left <= 2:
                self._unrolled(step)
                continue
            wanted = session.wanted = session.wanted if session.attempts else {}
            if (probe := self._probe(step)) and probe.favours_a_loop(left):
                is_too_long = probe.work.times(left).exceeds(POSSIBLE)
                if self._attempt(partial(self._roll_from, n, steps), probe, is_too_long):
                    return
            start = Work.so_far()
            self._unrolled(step)
            if not session.attempts and start.since().times(left).exceeds(AFFORDABLE):
                births.spare(wanted)

    def over(self, iterable: Any) -> None:
        for done, item in enumerate(effects.consumed(iterable), 1):
            self._unrolled(partial(self._step, item))
            if (stops := self._frame[STOPS]) is True:
                return
            if stops is not False and isinstance(iterable, Counting) and iterable.is_of_integers:
                self._roll_from(done, iterable.steps)
                return
            if stops is not False and isinstance(iterable, Iterator | Counting):
                raise TypeError("an op cannot leave a loop over an iterator at run time")

    def as_long_as(self, test: Thunk) -> None:
        def goes_on() -> Any:
            return if_statement(self._frame, self._frame[STOPS], bool, test, self._live)

        def step(_: Size) -> Any:
            self._step()
            return goes_on()

        def roll() -> None:
            self._roll(Conditional(running, step, counts=False), running, self._step)

        if not trace():
            while goes_on():
                self._step()
            return
        lessons, site = active.get().lessons, self._body.__code__
        start, passed = Work.so_far(), lessons.milestones[site]
        ahead = _MILESTONES[passed:]
        for n in count():
            if not isinstance(running := goes_on(), bool):
                active.get().decisions += 1
                roll()
            if running is not True:
                return
            if (n < 2 and passed) or (n == 0 and self._facts.leaves):
                probe = self._probe(self._step)
                if probe and (passed or probe.decides) and self._attempt(roll, probe, passed > 1):
                    return
            if ahead and start.since().exceeds(ahead[0]):
                if self._probe(self._step):
                    lessons.milestones[site] += 1
                    raise Retrace
                ahead = ()
            self._step()

    def end(self, orelse: Thunk | None) -> None:
        frame = self._frame

        def leave() -> None:
            frame.update(dict.fromkeys([SKIPS, STOPS], frame[RETURNS]))

        def finish() -> None:
            frame.update(RUNNING)
            assert orelse
            orelse()

        if orelse:
            if_statement(frame, frame[STOPS], leave, finish, self._facts.after)
        else:
            leave()

    def _step(self, *item: Any) -> None:
        if session := active.get(None):
            session.steps += 1
        self._body(*item)
        self._frame.update({SKIPS: self._frame[STOPS]})

    def _take(self, steps: Steps, n: Size) -> None:
        before = steps.recount and steps.recount()
        self._step(steps.item(n))
        if steps.recount and not self._recounts and steps.recount() != before:
            active.get().lessons.recounting.add(self._body.__code__)
            raise Retrace

    def _unrolled(self, step: Thunk) -> None:
        unless_jumped(self._frame, step, self._live, self._live)

    def _roll_from(self, first: int, steps: Steps) -> None:
        left, frame = steps.count - first, self._frame
        is_counted = not self._facts.leaves and not self._recounts

        def remains(done: Size) -> Any:
            more = lt(done, steps.recount() if steps.recount and self._recounts else left)
            within = bool(more) if isinstance(more, int) else Number(trace(), bool, more)
            stays = branches.negation(frame[STOPS])
            return stays & within if isinstance(stays, Number) else stays and within

        def step(i: Size) -> Any:
            self._take(steps, first + i)
            return None if is_counted else remains(i + 1)

        running = remains(0)
        driver: Driver = Counted(left, step, steps.independent)
        if not is_counted:
            driver = Conditional(running, step, counts=True)
        if running is not False:
            self._roll(driver, running, partial(self._take, steps, first))

    def _roll(self, driver: Driver, running: Any, first_step: Thunk) -> None:
        frame, before, doubts = self._frame, self._frame.snapshot(), trace().aliases.doubts.copy()

        def failing_step() -> None:
            frame.update(RUNNING)
            first_step()
            raise TypeError("this loop raises at a step that an op cannot single out")

        try:
            Recurrence(frame, self._facts, driver, self._body.__code__).build(self._vet)
        except (Exception, errors.Raised) as error:
            if self._vet or not errors.failure_of(error):
                raise
            # Every step raises, so all is well only if there is none.
            frame.update(before)
            trace().aliases.doubts = doubts
            if_statement(frame, running, failing_step, None, self._live)

    def _probe(self, step: Thunk) -> Probe | None:
        """None if the step can only be unrolled. Nothing that it does remains."""
        now, session = trace(), active.get()
        lessons, site = session.lessons, self._body.__code__
        if session.handlers or (lessons.unrolls and site not in lessons.deciding):
            return None
        session.has_probed = True
        decisions, start, block = session.decisions, Work.so_far(), now.block()
        with self._tentatively() as undo:
            with unseen.inside(block):
                self._frame.update(RUNNING)
                step()
            known = [self._frame[name] for name in self._facts.assigned & self._live]
            operations = list(nested(block.region.operations))
            loops = any(op.name in ("range", "while") for op in operations)
            decides, work = (
                session.decisions > decisions,
                Work(len(operations), start.since().steps),
            )
            undo()
            if decides:
                lessons.deciding.add(site)
            writes = sum(map(writes_an_array, operations))
            return Probe(work, writes, decides, loops, any(map(_is_known, known)))
        return None

    def _attempt(self, roll: Thunk, probe: Probe, is_too_long: bool) -> bool:
        """Whether `roll` has made a loop that is as good as the unrolled one."""
        session = active.get()
        decisions, exact, token = session.decisions, session.exact, spellings.set([])
        # Unrolled, integers have any number of bits. That is kept wherever it is to be had.
        is_too_long |= session.lessons.narrows
        is_narrow = probe.decides or is_too_long or (in_statement() and not session.is_wide)
        was_wide, session.is_wide = session.is_wide, not is_narrow

        def vet(body: Region) -> None:
            may_fail = not is_narrow and any(map(is_narrower, nested(body.operations)))
            if may_fail or spellings.get():
                raise TypeError("the loop needs the value of its counter")

        session.exact, self._vet = exact or not probe.decides, vet
        try:
            with self._tentatively():
                roll()
                session.decisions = decisions + probe.decides
                return True
            return False
        finally:
            session.exact, session.is_wide, self._vet = exact, was_wide, None
            inner = spellings.get()
            spellings.reset(token)
            spellings.get([]).extend(inner)

    @contextmanager
    def _tentatively(self) -> Iterator[Thunk]:
        """Gives a function that undoes a region with no op. An error does that, and ends."""
        now, session, variables = trace(), active.get(), self._frame.snapshot()
        decisions, doubts = session.decisions, now.aliases.doubts.copy()
        operations, pinned = now.builder.operation_count, len(now.pinned)

        def undo() -> None:
            self._frame.update(variables)
            session.decisions = decisions
            now.aliases.doubts = doubts
            now.builder.forget_operations(operations)
            del now.pinned[pinned:]

        session.attempts += 1
        try:
            yield undo
        except (Exception, errors.Raised):
            undo()
        finally:
            session.attempts -= 1


def for_loop(
    frame: Frame, iterable: Any, body: Callable[[Any], None], orelse: Thunk | None, facts: LoopFacts
) -> None:
    loop = _Loop(frame, body, facts)
    if trace() and (steps := steps_of(iterable)):
        loop.through(steps)
    else:
        loop.over(iterable)
    loop.end(orelse)


def while_loop(
    frame: Frame, test: Thunk, body: Thunk, orelse: Thunk | None, facts: LoopFacts
) -> None:
    loop = _Loop(frame, body, facts)
    loop.as_long_as(test)
    loop.end(orelse)


def _is_known(x: Any) -> bool:
    if isinstance(x, tuple):
        return any(map(_is_known, x))
    return not isinstance(x, Absent | Partial) and not holds_traced(x)
