"""Sine, cosine and tangent of x = n * pi/2 + r, from polynomials for |r| <= pi/4."""

from __future__ import annotations

from ...llvm import Function, Value
from .coefficients import COS, COS_SHORT, SIN
from .floats import flip_sign, is_negative
from .polynomial import Coefficients, odd_polynomial, polynomial
from .quadrants import reduce_to_quadrant


def sin(b: Function, x: Value) -> Value:
    return _shifted_sine(b, x, quarter_turns=0)


def cos(b: Function, x: Value) -> Value:
    return _shifted_sine(b, x, quarter_turns=1)


def tan(b: Function, x: Value) -> Value:
    """sin(r) / cos(r) in even quadrants, and -cos(r) / sin(r) in odd ones."""
    r, quadrant = reduce_to_quadrant(b, x, 0)
    sine, cosine = _sine_and_cosine(b, r, COS)
    odd = is_negative(_bit_as_sign(quadrant, 0))
    return b.select(odd, -cosine, sine) / b.select(odd, sine, cosine)


def _shifted_sine(b: Function, x: Value, quarter_turns: int) -> Value:
    """The four quadrants take sin(r), cos(r), -sin(r) and -cos(r)."""
    r, quadrant = reduce_to_quadrant(b, x, quarter_turns)
    # FMA's fewer roundings leave room in the error bound for one term less.
    sine, cosine = _sine_and_cosine(b, r, COS_SHORT if b.has_fma else COS)
    odd = is_negative(_bit_as_sign(quadrant, 0))
    return flip_sign(b.select(odd, cosine, sine), _bit_as_sign(quadrant, 1))


def _sine_and_cosine(b: Function, r: Value, cos_terms: Coefficients) -> tuple[Value, Value]:
    square = r * r
    cosine = b.muladd(square, polynomial(b, square, cos_terms), 1.0)
    return odd_polynomial(b, r, square, SIN), cosine


def _bit_as_sign(bits: Value, position: int) -> Value:
    return bits << (bits.type.bits - 1 - position)
