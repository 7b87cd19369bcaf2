"""Upper bounds on the sizes within a nest, in terms of what is known before it begins."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from copy import copy

from ....ir.expr import (
    Call,
    Expr,
    LoopCounter,
    Size,
    Symbol,
    bounds,
    product,
    symbols_of,
    terms,
    total,
)
from ....ir.facts import margin
from ....ir.shapes import Shape
from ....ir.sizes import floordiv, le, maximum, minimum, select
from ...kernel_ir.kernel import Count
from ...kernel_ir.nodes import limit
from ...kernel_ir.plan import Definition, Launch, Let, Read, Repeat, Step, Total, flattened

#: A greater bound that comes only from a dtype's range says nothing of the size in practice.
_LOOSEST = 1 << 16
#: How many calls in a sum are split into their cases together. The work doubles with each.
_SPLITS = 6


class Extents:
    """Bounds are None where a size depends on data, and nothing limits it."""

    def __init__(self, nest: Step) -> None:
        steps = list(flattened([nest]))
        controls = (x.control for x in steps if isinstance(x, Repeat))
        #: The symbols that the nest defines.
        self.own = {x.symbol for x in steps if isinstance(x, Definition)}
        self.own |= {x for x in controls if isinstance(x, LoopCounter)}
        self._values = {x.symbol: x.value for x in steps if isinstance(x, Let)}
        self._selections = {
            limit(x.kernel.kind.position): product(map(limit, x.kernel.axes))
            for x in steps
            if isinstance(x, Launch) and isinstance(x.kernel.kind, Count)
        }
        self._data = {x.symbol for x in steps if isinstance(x, Read)}
        for symbol, sizes in self._derivations(steps):
            self._data |= {symbol} if self.depends_on_data(*sizes) else set()

    def _derivations(self, steps: list[Step]) -> Iterator[tuple[Symbol, Shape]]:
        """Each symbol that follows from other sizes or is bounded by them, in order."""
        for step in steps:
            match step:
                case Let(symbol, value):
                    yield symbol, (value,)
                case Total(symbol) if symbol in self._selections:
                    yield symbol, (self._selections[symbol],)
                case Repeat(control=LoopCounter() as counter):
                    yield counter, step.span

    def given(self, known: set[Symbol]) -> Extents:
        """Bounds that may be in terms of these symbols too."""
        new = copy(self)
        new.own = self.own - known
        return new

    def depends_on_data(self, *sizes: Size) -> bool:
        """On a number that the nest reads from memory."""
        return not self._data.isdisjoint(symbols_of(*sizes))

    def varies(self, x: Size) -> bool:
        return isinstance(x, Expr) and any(s in self.own or s.limit is not None for s in x.symbols)

    def elements(self, shape: Iterable[Size]) -> Size | None:
        """The most that there are."""
        sizes = _all_known(map(self.upper, shape))
        return None if sizes is None else product(maximum(x, 0) for x in sizes)

    def upper(self, x: Size, splits: int = _SPLITS) -> Size | None:
        if not self.varies(x):
            return x
        if splits and (term := self._term_with_cases(x)):
            found = self._by_cases(x, *term, splits - 1)
        else:
            parts = _all_known(self._term(*term) for term in terms(x).items())
            found = None if parts is None else total(parts)
        return bounds(x)[1] if found is None and bounds(x)[1] <= _LOOSEST else found

    def _term_with_cases(self, x: Size) -> tuple[Expr, int] | None:
        """Those that need every case go first, so that `min(i + 3, n) - min(i, n)` gives 3."""
        lone = ((atoms[0], factor) for atoms, factor in terms(x).items() if len(atoms) == 1)
        found = (term for term in lone if self.varies(term[0]) and self._cases(term[0]))
        return min(found, key=lambda term: _needs_one_case(*term), default=None)

    def _cases(self, atom: Expr) -> tuple[Size, ...]:
        """It equals one of them."""
        match atom:
            case Call(function="min" | "max"):
                return atom.arguments
            case Call(function="select"):
                return atom.arguments[1:]
            case Symbol() if atom in self._values:
                return (self._values[atom],)
        return ()

    def _by_cases(self, x: Size, atom: Expr, factor: int, splits: int) -> Size | None:
        found = [self.upper(x + factor * (case - atom), splits) for case in self._cases(atom)]
        if _needs_one_case(atom, factor):
            known = [bound for bound in found if bound is not None]
            return minimum(*known) if known else None
        if (each := _all_known(found)) is None:
            return None
        if isinstance(atom, Call) and atom.function == "select":
            slack = margin(atom.arguments[0])  # Such as asks whether an index is negative.
            if slack is not None and (most := self.upper(slack)) is not None:
                return select(le(0, most), maximum(*each), each[1])
        return maximum(*each)

    def _term(self, atoms: tuple[Expr, ...], factor: int) -> Size | None:
        varying = [x for x in atoms if self.varies(x)]
        coefficient = product([factor, *(x for x in atoms if not self.varies(x))])
        low, high = bounds(coefficient)
        if not varying:
            return coefficient
        if low < 0 < high or (len(varying) > 1 and any(x.lo < 0 for x in varying)):
            return None
        ends = _all_known(map(self._greatest if high > 0 else self._least, varying))
        if ends is None:
            return None
        return coefficient * product(maximum(x, 0) if len(ends) > 1 else x for x in ends)

    def _greatest(self, atom: Expr) -> Size | None:
        match atom:
            case _ if self._cases(atom):
                return self.upper(atom)
            case LoopCounter(count=end) | Symbol(limit=end) if end is not None:
                found = self.upper(end - 1)
            case Symbol() if atom in self._selections:
                found = self.upper(self._selections[atom])
            case Call(function="floordiv", arguments=(x, int(divisor))):
                found = None if (most := self.upper(x)) is None else floordiv(most, divisor)
            case Call(function="floordiv", arguments=(x, _)) if atom.lo >= 0:
                found = self.upper(x)
            case Call(function="mod", arguments=(_, divisor)):
                found = self.upper(maximum(divisor - 1, 0))
            case _:
                found = None
        return atom.hi if found is None and atom.hi <= _LOOSEST else found

    def _least(self, atom: Expr) -> Size | None:
        if self._cases(atom):
            return None if (most := self.upper(-atom)) is None else -most
        return atom.lo if atom.lo >= -_LOOSEST else None


def _needs_one_case(atom: Expr, factor: int) -> bool:
    """Whether the term is at most what it is in each of its cases."""
    return isinstance(atom, Call) and atom.function == ("min" if factor > 0 else "max")


def _all_known(sizes: Iterable[Size | None]) -> list[Size] | None:
    known = []
    for size in sizes:
        if size is None:
            return None
        known.append(size)
    return known
