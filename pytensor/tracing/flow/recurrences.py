"""Makes a loop of the IR, tracing its step again until what it carries has settled."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any, NamedTuple, Protocol

from ....ir.dtypes import BOOL, I64
from ....ir.expr import Size, loop_counter
from ....ir.graph import Region, Value
from ....ir.sizes import maximum
from ....ir.types import UNSIZED, TensorType
from ...core import operands
from ...core.backend import clock
from ...core.number import Number
from ..aliases import Alias, Memory
from ..doubts import Doubt, Doubts, merged
from ..regions import Block
from ..tracer import Traced
from . import branches, forms, unseen
from .forms import UNUSED, Conflict, Form, Leaf, Same, State, Weak
from .frames import RESULT, RETURNS, RUNNING, STOPS, Frame
from .identities import identities, leaving, settle_stranded
from .meeting import Meeting
from .session import active, trace
from .sharing import Sharing, lowered, raised

_MOST_PASSES = 32


class LoopFacts(NamedTuple):
    """What the syntax tree says of a loop. The sets are those of `liveness`."""

    assigned: frozenset[str]
    head: frozenset[str]
    step: frozenset[str]
    broken: frozenset[str]
    after: frozenset[str]
    accumulators: frozenset[str]
    totals: frozenset[str]
    #: Whether it has a `break` or a `return`.
    leaves: bool

    @property
    def live(self) -> frozenset[str]:
        """Between two steps."""
        return self.head | self.broken


class Driver(Protocol):
    """One kind of loop op. It has states of its own, which come first."""

    types: Sequence[TensorType]
    #: Whether there is sure to be a step.
    runs: bool

    def step(self, *states: Value) -> Sequence[Value]: ...

    def finish(self, body: Region, first: Sequence[Value]) -> Sequence[Value]:
        """Makes the op, and gives the last value of each of `first`."""


class Counted:
    types: Sequence[TensorType] = ()

    def __init__(self, count: Size, body: Callable[[Size], None], independent: bool) -> None:
        self.runs, self._body, self._independent = isinstance(count, int), body, independent
        self._count = count

    def step(self, *_: Value) -> Sequence[Value]:
        self._counter = loop_counter(trace().builder.new_name("i"), self._count)
        self._body(self._counter)
        return ()

    def finish(self, body: Region, first: Sequence[Value]) -> Sequence[Value]:
        loop = {"body": body, "count": self._count, "counter": self._counter, "axes": ()}
        return trace().builder.create("range", *first, independent=int(self._independent), **loop)


class Conditional:
    """Each step tells whether there is another. It is given its number, if it `counts`."""

    def __init__(self, running: Any, body: Callable[[Size], Any], counts: bool) -> None:
        self.runs, self._running, self._body = running is True, running, body
        self.types: Sequence[TensorType] = [TensorType(BOOL), TensorType(I64)][: 1 + counts]

    def step(self, *states: Value) -> Sequence[Value]:
        now = trace()
        done = now.read(now.scalar(states[1])) if states[1:] else 0
        again = now.value(operands.tensor(self._body(maximum(done, 0))))
        return [again, now.value(now.size(done + 1))] if states[1:] else [again]

    def finish(self, body: Region, first: Sequence[Value]) -> Sequence[Value]:
        now = trace()
        own = [now.value(operands.tensor(x)) for x in (self._running, 0)[: len(self.types)]]
        return now.builder.create("while", *own, *first, body=body)[len(own) - 1 :]


class Recurrence:
    def __init__(self, frame: Frame, facts: LoopFacts, driver: Driver, site: CodeType) -> None:
        self._frame, self._facts, self._driver, self._site = frame, facts, driver, site
        self._start, self._before = next(clock), frame.snapshot()
        has_left = self._before[STOPS] is not False
        entering = facts.step if driver.runs else facts.live if has_left else facts.head
        names = sorted(facts.assigned & facts.live)
        self._first = {name: self._before[name] if name in entering else UNUSED for name in names}
        self._forms = {name: forms.loosened(x) for name, x in self._first.items()}
        for name in (STOPS, RETURNS, RESULT) if facts.leaves else ():
            self._first[name], self._forms[name] = self._before[name], Same(self._before[name])
        guess = active.get().written.get(site, [])
        #: The memory from outside that it carries.
        self._bases = [x for x in guess if trace().builder.is_in_scope([x.value])]
        #: The memory of lists whose length it changes.
        self._resized: set[Alias] = set()

    def build(self, vet: Callable[[Region], None] | None) -> None:
        """Appends the loop, and leaves the frame as it is afterwards."""
        branches.begin_region()
        now, sharing, may_shrink = trace(), Sharing(), True
        outside, operations = now.aliases.doubts.copy(), now.builder.operation_count
        spoiled: dict[Memory, Doubt] = {}
        for _ in range(_MOST_PASSES):
            now.builder.forget_operations(operations)
            entering = [leaf for leaf, _ in self._leaves(self._first)]
            self._settle_first(outside, entering)
            now.aliases.doubts = outside.copy()
            sharing = sharing.union(leaving(now, entering, self._start))
            spoiled = merged(now.aliases.doubts.spoiled, spoiled)
            now.aliases.doubts = now.aliases.doubts._replace(spoiled=dict(spoiled))
            carried, (block, ends) = len(self._bases), self._step(entering, sharing)
            if self._widen(block, ends) | self._carry_written(block):
                sharing, spoiled = Sharing(), {}
                continue
            last = self._end(block, ends)
            known, spoiled = (
                spoiled,
                merged(spoiled, now.aliases.doubts.spoiled_before(self._start)),
            )
            if len(self._bases) > carried or spoiled != known or sharing.union(last) != sharing:
                sharing = sharing.union(last)
            elif may_shrink and len(block.scope.written) < len(self._bases):
                self._bases, may_shrink = list(block.scope.written), False
            else:
                with unseen.inside(block):
                    block.region.results += self._carried(ends, sharing)
                if vet:
                    vet(block.region)
                now.aliases.doubts = outside
                self._finish(block, sharing, last if self._driver.runs else sharing, spoiled)
                return
        raise TypeError("the types of this loop's variables change at every step")

    def _settle_first(self, outside: Doubts, entering: list[Leaf]) -> None:
        """A doubt from before the loop is settled there, and not at every step."""
        aliases = trace().aliases
        aliases.doubts = outside
        arrays = (x.value._alias for x in entering if isinstance(x.value, Traced))
        for memory in (x.memory.family for x in (*self._bases, *arrays)):
            if memory in outside.spoiled:
                aliases.settle(memory)

    def _carry_written(self, block: Block) -> bool:
        """Adds the memory that a step has written. Gives whether a list's length newly changes."""
        written = block.scope.written
        self._bases += [base for base in written if base not in self._bases]
        resized = {x for x in written if block.scope.value_of(x).type != x.value.type}
        is_new, self._resized = not resized <= self._resized, self._resized | resized
        return is_new

    def _leaves(self, values: dict[str, Any]) -> list[tuple[Leaf, str]]:
        pairs = self._forms.items()
        return [(leaf, name) for name, form in pairs for leaf in forms.leaves(form, values[name])]

    def _assign(self, values: Sequence[Any]) -> None:
        given = iter(values)
        self._frame.update(self._before | dict.fromkeys(self._facts.assigned, UNUSED))
        self._frame.update({name: forms.rebuilt(x, given) for name, x in self._forms.items()})

    def _step(self, leaves: list[Leaf], sharing: Sharing) -> tuple[Block, dict[str, Any]]:
        now, own = trace(), len(self._driver.types)
        memory = (
            TensorType(x.value.type.dtype, (UNSIZED,)) if x in self._resized else x.value.type
            for x in self._bases
        )
        numbers = [TensorType(I64)] * len(sharing.identified)
        block = now.block([*self._driver.types, *(x.carried for x in leaves), *memory, *numbers])
        arguments, end = block.region.arguments, own + len(leaves)
        named = dict(zip(sharing.identified, arguments[end + len(self._bases) :], strict=True))
        with unseen.inside(block):
            for base, value in zip(self._bases, arguments[end:], strict=False):
                now.aliases.carry(base, now.builder.measured(value))
            values = raised(now, leaves, arguments[own:end], sharing, named)
            for n, (leaf, name) in enumerate(self._leaves(self._first)):
                if isinstance(form := leaf.form, Weak):
                    accumulates = name in self._facts.accumulators
                    values[n] = form.state = State(values[n], form.first, accumulates)
            self._assign(values)
            self._frame.update(RUNNING)
            block.region.results = tuple(self._driver.step(*arguments[:own]))
        return block, self._frame.snapshot()

    def _widen(self, block: Block, ends: dict[str, Any]) -> bool:
        """Lets each form cover the end of a step too. Gives whether that needs a new pass."""
        now, fits, is_tried = trace(), branches.agreeing_in(block), active.get().attempts
        new: dict[str, Form] = {}
        for name, form in self._forms.items():
            meeting = Meeting(now, self._start, name, fits, in_loop=True)
            new[name] = met = meeting.meet(form, Same(ends[name]))
            if isinstance(met, Conflict) and self._driver.runs and is_tried:
                raise TypeError(met.why)
        old = [leaf.form for leaf, _ in self._leaves(self._first)]
        if new != self._forms:
            self._forms = new
            return True
        wrong = [
            x for x in old if isinstance(x, Weak) and x.state is not None and x.state.is_guessed
        ]
        for form in wrong:
            form.first = None
        return bool(wrong)

    def _end(self, block: Block, ends: dict[str, Any]) -> Sharing:
        with unseen.inside(block):
            sharing = leaving(trace(), [leaf for leaf, _ in self._leaves(ends)], self._start)
            settle_stranded(trace(), self._start)
        self._carry_written(block)
        return sharing

    def _carried(self, values: dict[str, Any], sharing: Sharing) -> tuple[Value, ...]:
        now, leaves = trace(), [leaf for leaf, _ in self._leaves(values)]
        given = [lowered(now, leaf) for leaf in leaves]
        memory = (now.unsized(x.value) if x in self._resized else x.value for x in self._bases)
        return (*given, *memory, *identities(now, leaves, sharing, self._start))

    def _finish(
        self, block: Block, each: Sharing, last: Sharing, spoiled: dict[Memory, Doubt]
    ) -> None:
        """The first sharing holds at `each` step, and the other after the `last`."""
        now, named = trace(), self._leaves(self._first)
        results = iter(self._driver.finish(block.region, self._carried(self._first, each)))
        values = [next(results) for _ in named]
        for leaf, name in named:
            if name in self._facts.totals:
                _warn_if_narrow(leaf, name)
        written: list[Alias] = list(block.scope.written)
        for base, value in zip(self._bases, results, strict=False):
            if base in written:
                now.aliases.replace(base, now.builder.measured(value))
        active.get().written[self._site] = written
        now.aliases.doubts.spoiled.update(spoiled)
        numbers = dict(zip(each.identified, results, strict=True))
        self._assign(raised(now, [leaf for leaf, _ in named], values, last, numbers))


def _warn_if_narrow(start: Leaf, name: str) -> None:
    """For a total that starts as a Python number, which Numba would keep in 64 bits."""
    dtype, at, said = start.type.dtype, trace().builder.locate(), active.get().lessons.said
    is_narrow = (
        dtype.itemsize < 4 and dtype != BOOL and isinstance(start.value, int | float | Number)
    )
    if is_narrow and at and (at, name) not in said:
        said.add((at, name))
        text = f"{name} is summed as {dtype}, as in NumPy 2; start it with a wider NumPy scalar"
        warnings.warn_explicit(text, RuntimeWarning, at.file, at.line)
