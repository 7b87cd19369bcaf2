"""Hoists the checks out of a loop, so that a kernel can run it.

A check of sizes goes before the loop, where it fails only if a step would have run. A check of the
least or greatest element of a tensor, as for the indices of a gather, goes after it: the loop keeps
the extremes so far as further states. Until then the loop is safe, as gathers clamp; and in a while
loop an element stops at its first failure, which might otherwise keep it running for ever.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import NamedTuple, assert_never

import numpy as np

from ...ir.definition import Trait
from ...ir.dtypes import BOOL, I64
from ...ir.expr import Call, LoopCounter, Size, Symbol, loop_counter, symbol, symbols_of
from ...ir.graph import Operation, Region, Value, nested
from ...ir.scalar import REDUCTIONS
from ...ir.sizes import all_of, any_of, le, substitute
from ..kernel_ir.plan import Check
from ..op_rules.checks import bounds_checks, size_checks
from ..op_rules.kinds import NeedsHost
from .drafts import Draft
from .forms import InKernels, OnHost, OnlyChecks, form_of

_DEPENDS_ON_DATA = "a size or a check in it depends on its data"


class _Extreme(NamedTuple):
    """A symbol's meaning: the "min" or the "max" of `tensor`."""

    fn: str
    tensor: Value

    @property
    def identity(self) -> int:
        return int(REDUCTIONS[self.fn].identity(self.tensor.type.dtype).real)


def hoist_checks(op: Operation, name: str) -> tuple[list[Operation], Operation, list[Operation]]:
    """What goes before the loop, the loop, and what goes after it. Raises `NeedsHost`.

    No other loop of the function has the same `name`.
    """
    return _Mover(op, name).run()


