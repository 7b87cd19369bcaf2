"""Python compares and divides its integers exactly, even those that no float holds."""

from __future__ import annotations

import sys
from typing import Any

from ...ir.dtypes import F64
from ...ir.expr import Expr, bounds
from ..core.number import Number
from ..core.operands import tensor
from .elementwise import where
from .powers import Power

#: A float holds every integer up to here.
_EXACT = 2**53


def comparable(integer: Any, other: Any) -> tuple[Any, Any]:
    """Two numbers that compare as `integer` and the float or complex `other` do.

    Rounding the integer can only make a tie, which what was rounded off then breaks.
    """
    if _is_exact(integer) or (not isinstance(other, Number) and abs(other.real) < _EXACT):
        return integer, other
    if isinstance(integer, int):
        rounded = float(max(-sys.float_info.max, min(integer, sys.float_info.max)))
        rest = (integer > rounded) - (integer < rounded)
    else:
        rounded, rest = _rounded(integer)
    tie = tensor(other) == rounded
    return where(tie, rest, rounded), where(tie, 0, other)


def needs_correction(x: Any, y: Any) -> bool:
    """Whether `x / y` of two integers could differ from the quotient of their floats."""
    if any(isinstance(z, Power) or (isinstance(z, int) and abs(z) >= 2**64) for z in (x, y)):
        return False
    is_shift = isinstance(y, int) and abs(y).bit_count() == 1
    return not is_shift and not (_is_exact(x) and _is_exact(y))


def quotient(x: Any, y: Any) -> Any:
    """The floats' quotient, plus what it leaves of the integer `x`, over `y`."""
    (a, a_rest), (b, b_rest) = _rounded(x), _rounded(y)
    estimate = a / b
    # Dekker's product: halves multiply exactly, so nothing of the remainder is lost.
    (q_high, q_low), (b_high, b_low) = _halves(estimate), _halves(b)
    remainder = a - q_high * b_high - q_high * b_low - q_low * b_high - q_low * b_low
    corrected = estimate + (remainder + a_rest - estimate * b_rest) / b
    return where((a_rest == 0) & (b_rest == 0), estimate, corrected)


def _is_exact(integer: Any) -> bool:
    if isinstance(integer, Number) and integer.kind is bool:
        return True
    value = integer.value if isinstance(integer, Number) else integer
    return isinstance(value, int | Expr) and max(map(abs, bounds(value))) <= _EXACT


def _rounded(integer: Any) -> tuple[Any, Any]:
    """The nearest float, and what that lacks of the integer."""
    if isinstance(integer, int):
        return float(integer), float(integer - int(float(integer)))
    if _is_exact(integer):
        return integer.to(F64), 0.0
    whole = tensor(integer)
    rounded, low = whole.astype(F64), whole & 0x7FF
    return rounded, ((whole - low).astype(F64) - rounded) + low.astype(F64)


def _halves(x: Any) -> tuple[Any, Any]:
    """Two floats of 26 bits whose sum is `x`, by Veltkamp's splitting."""
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high
