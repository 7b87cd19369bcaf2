"""Interned integer expressions, the common language of sizes and indices.

An expression is a polynomial whose variables are atoms: symbols, and calls such as `min(n, 10)`.
Equal expressions are the same object, a constant is a plain `int`, and every expression knows a
range that holds its value. This module keeps that normal form; `sizes` reasons about it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar
from weakref import WeakValueDictionary

from .limits import MAX_SIZE_DEPTH, MAX_SIZE_TEXT

Size: TypeAlias = "int | Expr"
Monomial: TypeAlias = "tuple[Expr, ...]"
Terms: TypeAlias = "dict[Monomial, int]"
_E = TypeVar("_E", bound="Expr")

#: No axis is longer. The headroom keeps sums of a few sizes inside 64 bits.
MAX_SIZE = 2**60

_interned: WeakValueDictionary[object, Any] = WeakValueDictionary()


class Expr:
    """A value that is not known until run time, between `lo` and `hi` inclusive."""

    __slots__ = ("__weakref__", "depth", "hi", "lo", "symbols", "text")
    #: How deeply calls nest in it.
    depth: int
    lo: int
    hi: int
    symbols: frozenset[Symbol]
    text: str

    def __repr__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError(f"the value of {self} is not known until run time")

    def __add__(self, other: Size) -> Size:
        return total((self, other))

    __radd__ = __add__

    def __neg__(self) -> Size:
        return self * -1

    def __sub__(self, other: Size) -> Size:
        return self + -other

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        return _times(self, other)

    __rmul__ = __mul__


class Symbol(Expr):
    """A named integer. One with a `limit` is an index, and is below that size."""

    __slots__ = ("limit",)
    limit: Size | None

    def __bool__(self) -> bool:
        """`if axis:` asks whether there is an axis. Testing any other expression is a mistake."""
        return self.limit is not None or super().__bool__()


class LoopCounter(Symbol):
    """The number of a loop's step, which exists only inside the loop, where it is below `count`."""

    __slots__ = ("count",)
    count: Size


class Call(Expr):
    """One of the functions in `sizes.FUNCTIONS`, applied to arguments that it cannot simplify."""

    __slots__ = ("arguments", "function")
    function: str
    arguments: tuple[Size, ...]


class Sum(Expr):
    """Any polynomial but a constant or a lone atom."""

    __slots__ = ("terms",)
    terms: Terms


def symbol(name: str, lo: int = 0, hi: int = MAX_SIZE, limit: Size | None = None) -> Symbol:
    def fill(new: Symbol) -> None:
        new.lo, new.hi, new.text, new.limit = lo, hi, name, limit
        new.symbols, new.depth = frozenset([new]), 0

    return _intern(Symbol, (name, lo, hi, limit), fill)


def index(name: str, limit: Size) -> Symbol:
    """A symbol that runs over `range(limit)`."""
    return symbol(name, 0, max(bounds(limit)[1] - 1, 0), limit)


def loop_counter(name: str, count: Size) -> LoopCounter:
    def fill(new: LoopCounter) -> None:
        new.lo, new.hi = 0, max(min(bounds(count)[1], 2**63 - 1) - 1, 0)
        new.text, new.limit, new.count = name, None, count
        new.symbols, new.depth = frozenset([new]), 0

    return _intern(LoopCounter, (name, count), fill)


def call(function: str, arguments: Iterable[Size], lo: int, hi: int) -> Size:
    arguments = tuple(arguments)

    def fill(new: Call) -> None:
        new.function, new.arguments, new.lo, new.hi = function, arguments, lo, hi
        new.symbols = symbols_of(*arguments)
        new.depth = 1 + max((x.depth for x in arguments if isinstance(x, Expr)), default=0)
        new.text = f"{function}({', '.join(map(str, arguments))})"

    return lo if lo == hi else _intern(Call, (function, arguments), fill)


