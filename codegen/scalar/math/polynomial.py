"""Polynomial evaluation."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeAlias

from ...llvm import Function, Value

#: For each float width, coefficients from the constant term up.
Coefficients: TypeAlias = Mapping[int, Sequence[float]]

_LONGEST_CHAIN = 6


def polynomial(b: Function, x: Value, coefficients: Coefficients) -> Value:
    """P(x), by Horner's rule if it is short.

    A long chain of dependent operations would leave the multipliers idle, so a long polynomial runs
    as two chains in x**2. The constant term still comes last, where it hides their rounding errors.
    """
    terms = coefficients[x.type.bits]
    if len(terms) <= _LONGEST_CHAIN:
        return _horner(b, x, terms)
    square = x * x
    rest = b.muladd(_horner(b, square, terms[2::2]), x, _horner(b, square, terms[1::2]))
    return b.muladd(rest, x, terms[0])


def odd_polynomial(b: Function, x: Value, square: Value, coefficients: Coefficients) -> Value:
    """x + x * square * P(square), with the sign of a zero `x` kept."""
    # Adding 0.0 turns a product of -0.0 into 0.0, and costs nothing with FMA.
    return b.muladd(x, b.muladd(square, polynomial(b, square, coefficients), 0.0), x)


def _horner(b: Function, x: Value, terms: Sequence[float]) -> Value:
    total = x.like(terms[-1])
    for term in reversed(terms[:-1]):
        total = b.muladd(total, x, term)
    return total
