"""Elementary functions as inline SIMD code, with no calls to the C library.

Each takes the builder and one or two f32 or f64 values of one type, with any number of lanes, and
returns a value of that type. A lane's result depends on that lane alone. docs/accuracy.md has the
error bounds.
"""

from __future__ import annotations

from collections.abc import Callable

from ...llvm import Value
from .erf import erf
from .exponential import exp, expm1
from .hyperbolic import acosh, asinh, atanh, cosh, sinh, tanh
from .inverse_trigonometric import acos, asin, atan, atan2
from .logarithm import log, log1p, log2, log10, logaddexp
from .power import hypot, power
from .trigonometric import cos, sin, tan

__all__ = ["FUNCTIONS"]

#: By their names in the Array API standard.
FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": exp,
    "expm1": expm1,
    "log": log,
    "log1p": log1p,
    "log2": log2,
    "log10": log10,
    "logaddexp": logaddexp,
    "pow": power,
    "hypot": hypot,
    "sin": sin,
    "cos": cos,
    "tan": tan,
    "asin": asin,
    "acos": acos,
    "atan": atan,
    "atan2": atan2,
    "sinh": sinh,
    "cosh": cosh,
    "tanh": tanh,
    "asinh": asinh,
    "acosh": acosh,
    "atanh": atanh,
    "erf": erf,
}
