"""The error function."""

from __future__ import annotations

from ...llvm import Function, Value
from .coefficients import ERF, LOG_ERFC
from .exponential import scaled_exp
from .floats import at_most, by_width, flip_sign
from .polynomial import polynomial


def erf(b: Function, x: Value) -> Value:
    """An odd polynomial below 1. Above, 1 - erfc, whose logarithm is almost a parabola."""
    a = at_most(b, abs(x), by_width(x, f32=4.0, f64=6.0))
    near = b.muladd(a, polynomial(b, a * a, ERF), a)
    far = 1.0 - scaled_exp(b, polynomial(b, a - 1.0, LOG_ERFC), 0)
    return flip_sign(b.select(a < 1.0, near, far), x)
