"""Runs the body of a loop symbolically, to find the effect of one step.

A store is forwarded to the loads after it. Both sides of a branch run, and each place that they
write gets a select, so their checks of sizes must hold whichever is taken. Those become
assumptions. A check of data is a value like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import NoReturn

from ...ir.expr import Size, Symbol, symbols_of
from ...ir.facts import Facts, conjuncts
from ...ir.sizes import any_of, lt
from ..kernel_ir import nodes as k
from ..kernel_ir.nodes import Buffer, Index, Load, Loop, Node, Reduce, limit
from ..kernel_ir.plan import Allocate, Check, Conditional, Launch, Let, Read, Release, Repeat, Step
from .dependence import fields_apart
from .effects import NEVER, OVERFLOWS, Effect, Obstacle, Place, Write, either
from .size_nodes import size_node, truth

_DEPENDS_ON_DATA = "an index or a size in it depends on its data"


def _refuse(loop: Repeat) -> NoReturn:
    raise Obstacle("a branch in it holds a loop")


class Execution:
    def __init__(self, facts: Facts, effect_of: Callable[[Repeat], Effect] = _refuse) -> None:
        """`effect_of` is for inner loops."""
        self.effect, self._facts, self._effect_of = Effect(), facts, effect_of
        #: What each `Read` has named.
        self._named: dict[Symbol, Node] = {}
        self._branches = 0

    def run(self, steps: Iterable[Step]) -> Effect:
        for step in steps:
            self.step(step)
        return self.effect

    def step(self, step: Step) -> None:
        match step:
            case Allocate(buffer) | Release(buffer) if not buffer.shape:
                self.effect.writes.pop(Place(buffer, 0), None)
            case Allocate() | Release():
                raise Obstacle("each step makes an array")
            case Read(symbol, buffer):
                self._named[symbol] = self.scalar(buffer)
            case Let():
                raise Obstacle("an inner loop is split at its borders, or a size in it is long")
            case Check(condition):
                self._check(condition)
            case Conditional(condition, then, otherwise):
                self._branch(self.scalar(condition), then, otherwise)
            case Repeat():
                self._apply(self._effect_of(step))
            case Launch(kernel) if kernel.is_pointwise:
                writes = {
                    Place(x.buffer, x.offset): Write(kernel.axes, x.value) for x in kernel.stores
                }
                self._apply(Effect(writes, ops=kernel.ops))
            case _:
                raise Obstacle("a step sorts, scans, selects, scatters or changes a length")

    def scalar(self, buffer: Buffer) -> Node:
        return self._load(Place(buffer, 0).content)

    def _check(self, condition: Size) -> None:
        for part in conjuncts(condition):
            if not self._is_data(part):
                self.effect.assumptions.append(part)
            elif not symbols_of(part) <= self._named.keys():
                raise Obstacle(_DEPENDS_ON_DATA)
            else:
                self._rule_out_overflow(part)
                holds = truth(size_node(part, self._named))
                self.effect.fails = either(self.effect.fails, k.apply("bitwise_invert", holds))

    def _rule_out_overflow(self, condition: Size) -> None:
        if self._facts.is_exact(condition):
            return
        names = sorted(symbols_of(condition), key=str)
        for most in 2**61, 2**30:
            if self._facts.given(*(most + n * x for x in names for n in (1, -1))).is_exact(
                condition
            ):
                for x in names:
                    is_huge = truth(size_node(any_of(lt(x, -most), lt(most, x)), self._named))
                    self.effect.fails = either(self.effect.fails, is_huge)
                self.effect.bounded += names
                return
        raise Obstacle(OVERFLOWS)

    def _branch(self, condition: Node, *sides: list[Step]) -> None:
        before = self.effect
        self._branches += 1
        taken = []
        for steps in sides:
            self.effect = replace(before, writes=dict(before.writes), fails=NEVER, ops=())
            taken.append(self.run(steps))
        self._branches -= 1
        self.effect = before

        def chosen(x: Node, y: Node) -> Node:
            return x if x is y else k.apply("where", condition, x, y)

        for place in taken[0].writes | taken[1].writes:
            x, y = (side.writes.get(place) or Write((), place.content, True) for side in taken)
            before.assumptions += self._apart(place, x.axes)
            value = chosen(x.value, y.value)
            before.writes[place] = Write(x.axes, value, x.is_speculative or y.is_speculative)
        before.fails = either(before.fails, chosen(taken[0].fails, taken[1].fails))
        before.ops += taken[0].ops + taken[1].ops

    def _apply(self, new: Effect) -> None:
        """That of a kernel or of an inner loop, whose loads see the writes so far."""
        old, loops = self.effect, [x for x in new.nodes() if isinstance(x, Reduce | Loop)]
        axes = [axis for x in (*loops, *new.writes.values()) for axis in x.axes]
        if axes and self._branches:
            raise Obstacle("a branch in it holds a loop or an array statement")
        if old.fails is not NEVER and any(isinstance(x, Loop) and x.stops for x in loops):
            raise Obstacle("a while loop in it might not end after a failed check")
        offsets = [*(x.offset for x in new.writes), *(x.index for x in new.loads())]
        if self._is_data(*offsets, *map(limit, axes), *new.assumptions):
            raise Obstacle(_DEPENDS_ON_DATA)
        new = new.rewritten(k.rewriting(self._resolved))
        for place, write in new.writes.items():
            last = old.writes.get(place, write)
            if last.axes != write.axes:
                raise Obstacle("it writes an array in parts that overlap")
            old.assumptions += self._apart(place, write.axes)
            old.writes[place] = write._replace(
                is_speculative=write.is_speculative and last.is_speculative
            )
        old.assumptions += new.assumptions
        old.bounded += new.bounded
        old.fails, old.ops = either(old.fails, new.fails), old.ops + new.ops

    def _resolved(self, node: Node) -> Node:
        if isinstance(node, Index) and self._is_data(node.index):
            if node.lookups:
                raise Obstacle(_DEPENDS_ON_DATA)
            return size_node(node.index, self._named)
        return self._load(node) if isinstance(node, Load) else node

    def _load(self, node: Node) -> Node:
        assert isinstance(node, Load)
        place = Place(node.buffer, node.index)
        if node.lookups and any(x.buffer is node.buffer for x in self.effect.writes):
            raise Obstacle(_DEPENDS_ON_DATA)
        self.effect.assumptions += self._apart(place, k.loop_variables(node.index))
        return self.effect.writes[place].value if place in self.effect.writes else node

    def _apart(self, place: Place, axes: Iterable[Symbol]) -> list[Size]:
        """That it is one of the places written so far, or meets none of them."""
        others = [x for x in self.effect.writes if x.buffer.memory is place.buffer.memory]
        if any(x.buffer is not place.buffer for x in others):
            raise Obstacle("it writes an array in parts that overlap")
        return [*fields_apart([place.offset, *(x.offset for x in others)], [*axes])]

    def _is_data(self, *sizes: Size) -> bool:
        return not symbols_of(*sizes).isdisjoint(self._named)
