"""A condition whose arithmetic overflows does not hold, in a thread as on the host."""

from __future__ import annotations

from functools import reduce

from ....ir.expr import Call, Expr, Size, bounds, may_overflow, terms
from ..emitter import Emitter


def emit_condition(e: Emitter, condition: Size) -> str:
    """It gives a bool."""
    if not may_overflow(condition):
        return f"bool({e.index(condition)})"
    checked = _Checked(e)
    return f"holds({checked(condition)}, {checked.overflowed})"


class _Checked:
    def __init__(self, e: Emitter) -> None:
        self._e, self.overflowed = e, e.w.let("overflowed", "bool(0)")
        self._known: dict[Expr, str] = {}

    def __call__(self, x: Size) -> str:
        if not may_overflow(x) or (isinstance(x, Expr) and x.symbols == {x}):
            return self._e.index(x)
        if isinstance(x, int):
            self._note("bool(1)")
            return self._e.index(x)
        if x not in self._known:
            self._known[x] = self._call(x) if isinstance(x, Call) else self._polynomial(x)
        return self._known[x]

    def _call(self, call: Call) -> str:
        arguments = list(map(self, call.arguments))
        if call.function == "floordiv" and bounds(call.arguments[1])[0] < 0:
            x, y = arguments
            self._note(f"bitwise_and(equal({x}, {-(2**63)}), equal({y}, -1))")
        return self._e.w.let("size", self._e.call(call, arguments))

    def _polynomial(self, x: Expr) -> str:
        """In the order of `Integers`, so that the same partial results must fit."""
        summands = []
        for monomial, factor in sorted(terms(x).items(), key=lambda term: self._depth(*term[0])):
            factors = [self(factor)] if factor != 1 or not monomial else []
            factors += map(self, sorted(monomial, key=self._depth))
            summands.append(reduce(lambda x, y: self._arithmetic("multiply", x, y), factors))
        return reduce(lambda x, y: self._arithmetic("add", x, y), summands)

    def _depth(self, *atoms: Expr) -> int:
        """The host's symbols come before the thread's, and constants before both."""
        depths = {symbol: n for n, symbol in enumerate(self._e.symbols, 1)}
        return max((depths.get(s, 0) for atom in atoms for s in atom.symbols), default=-1)

    def _arithmetic(self, operation: str, x: str, y: str) -> str:
        result, flag = self._e.w.name("size"), self.overflowed
        self._e.w.line(f"{result}, {flag} = checked_{operation}({x}, {y}, {flag})")
        return result

    def _note(self, overflows: str) -> None:
        self._e.w.line(f"{self.overflowed} = bitwise_or({self.overflowed}, {overflows})")
