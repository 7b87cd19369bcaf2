"""The lowering of each scalar op but the math functions, which every target has its own of."""

from __future__ import annotations

import math
from collections.abc import Callable

from .integers import floor_divmod
from .llvm import Function, Type, Value


def common_lowering(fn: str, type: Type) -> Callable[..., Value] | None:
    """`lowering(b, *operands)`, where `type` is that of the last operand."""
    return _BY_KIND[type.kind].get(fn) or _COMMON.get(fn)


def compensated_sum(total: Value, carried: Value, x: Value) -> tuple[Value, Value]:
    """Add `x`, and carry the rounding error into the next addition, so that none builds up."""
    term = x + carried
    rounded = total + term
    taken = rounded - total
    error = (total - (rounded - taken)) + (term - taken)
    return rounded, total.b.select(abs(error) < math.inf, error, 0)


def is_better(combine: str, x: Value, best: Value) -> Value:
    """Whether `x` is a more extreme "maximum" or "minimum" than `best`. The first NaN wins."""
    return ~(x <= best if combine == "maximum" else x >= best) & best.eq(best)


def _float_divmod(b: Function, x: Value, y: Value) -> tuple[Value, Value]:
    """The remainder is exact, and the quotient is the integer that agrees with it."""
    exact = b.fmod(x, y)
    crossed = ((exact < 0) & (y > 0)) | ((exact > 0) & (y < 0))
    remainder = b.select(crossed, exact + y, exact)
    remainder = b.select(exact.eq(0), b.intrinsic("copysign", exact, y), remainder)
    close = (x - exact) / y - crossed.to(x.type.scalar)
    floor = b.intrinsic("floor", close)
    quotient = b.select(close - floor > 0.5, floor + 1, floor)
    quotient = b.select(close.eq(0), b.intrinsic("copysign", close, x / y), quotient)
    return b.select(y.eq(0), x / y, quotient), remainder


def _integer_power(b: Function, x: Value, y: Value) -> Value:
    result, square, exponent = b.variable(x.like(1)), b.variable(x), b.variable(b.max(y, 0))
    with b.while_(lambda: exponent.value.ne(0).any()):
        result.value *= b.select((exponent.value & 1).ne(0), square.value, 1)
        square.value *= square.value
        exponent.value >>= 1
    return result.value


def _shifts_out(count: Value) -> Value:
    return count.to(count.type.unsigned.scalar) >= count.type.bits


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda b, *operands: b.intrinsic(name, *operands)


_Table = dict[str, Callable[..., Value]]

_COMMON: _Table = {
    "where": Function.select,
    "add": lambda b, x, y: x + y,
    "subtract": lambda b, x, y: x - y,
    "multiply": lambda b, x, y: x * y,
    "negative": lambda b, x: -x,
    "abs": lambda b, x: abs(x),
    "maximum": Function.max,
    "minimum": Function.min,
    "bitwise_and": lambda b, x, y: x & y,
    "bitwise_or": lambda b, x, y: x | y,
    "bitwise_xor": lambda b, x, y: x ^ y,
    "bitwise_invert": lambda b, x: ~x,
    "equal": lambda b, x, y: x.eq(y),
    "not_equal": lambda b, x, y: x.ne(y),
    "less": lambda b, x, y: x < y,
    "less_equal": lambda b, x, y: x <= y,
}
_BOOL: _Table = {
    "add": _COMMON["bitwise_or"],
    "maximum": _COMMON["bitwise_or"],
    "multiply": _COMMON["bitwise_and"],
    "minimum": _COMMON["bitwise_and"],
    "abs": lambda b, x: x,
}
_INTEGER: _Table = {
    "floor_divide": lambda b, x, y: floor_divmod(x, y)[0],
    "remainder": lambda b, x, y: floor_divmod(x, y)[1],
    "pow": _integer_power,
    "sign": lambda b, x: b.select(x < 0, -1, (x > 0).to(x.type.scalar)),
    "bitwise_left_shift": lambda b, x, y: b.select(_shifts_out(y), 0, x << y),
    "bitwise_right_shift": lambda b, x, y: b.select(
        _shifts_out(y), b.select(x < 0, x.like(-1), 0), x >> y
    ),
}
_FLOAT: _Table = {
    "divide": lambda b, x, y: x / y,
    "floor_divide": lambda b, x, y: _float_divmod(b, x, y)[0],
    "remainder": lambda b, x, y: _float_divmod(b, x, y)[1],
    "sign": lambda b, x: b.select(x > 0, 1, b.select(x < 0, -1, abs(x))),
    "maximum": lambda b, x, y: b.select(x.ne(x), x, b.max(x, y)),
    "minimum": lambda b, x, y: b.select(x.ne(x), x, b.min(x, y)),
    "round": _intrinsic("roundeven"),
    "isnan": lambda b, x: x.ne(x),
    "isinf": lambda b, x: abs(x).eq(math.inf),
    "isfinite": lambda b, x: abs(x) < math.inf,
    "signbit": lambda b, x: x.bitcast(x.type.signed) < 0,
    **{name: _intrinsic(name) for name in ("copysign", "floor", "ceil", "trunc", "sqrt")},
}
_BY_KIND = {"bool": _BOOL, "int": _INTEGER, "uint": _INTEGER, "float": _FLOAT}
