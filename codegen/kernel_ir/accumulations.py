"""Turns the states that a loop only accumulates into reductions, for lanes and threads to share."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...ir import dtypes
from ...ir.dtypes import BOOL, I64
from ...ir.expr import Symbol
from ...ir.scalar import REDUCTIONS
from . import nodes as k
from .kernel import Kernel, Parallel, Recurrence
from .nodes import Apply, Const, Final, Loop, Node, Reduce, State


class _Monoid(NamedTuple):
    """An associative way for a state to take in a term."""

    reduction: str
    #: The scalar op that does it, or "" for Python's `min` and `max`, which keep the state unless
    #: the term beats it.
    fn: str

    def combined(self, state: Node, term: Node) -> Node:
        if self.fn:
            return k.apply(self.fn, state, term)
        pair = (term, state) if self.reduction == "min" else (state, term)
        return k.apply("where", k.apply("less", *pair), term, state)

    def identity(self, dtype: dtypes.DType) -> Node:
        return k.const(dtype, REDUCTIONS[self.reduction].identity(dtype))


_SUM = _Monoid("sum", "add")
_ORDERED = [
    _Monoid(x, fn) for x, name in (("min", "minimum"), ("max", "maximum")) for fn in (name, "")
]
_LOGICAL = [_Monoid("max", "bitwise_or"), _Monoid("min", "bitwise_and")]


def as_reductions(kernel: Kernel, free: Collection[Symbol], is_alone: bool) -> Kernel:
    """The loops over the `free` axes may take their terms in any order.

    Unless it `is_alone` in running them, each goes or none does: another kernel might add in
    another order, and take other branches.
    """

    def change(node: Node) -> Node:
        if isinstance(node, Final) and node.loop.axis in free and (last := reduced(node.loop)):
            return last[node.number]
        return node

    if not kernel.stores_at_steps():
        whole = replace(kernel, kind=Parallel()).rewritten(k.rewriting(change))
        if not any(isinstance(x, Loop | State) for x in k.walk(whole.roots)):
            return whole
    if not is_alone:
        return kernel
    assert isinstance(kernel.kind, Recurrence)
    free = set(free) - {kernel.kind.loop.axis}
    return kernel.rewritten(k.rewriting(change))


def reduced(loop: Loop) -> list[Node] | None:
    """The last value of each state from a reduction, if all of them have one."""
    found = [_reduced(loop, n) for n in range(len(loop.states))]
    return [x for x in found if x] if all(found) and not loop.stops else None


def _reduced(loop: Loop, n: int) -> Node | None:
    if dtypes.is_half(dtype := loop.states[n].dtype):
        return None
    for monoid in _LOGICAL if dtype == BOOL else [_SUM, *_ORDERED * (dtype.kind != "c")]:
        if term := _Terms(loop, loop.states[n], monoid).of(loop.next[n]):
            return monoid.combined(loop.first[n], _over(loop.axis, monoid, term))
    return None


def nested(fn: str, axis: Symbol, term: Node) -> Node:
    """One reduction, where `term` is one of the same kind."""
    if isinstance(term, Reduce) and term.fn == fn and not term.dot:
        return k.reduce(fn, (axis, *term.axes), term.body)
    return k.reduce(fn, (axis,), term)


def _over(axis: Symbol, monoid: _Monoid, term: Node) -> Node:
    extreme = nested(monoid.reduction, axis, term)
    if monoid.fn or term.dtype.kind != "f" or _has_one_zero(term):
        return extreme
    # The two zeros tie, and Python keeps the first.
    zero, minus_zero = k.const(term.dtype, 0.0), k.const(term.dtype, -0.0)
    key = k.apply("add", k.index_value(2 * axis, {}), k.cast(k.apply("signbit", term), I64))
    keys = k.apply("where", k.apply("equal", term, zero), key, k.const(I64, 2**63 - 1))
    is_minus = k.cast(k.apply("bitwise_and", k.reduce("min", [axis], keys), k.const(I64, 1)), BOOL)
    first = k.apply("where", is_minus, minus_zero, zero)
    return k.apply("where", k.apply("equal", extreme, zero), first, extreme)


def _has_one_zero(node: Node) -> bool:
    """Whether it is surely never -0.0."""
    if isinstance(node, Const):
        return node.value != 0 or not np.signbit(node.value.real)
    if isinstance(node, Reduce):
        return node.fn == "sum" or (node.fn in ("min", "max") and _has_one_zero(node.body))
    if not isinstance(node, Apply):
        return False
    match node.fn, *node.operands:
        case "abs" | "exp" | "hypot", *_:
            return True
        case "multiply", x, y:
            return x is y
        case "add" | "multiply_add", *_, Node() as y:
            return _has_one_zero(y) or (node.fn == "add" and _has_one_zero(node.operands[0]))
        case "sqrt" | "cast", Node() as x:
            return x.dtype.kind in "biu" or (node.fn == "sqrt" and _has_one_zero(x))
        case "where", _, Node() as x, Node() as y:
            return _has_one_zero(x) and _has_one_zero(y)
    return False


class _Terms:
    """What a step combines into one state, if no state affects that."""

    def __init__(self, loop: Loop, state: Node, monoid: _Monoid) -> None:
        self._state, self._monoid, self._nothing = state, monoid, monoid.identity(state.dtype)
        self._terms: dict[Node, Node | None] = {state: self._nothing}
        self._bound = set(loop.states)
        for node in k.walk(loop.next):
            if not self._bound.isdisjoint(node.operands):
                self._bound.add(node)

    def of(self, node: Node) -> Node | None:
        if node not in self._terms:
            is_candidate = isinstance(node, Apply) and node in self._bound
            self._terms[node] = self._found(node) if is_candidate else None
        return self._terms[node]

    def _found(self, node: Node) -> Node | None:
        assert isinstance(node, Apply)
        is_sum = self._monoid is _SUM
        match node.fn, *node.operands:
            case fn, Node() as x, Node() as y if fn == self._monoid.fn:
                return self._then(x, y) or self._then(y, x)
            case "subtract", Node() as x, Node() as y if is_sum and y not in self._bound:
                return self._then(x, k.apply("negative", y))
            case "multiply_add", Node() as a, Node() as b, Node() as x if is_sum:
                return (
                    self._then(x, k.apply("multiply", a, b))
                    if self._bound.isdisjoint([a, b])
                    else None
                )
            case "where", Node() as condition, Node() as x, Node() as y:
                if condition not in self._bound:
                    first, second = self.of(x), self.of(y)
                    return first and second and k.apply("where", condition, first, second)
                if not self._monoid.fn and node is self._monoid.combined(y, x):
                    return self._then(y, x)
        return None

    def _then(self, before: Node, term: Node) -> Node | None:
        if term in self._bound or not (rest := self.of(before)):
            return None
        if not self._monoid.fn and term.dtype.kind == "f":  # A NaN beats nothing.
            term = k.apply("where", k.apply("isnan", term), self._nothing, term)
        return term if before is self._state else self._monoid.combined(rest, term)
