"""`**` and `<<` among Python numbers, where the size and even the type depend on the values."""

from __future__ import annotations

import sys
from collections.abc import Callable
from itertools import count
from typing import Any

from ...ir.dtypes import F64, I64, DType
from ...ir.expr import Expr, Size
from ...ir.sizes import any_of, eq, le, lt
from ..core.array import Array
from ..core.backend import Backend
from ..core.number import Number
from ..core.operands import as_dtype, as_size
from ..core.predication import require_all
from ..core.promotion import apply_as
from . import elementwise as e

#: The message of a check that fails where Python would give a complex number.
COMPLEX_POWER = "{} is negative, so a fractional power of it is complex; make the base complex"
_I64_END = 2**63
_FLOAT_END = int(sys.float_info.max) + 1


class Power(Number):
    """`factor * base ** exponent` of integers, which may be beyond 64 bits, or be a fraction.

    It is usable as a float in either case, so each use checks only what that use needs.
    """

    __slots__ = ("_estimate", "_operands", "_wrapped")

    def __init__(self, backend: Backend, factor: Any, base: Any, exponent: Any) -> None:
        self._operands = factor, base, exponent
        scale, x, y = (as_dtype(z, I64, backend) for z in self._operands)
        self._wrapped = scale * apply_as("pow", [x, y], [I64] * 2)
        # The exponent's parity would be lost in a float.
        magnitude = abs(x.astype(F64)) ** y.astype(F64)
        signed = e.where((x < 0) & (y & 1 == 1), -magnitude, magnitude)
        self._estimate = e.where(scale == 0, 0, scale * signed)
        super().__init__(backend, int, self._wrapped)

    def as_size(self) -> Size:
        self._require_integer()
        return super().as_size()

    def to(self, dtype: DType) -> Array:
        if dtype.kind in "biu":
            self._require_integer()
            return super().to(dtype)
        self._require_below(_FLOAT_END, lambda: e.isfinite(self._estimate), "a float")
        exact = self._fits() & (self._operands[2] >= 0)
        return e.where(exact, self._wrapped, self._estimate).astype(dtype)

    def is_zero(self) -> Size:
        factor, base, exponent = map(as_size, self._operands)
        return any_of(eq(factor, 0), eq(base, 0) * le(1, exponent))

    def _fits(self) -> Array:
        """A value that has wrapped is off by 2**64 or more."""
        wrapped = self._wrapped.astype(F64)
        return abs(wrapped - self._estimate) <= abs(wrapped) / 2

    def _require_integer(self) -> None:
        exponent = as_size(self._operands[2])
        text = "an integer to the power {} is a float, and not an integer; make the base a float"
        self._backend.require(le(0, exponent), ValueError, text, exponent)
        self._require_below(_I64_END, self._fits, "64 bits")

    def _require_below(self, end: int, test: Callable[[], Array], room: str) -> None:
        """With only the exponent unknown, the host can tell without a kernel."""
        factor, base, exponent = map(as_size, self._operands)
        text = f"a Python integer from ** or << overflows {room}"
        if not isinstance(factor, int) or not isinstance(base, int):
            require_all(test(), text, OverflowError)
        elif factor and abs(base) > 1:
            too_high = next(n for n in count() if not -end <= factor * base**n < end)
            self._backend.require(lt(exponent, too_high), OverflowError, text)


def integer_power(backend: Backend, base: Any, exponent: Any) -> Number:
    defined = any_of(le(0, as_size(exponent)), 1 - eq(as_size(base), 0))
    backend.require(defined, ZeroDivisionError, "0 cannot be raised to a negative power")
    return Power(backend, 1, base, exponent)


def require_real_power(backend: Backend, base: Any, exponent: Any) -> None:
    """Python gives a complex number for a negative base and a fractional exponent."""
    if isinstance(exponent, float) and not exponent % 1 > 0:
        return
    is_fraction = isinstance(exponent, float)
    if is_fraction and isinstance(base, Number) and isinstance(base.value, Expr):
        backend.require(le(0, base.value), ValueError, COMPLEX_POWER, base.value)
        return
    if not isinstance(base, Number):
        may_be_negative = base < 0
    else:
        may_be_negative = not isinstance(base.value, Expr) or le(0, base.value) != 1
    if may_be_negative:
        x, y = (as_dtype(z, F64, backend) for z in (base, exponent))
        text = "a negative Python number to a fractional power is complex; make the base complex"
        require_all(~((x < 0) & e.isfinite(x) & (y % 1 > 0)), text)
