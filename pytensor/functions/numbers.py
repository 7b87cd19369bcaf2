"""Python's arithmetic on its own numbers, of which at least one is known only at run time."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from ...aot.arguments import number_types
from ...ir import sizes
from ...ir.dtypes import I64, U64
from ...ir.expr import Size, product, within_limits
from ..core import operands
from ..core.backend import Backend
from ..core.number import Number
from . import elementwise, powers, wide_integers

_SIZE_ARITHMETIC: dict[str, Callable[[Size, Size], Size]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": sizes.floordiv,
    "remainder": sizes.mod,
}
_SIZE_COMPARISONS: dict[str, Callable[[Size, Size], Size]] = {
    "less": sizes.lt,
    "less_equal": sizes.le,
    "equal": sizes.eq,
    "not_equal": lambda x, y: 1 - sizes.eq(x, y),
}
_MIRRORED = {"greater": "less", "greater_equal": "less_equal"}


def apply(name: str, x: Any, y: Any) -> Any:
    """The operator whose function has that `name`."""
    if name in _MIRRORED:
        name, x, y = _MIRRORED[name], y, x
    if not operands.is_operand(x) or not operands.is_operand(y):
        return NotImplemented
    function, backend = getattr(elementwise, name), (x if isinstance(x, Number) else y)._backend
    kinds = {_kind(x), _kind(y)}
    if not kinds <= {bool, int, float, complex}:
        return function(x, y)
    _check_divisor(backend, name, x, y)
    if kinds <= {bool, int} and (result := _on_sizes(backend, name, x, y)) is not None:
        kind = bool if name in _SIZE_COMPARISONS else int
        return (
            kind(result)
            if isinstance(result, int)
            else Number(backend, kind, within_limits(result))
        )
    if complex in kinds and name in ("less", "less_equal"):
        raise TypeError("Python's complex numbers have no order")
    if name == "pow" and isinstance(y, int) and y < 0:
        y = float(y)
    elif kinds <= {bool, int}:
        if name == "pow":
            return powers.integer_power(backend, x, y)
        if name == "bitwise_left_shift":
            return powers.Power(backend, x, 2, y)
        if name == "divide" and wide_integers.needs_correction(x, y):
            function = wide_integers.quotient
    elif name == "pow" and complex not in kinds and _kind(y) is float:
        powers.require_real_power(backend, x, y)
    elif name in _SIZE_COMPARISONS and _kind(x) is int:
        x, y = wide_integers.comparable(x, y)
    elif name in _SIZE_COMPARISONS and _kind(y) is int:
        y, x = wide_integers.comparable(y, x)
    tensor = function(x, y)
    return Number(backend, number_types(tensor.dtype)[-1], tensor)


def _kind(x: Any) -> type:
    return x.kind if isinstance(x, Number) else type(x)


def _check_divisor(backend: Backend, name: str, x: Any, y: Any) -> None:
    """A float that is not known until run time divides by IEEE's rules, as the host lacks it."""
    if name in ("divide", "floor_divide", "remainder"):
        divisor = y
    elif name == "pow" and not isinstance(y, Number) and y.real < 0:
        divisor = x
    else:
        return
    if not isinstance(divisor, Number):
        backend.require(int(divisor != 0), ZeroDivisionError, "division by zero")
    elif divisor.kind in (bool, int):
        backend.require(1 - divisor.is_zero(), ZeroDivisionError, "division by zero")


def _on_sizes(backend: Backend, name: str, x: Any, y: Any) -> Size | None:
    """The result for two integers, if the language of sizes can express it."""
    if name == "pow":
        return product([_size(x)] * y) if isinstance(y, int) and 0 <= y <= 8 else None
    if name in ("bitwise_left_shift", "bitwise_right_shift"):
        backend.require(sizes.le(0, _size(y)), ValueError, "negative shift count")
        if not isinstance(y, int) or y > 62:
            return None
        name, y = "multiply" if name == "bitwise_left_shift" else "floor_divide", 1 << y
    if name in _SIZE_COMPARISONS and any(getattr(z, "own_dtype", I64) == U64 for z in (x, y)):
        return None
    function = (_SIZE_ARITHMETIC | _SIZE_COMPARISONS).get(name)
    return function(_size(x), _size(y)) if function else None


def _size(x: Any) -> Size:
    return x.as_size() if isinstance(x, Number) else int(x)
