"""Simplifies sizes under conditions that are known to hold at some point of a program."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from .expr import (
    Call,
    Size,
    Symbol,
    bounds,
    call,
    may_overflow,
    product,
    symbol,
    symbols_of,
    terms,
    total,
)
from .sizes import FUNCTIONS, is_condition, provably_le, substitute

#: Only the latest so many facts about a size's symbols are tried, besides those of just that size.
_MOST_TRIED = 12


def conjuncts(condition: Size) -> Iterator[Size]:
    if isinstance(condition, Call) and condition.function == "min":
        for part in condition.arguments:
            yield from conjuncts(part)
    elif condition != 1:
        yield condition


def margin(condition: Size) -> Size | None:
    """For an inequality, the size that is not negative exactly when it holds."""
    if not isinstance(condition, Call) or condition.function not in ("le", "lt"):
        return None
    low, high = condition.arguments
    return high - low - (condition.function == "lt")


def calls_in(x: Size) -> Iterator[Call]:
    """The outer ones first."""
    for atom in dict.fromkeys(atom for monomial in terms(x) for atom in monomial):
        if isinstance(atom, Call):
            yield atom
            for argument in atom.arguments:
                yield from calls_in(argument)


@lru_cache(maxsize=4096)
def _varying(x: Size) -> Size:
    return x - terms(x).get((), 0)


class Facts(NamedTuple):
    nonnegative: tuple[Size, ...] = ()

    def given(self, *sizes: Size) -> Facts:
        """That none of these is negative."""
        return Facts((*self.nonnegative, *sizes))

    def assuming(self, condition: Size) -> Facts:
        return self.given(*(x for x in map(margin, conjuncts(condition)) if x is not None))

    @lru_cache(maxsize=4096)  # noqa: B019
    def simplified(self, x: Size) -> Size:
        """Proofs assume exact arithmetic, so a call whose arguments may overflow is kept."""
        if isinstance(x, int | Symbol) or not x.depth:
            return x
        if not isinstance(x, Call):
            return total(n * product(map(self.simplified, atoms)) for atoms, n in terms(x).items())
        slack, arguments = margin(x), tuple(map(self.simplified, x.arguments))
        if not all(map(self.is_exact, arguments)):
            return call(x.function, arguments, x.lo, x.hi)
        if slack is not None:
            slack = arguments[1] - arguments[0] - (x.function == "lt")
            if self._holds_in_each_case(slack):
                return 1
            if self._holds(-slack - 1):
                return 0
        elif not all(map(self._fits, arguments)):
            return call(x.function, arguments, x.lo, x.hi)
        elif (decided := self._decided(x, arguments)) is not None:
            return decided
        return x if arguments == x.arguments else FUNCTIONS[x.function][0](*arguments)

    def _decided(self, x: Call, arguments: tuple[Size, ...]) -> Size | None:
        """What it is with these arguments, if the facts tell which of them is the greater."""
        a, b = arguments[:2]
        if x.function == "eq" and (self._holds(a - b - 1) or self._holds(b - a - 1)):
            return 0
        if x.function == "mod" and self._holds(a) and self._holds(b - a - 1):
            return a
        if x.function in ("min", "max") and not all(map(is_condition, arguments)):
            kept, sign = list(arguments), 1 if x.function == "min" else -1
            for n in reversed(range(len(kept))):
                if any(self._holds(sign * (kept[n] - y)) for y in kept[:n] + kept[n + 1 :]):
                    del kept[n]
            return FUNCTIONS[x.function][0](*kept) if len(kept) < len(arguments) else None
        return None

    def _holds(self, slack: Size) -> bool:
        symbols = symbols_of(slack)
        related = [x for x in self.nonnegative if not symbols.isdisjoint(symbols_of(x))]
        varying = _varying(slack)
        alike = (x for x in related if _varying(x) is varying)
        return any(provably_le(x, slack) for x in [0, *alike, *reversed(related[-_MOST_TRIED:])])

    def _holds_in_each_case(self, slack: Size) -> bool:
        """The cases are those of one `select`, such as wraps a negative index."""
        if self._holds(slack):
            return True
        choices = (margin(x.arguments[0]) for x in calls_in(slack) if x.function == "select")
        if (choice := next((x for x in choices if x is not None), None)) is None:
            return False
        cases = self.given(choice), self.given(-choice - 1)
        return all(case._holds(case.simplified(slack)) for case in cases)

    @lru_cache(maxsize=4096)  # noqa: B019
    def _fits(self, x: Size) -> bool:
        low, high = self._bounds(x)
        return (low >= -(2**63) or self._holds(x + 2**63)) and (
            high < 2**63 or self._holds(2**63 - 1 - x)
        )

    def _bounds(self, x: Size) -> tuple[int, int]:
        """With what is known of each symbol alone."""
        narrow: dict[Symbol, Size] = {}
        for name in symbols_of(x) if may_overflow(x) else ():
            lows = (-n for fact in self.nonnegative if isinstance(n := fact - name, int))
            highs = (n for fact in self.nonnegative if isinstance(n := fact + name, int))
            low, high = max([name.lo, *lows]), min([name.hi, *highs])
            if low <= high and (low, high) != bounds(name):
                narrow[name] = symbol(str(name), low, high)
        return bounds(substitute(x, narrow))

    def is_exact(self, x: Size) -> bool:
        """Whether only its outermost sums and products could wrap, which does them no harm."""
        return all(self._fits(argument) for call in calls_in(x) for argument in call.arguments)