def polynomial(unsorted: Terms) -> Size:
    kept = [(monomial, factor) for monomial, factor in unsorted.items() if factor]
    kept.sort(key=lambda term: (not term[0], term[1] < 0, -len(term[0]), str(term[0])))
    if not kept or not kept[0][0]:
        return kept[0][1] if kept else 0
    if len(kept) == 1 and kept[0][1] == 1 and len(kept[0][0]) == 1:
        return kept[0][0][0]

    def fill(new: Sum) -> None:
        new.terms = dict(kept)
        ranges = [_term_bounds(*term) for term in kept]
        new.lo, new.hi = sum(lo for lo, _ in ranges), sum(hi for _, hi in ranges)
        new.symbols = symbols_of(*(atom for monomial, _ in kept for atom in monomial))
        new.depth = max(atom.depth for monomial, _ in kept for atom in monomial)
        new.text = " + ".join(_term_text(*term) for term in kept).replace("+ -", "- ")

    return _intern(Sum, tuple(kept), fill)


def terms(x: Size) -> Terms:
    """The factor of each product of atoms. The constant term's key is `()`."""
    if isinstance(x, int):
        return {(): x} if x else {}
    return x.terms if isinstance(x, Sum) else {(x,): 1}


def total(parts: Iterable[Size]) -> Size:
    merged: Terms = {}
    for part in parts:
        for monomial, factor in terms(part).items():
            merged[monomial] = merged.get(monomial, 0) + factor
    return polynomial(merged)


@lru_cache(maxsize=4096, typed=True)
def _times(x: Expr, y: Size) -> Size:
    if len(terms(x)) * len(terms(y)) > MAX_SIZE_TEXT:
        raise _too_complicated(x)
    product: Terms = {}
    for left, a in terms(x).items():
        for right, b in terms(y).items():
            monomial = tuple(sorted(left + right, key=str))
            product[monomial] = product.get(monomial, 0) + a * b
    return polynomial(product)


def product(factors: Iterable[Size]) -> Size:
    result: Size = 1
    for factor in factors:
        result = result * factor
    return result


def bounds(x: Size) -> tuple[int, int]:
    return (x, x) if isinstance(x, int) else (x.lo, x.hi)


def symbols_of(*sizes: Size) -> frozenset[Symbol]:
    return frozenset().union(*(x.symbols for x in sizes if isinstance(x, Expr)))


def may_overflow(x: Size) -> bool:
    """Proofs assume exact arithmetic, so they say nothing of a size with a part that wraps."""
    atoms = (atom for monomial in terms(x) for atom in monomial)
    parts = (part for atom in atoms if isinstance(atom, Call) for part in atom.arguments)
    lo, hi = bounds(x)
    return lo < -(2**63) or hi >= 2**63 or any(map(may_overflow, parts))


def within_limits(x: Size) -> Size:
    """For each size that a program makes. Each step could double its length."""
    if isinstance(x, int):
        if x.bit_length() > 1024:
            raise OverflowError(f"a size of {x.bit_length()} bits overflows 64 bits")
    elif len(x.text) > MAX_SIZE_TEXT or x.depth > MAX_SIZE_DEPTH:
        raise _too_complicated(x)
    elif max(x.hi, -x.lo).bit_length() > 8192:
        raise OverflowError(f"the size {x.text[:40]}... has too many factors")
    return x


def _too_complicated(x: Expr) -> ValueError:
    return ValueError(
        f"the size {x.text[:40]}... is too complicated: a size has at most {MAX_SIZE_TEXT:,} "
        f"characters, and {MAX_SIZE_DEPTH} calls within calls"
    )


def _intern(kind: type[_E], key: object, fill: Callable[[_E], None]) -> _E:
    found: _E | None = _interned.get((kind, key))
    if found is None:
        fill(new := kind())
        found = _interned.setdefault((kind, key), new)
    return found


def _term_bounds(monomial: Monomial, factor: int) -> tuple[int, int]:
    lo = hi = factor
    for atom in monomial:
        corners = [lo * atom.lo, lo * atom.hi, hi * atom.lo, hi * atom.hi]
        lo, hi = min(corners), max(corners)
    return lo, hi


def _term_text(monomial: Monomial, factor: int) -> str:
    if not monomial:
        return str(factor)
    return {1: "", -1: "-"}.get(factor, f"{factor} * ") + " * ".join(map(str, monomial))
