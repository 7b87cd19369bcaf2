"""A size as a piecewise quasi-affine function of one quantity, its base.

Slices and joins make nests of `min`, `max` and `floordiv` around the length of an axis. However
deep a nest is, it has few pieces, and from those `sizes` decides comparisons and spells it afresh.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple, TypeAlias

from .expr import Call, Expr, Size, Terms, polynomial, terms
from .quasi_affine import Formula, IrregularError, enclosure, line, quotient, signs, weighted_sum

_MOST_PIECES = 128


class Piece(NamedTuple):
    """The function is `formula` where its base is from `first` to `last`."""

    first: int
    last: int
    formula: Formula


Pieces: TypeAlias = "Sequence[Piece]"


class Piecewise(NamedTuple):
    #: A symbol, or whatever else has no such form, as `n + m` and `min(n, m)` have none.
    base: Expr
    pieces: Pieces


@lru_cache(maxsize=4096)
def piecewise(x: Expr) -> Piecewise:
    parts = x.arguments if isinstance(x, Call) else _calls_in(x)
    if bases := [piecewise(part).base for part in parts if isinstance(part, Expr)]:
        base = max(bases, key=lambda base: len(base.text))
        try:
            return Piecewise(base, _call(x, base) if isinstance(x, Call) else _sum(x, base))
        except IrregularError:
            pass
    base = _primitive(x)
    return Piecewise(base, _multiple(x, base))


def is_nonnegative(x: Expr) -> bool | None:
    """Whether that holds for every value in the range of its base, or None if we cannot tell."""
    pieces = piecewise(x).pieces
    if any(f.at(a) < 0 or f.at(b) < 0 for a, b, f in pieces):
        return False
    try:
        return all(holds for a, b, f in pieces for _, _, holds in signs(f, a, b))
    except IrregularError:
        return None


def agrees(x: Size, function: Piecewise) -> bool:
    """True only if `x` equals `function` wherever that has a piece."""
    try:
        gaps = _difference(_over(x, function.base), function.pieces)
    except IrregularError:
        return False
    return all(gap.formula == Formula(0) for gap in gaps)


# From expressions to pieces


def _calls_in(x: Expr) -> list[Call]:
    return [atoms[0] for atoms in terms(x) if len(atoms) == 1 and isinstance(atoms[0], Call)]


def _primitive(x: Expr) -> Expr:
    """`x` without its constant term, and without a common factor."""
    varying = {monomial: factor for monomial, factor in terms(x).items() if monomial}
    common = math.gcd(*varying.values()) * (1 if varying[min(varying, key=str)] > 0 else -1)
    base = polynomial({monomial: factor // common for monomial, factor in varying.items()})
    assert isinstance(base, Expr)
    return base


def _over(x: Size, base: Expr) -> Pieces:
    if isinstance(x, Expr) and piecewise(x).base is base:
        return piecewise(x).pieces
    return _sum(x, base) if isinstance(x, Expr) else _multiple(x, base)


def _multiple(x: Size, base: Expr) -> Pieces:
    """For a multiple of `base` and a constant."""
    monomial, factor = next(iter(terms(base).items()))
    scale = terms(x).get(monomial, 0) // factor
    scaled: Terms = {m: scale * n for m, n in terms(base).items() if scale}
    if scaled != {m: n for m, n in terms(x).items() if m}:
        raise IrregularError
    return [Piece(base.lo, base.hi, line(scale, terms(x).get((), 0)))]


def _sum(x: Expr, base: Expr) -> Pieces:
    rest = dict(terms(x))
    calls = [call for call in _calls_in(x) if piecewise(call).base is base]
    parts = [(piecewise(call).pieces, rest.pop((call,))) for call in calls]
    return _weighted_sum(*parts, (_multiple(polynomial(rest), base), 1))


def _call(x: Call, base: Expr) -> Pieces:
    arguments = [_over(argument, base) for argument in x.arguments]
    a, b, divisor = *arguments[:2], x.arguments[1]
    no, yes = _multiple(0, base), _multiple(1, base)
    match x.function:
        case "min":
            return reduce(lambda a, b: _if_le(a, b, a, b), arguments)
        case "max":
            return reduce(lambda a, b: _if_le(a, b, b, a), arguments)
        case "le":
            return _if_le(a, b, yes, no)
        case "lt":
            return _if_le(b, a, no, yes)
        case "eq":
            return _if_le(a, b, _if_le(b, a, yes, no), no)
        case "select":
            return _if_le(a, no, _if_le(no, a, arguments[2], b), b)
    if not isinstance(divisor, int) or divisor <= 0:
        raise IrregularError
    whole = _merged(Piece(first, last, quotient(f, divisor)) for first, last, f in a)
    return whole if x.function == "floordiv" else _weighted_sum((a, 1), (whole, -divisor))


# Arithmetic on pieces


def _weighted_sum(*parts: tuple[Pieces, int]) -> Pieces:
    functions, weights = zip(*parts, strict=True)
    return _merged(
        Piece(first, last, weighted_sum(zip(formulas, weights, strict=True)))
        for first, last, formulas in _aligned(*functions)
    )


def _difference(x: Pieces, y: Pieces) -> Pieces:
    return _weighted_sum((x, 1), (y, -1))


def _if_le(x: Pieces, y: Pieces, then: Pieces, otherwise: Pieces) -> Pieces:
    return _merged(
        Piece(first, last, yes if holds else no)
        for start, end, (gap, yes, no) in _aligned(_difference(y, x), then, otherwise)
        for first, last, holds in signs(gap, start, end)
    )


def _aligned(*functions: Pieces) -> Iterator[tuple[int, int, list[Formula]]]:
    """The intervals in which each function has one formula, and those formulas."""
    first, end = max(f[0].first for f in functions), min(f[-1].last for f in functions)
    stacks = [list(reversed(f)) for f in functions]
    while first <= end:
        for stack in stacks:
            while stack[-1].last < first:
                stack.pop()
        last = min(stack[-1].last for stack in stacks)
        yield first, last, [stack[-1].formula for stack in stacks]
        first = last + 1


def _merged(pieces: Iterable[Piece]) -> Pieces:
    """Neighbours become one where the formula of either serves for both."""
    merged: list[Piece] = []
    for piece in pieces:
        while merged and _serves(piece.formula, merged[-1]):
            piece = piece._replace(first=merged.pop().first)
        if merged and _serves(merged[-1].formula, piece):
            piece = merged.pop()._replace(last=piece.last)
        merged.append(piece)
    if len(merged) > _MOST_PIECES:
        raise IrregularError
    return list(map(_flattened, merged))


def _serves(formula: Formula, piece: Piece) -> bool:
    first, last, own = piece
    if formula == own or formula.at(first) != own.at(first):
        return formula == own
    return enclosure(weighted_sum([(formula, 1), (own, -1)]), first, last) == (0, 0)


def _flattened(piece: Piece) -> Piece:
    lo, hi = enclosure(piece.formula, piece.first, piece.last)
    return piece._replace(formula=Formula(lo)) if lo == hi else piece