class _Mover:
    def __init__(self, op: Operation, name: str) -> None:
        self.op, self.body, self.name = op, op["body"], name
        self.stops = op.has(Trait.MASKED)
        self.before, self.inside, self.after = (Draft(op.location) for _ in range(3))
        #: Checks of sizes: those that are the same at every step, and those that are not.
        self.steady: list[Check] = []
        self.varying = Draft(op.location)
        self.of_data: list[Check] = []
        self.extremes: dict[Symbol, _Extreme] = {}

    def run(self) -> tuple[list[Operation], Operation, list[Operation]]:
        op, body, count = self.op, self.body, len(self.op.operands)
        resizes = any(x.has(Trait.RESIZES) for x in body.operations)
        if resizes or any(x.type.is_unsized for x in op.operands):
            raise NeedsHost("a length in it changes from step to step")
        for inner in body.operations:
            self._sort(inner)
        first, arguments = list(op.operands), list(body.arguments)
        given, results = (
            list(body.results[:count]),
            list(op.results[: count - (self.stops)]),
        )
        stacks, latest = op.results[len(results) :], dict[Symbol, Value]()
        if not self.stops:
            self._check_counted()
        else:
            first[0] = self._check_while(first[0])
        for read, extreme in self.extremes.items():
            x = latest[read] = self._for_each_element(extreme)
            identity = self.before.value("constant", value=np.array(extreme.identity, x.type.dtype))
            first.append(self.before.spread(identity, x.type.shape))
            arguments.append(Value(first[-1].type))
            combine = REDUCTIONS[extreme.fn].combine
            given.append(self.inside.value("map", arguments[-1], x, fn=combine))
            results.append(Value(first[-1].type, op))
            self.after.add("read", self.after.reduced(extreme.fn, results[-1]), symbol=read)
        for check in self.of_data:
            self.after.check(check)
            if self.stops:
                holds = self._holds(check.condition, latest)
                given[0] = self.inside.value("map", given[0], holds, fn="bitwise_and")
        region = Region(tuple(arguments), self.inside.operations, (*given, *body.results[count:]))
        attributes = {**op.attributes, "body": region}
        loop = replace(
            op, operands=tuple(first), attributes=attributes, results=(*results, *stacks)
        )
        return self.before.operations, loop, self.after.operations

    def _sort(self, op: Operation) -> None:
        """Put an op of the body, and each of its checks, where it belongs."""
        if op.has(Trait.BRANCHES):
            raise NeedsHost("its body has a branch")
        if op.has(Trait.READS_DATA):
            self.extremes[op["symbol"]] = _extreme(op)
            return
        if not op.has(Trait.EFFECT):
            if any(symbols_of(*x.sizes()) & self.extremes.keys() for x in nested([op])):
                raise NeedsHost(_DEPENDS_ON_DATA)
            if op.has(Trait.LOOP) and self._is_only_checks(op):
                self.varying.operations.append(op)
                return
            self.inside.operations.append(op)
        for check in size_checks(op):
            if self.op.symbol in symbols_of(check.condition, *check.sizes):
                raise NeedsHost("a shape in it changes from step to step")
            self.before.check(check)
        for check in bounds_checks(op):
            self._sort_check(check)

    @staticmethod
    def _is_only_checks(inner: Operation) -> bool:
        match form := form_of(inner):
            case OnHost():
                raise NeedsHost("it must run an inner one")
            case InKernels() | OnlyChecks():
                return isinstance(form, OnlyChecks)
        assert_never(form)

    def _sort_check(self, check: Check) -> None:
        symbols = symbols_of(check.condition, *check.sizes)
        if symbols & self.extremes.keys():
            ends = {name: extreme.identity for name, extreme in self.extremes.items()}
            can_wait = self._is_monotone(check.condition) and substitute(check.condition, ends) == 1
            if self.op.symbol in symbols or not can_wait:
                raise NeedsHost(_DEPENDS_ON_DATA)
            self.of_data.append(check)
        elif self.op.symbol in symbols:
            self.varying.check(check)
        elif check.condition != 1:
            self.steady.append(check)

    def _check_steady(self, steps: Size) -> None:
        for check in self.steady:
            self.before.check(replace(check, condition=any_of(le(steps, 0), check.condition)))

    def _check_counted(self) -> None:
        for check in bounds_checks(self.op):
            self.before.check(check)
        self._check_steady(self.op["count"])
        self._check_varying(self.op["counter"])

    def _check_varying(self, counter: LoopCounter) -> None:
        if self.varying.operations:
            body, count = Region((), self.varying.operations), counter.count
            self.before.add(
                "for", body=body, count=count, counter=counter, axes=(), form=OnlyChecks()
            )

    def _check_while(self, running: Value) -> Value:
        """Gives the first condition, false if a check fails, as an outer loop may delay that."""
        if not self.steady and not self.varying.operations:
            return running
        before, runs = self.before, symbol(f"runs{self.name}", 0, 1)
        before.add("read", before.reduced("max", running), symbol=runs)
        self._check_steady(runs)
        self._check_varying(loop_counter(f"once{self.name}", runs))
        safe = before.value("size", value=all_of(*(check.condition for check in self.steady)))
        return before.value(
            "map", running, before.value("cast", safe, dtype=BOOL), fn="bitwise_and"
        )

    def _for_each_element(self, extreme: _Extreme) -> Value:
        """Reduced to a shape that the loop has anyway. In a while loop, that is the condition's."""
        x, stops = extreme.tensor, self.stops
        shapes = [y.type.shape for y in self.body.results[: 1 if stops else None]]
        ranks = [len(shape) for shape in shapes if x.type.shape[: len(shape)] == shape]
        x = self.inside.reduced(extreme.fn, x, max(ranks, default=0 if stops else x.type.rank))
        return self.inside.spread(x, shapes[0]) if stops else x

    def _is_monotone(self, condition: Size) -> bool:
        """Whether it is made of lower bounds on least elements, and upper bounds on greatest."""
        if not symbols_of(condition) & self.extremes.keys():
            return True
        if not isinstance(condition, Call):
            return False
        if condition.function in ("min", "max"):
            return all(map(self._is_monotone, condition.arguments))
        return condition.function in ("lt", "le") and all(
            not symbols_of(side) & self.extremes.keys()
            or (isinstance(side, Symbol) and self.extremes[side].fn == fn)
            for side, fn in zip(condition.arguments, ("max", "min"), strict=True)
        )

    def _holds(self, condition: Size, latest: dict[Symbol, Value]) -> Value:
        """A monotone condition, for each element of a step."""
        value = self.inside.value

        def number(x: Size) -> Value:
            if isinstance(x, Symbol) and x in latest:
                return value("cast", latest[x], dtype=I64)
            return value("size", value=x)

        if not isinstance(condition, Call) or not condition.symbols & latest.keys():
            return value("cast", number(condition), dtype=BOOL)
        if condition.function in ("lt", "le"):
            fn = "less" if condition.function == "lt" else "less_equal"
            return value("map", *map(number, condition.arguments), fn=fn)
        fn = "bitwise_and" if condition.function == "min" else "bitwise_or"
        parts = (self._holds(part, latest) for part in condition.arguments)
        return reduce(lambda x, y: value("map", x, y, fn=fn), parts)


def _extreme(reading: Operation) -> _Extreme:
    """What an op reads, if it only names the least or the greatest element of a tensor."""
    op = reading.operands[0].producer
    if reading.results or not op or op.name != "reduce" or op["fn"] not in ("min", "max"):
        raise NeedsHost(_DEPENDS_ON_DATA)
    return _Extreme(op["fn"], op.operands[0])
