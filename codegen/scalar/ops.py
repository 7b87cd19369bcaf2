"""The lowering of each scalar op but the real math functions, which each target supplies."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ..llvm import C128, F32, Function, Type, Value, packed
from ..llvm.types import FORMATS
from . import complex_math
from .complex_math import Complex
from .gelu import gelu
from .integers import floor_divmod
from .reals import Reals


def lower(functions: Mapping[str, Callable[..., Value]], b: Function, fn: str, *xs: Value) -> Value:
    """The scalar op `fn`. `functions` has the target's own for f32 and f64, such as `exp(b, x)`."""
    type, again = xs[-1].type.scalar, partial(lower, functions)
    if fn in _ON_BITS:
        return _ON_BITS[fn](b, *xs)
    if type.is_half:
        result = again(b, fn, *(x.to(F32) for x in xs))
        return result.to(type) if result.type.kind == "float" else result
    if type.kind == "complex":
        return _lower_complex(Reals(b, again), fn, xs)
    if fn in _COMPOSED:
        return _COMPOSED[fn](Reals(b, again), *xs)
    return (_BY_KIND[type.kind].get(fn) or _COMMON.get(fn) or functions[fn])(b, *xs)


def _lower_complex(m: Reals, fn: str, operands: Sequence[Value]) -> Value:
    if function := complex_math.ELEMENTARY.get(fn):
        wide = function(m, *(Complex(*packed.parts(x.to(C128))) for x in operands))
        return packed.from_parts(*wide).to(operands[0].type.scalar)
    parts = packed.parts_to_compare if fn in _COMPARISONS else packed.parts
    result = complex_math.ARITHMETIC[fn](m, *(Complex(*parts(x)) for x in operands))
    return packed.from_parts(*result) if isinstance(result, Complex) else result


#: For ops that need none of a target's functions.
lower_basic = partial(lower, {})


def compensated_sum(total: Value, carried: Value, x: Value) -> tuple[Value, Value]:
    """Add `x`, and carry the rounding error into the next addition, so that none builds up."""
    if x.type.kind == "complex":
        real, imag = map(compensated_sum, *map(packed.parts, (total, carried, x)))
        return packed.from_parts(real[0], imag[0]), packed.from_parts(real[1], imag[1])
    term = x + carried
    rounded = total + term
    taken = rounded - total
    error = (total - (rounded - taken)) + (term - taken)
    return rounded, total.b.select(abs(error) < math.inf, error, 0)


def is_better(combine: str, x: Value, best: Value) -> Value:
    """Whether `x` is a more extreme "maximum" or "minimum" than `best`. The first NaN wins."""
    low, high = (x, best) if combine == "maximum" else (best, x)
    return ~lower_basic(x.b, "less_equal", low, high) & lower_basic(x.b, "equal", best, best)


def _fmod(b: Function, x: Value, y: Value) -> Value:
    """A vector goes through the C library lane by lane, but only if some quotient is huge.

    Any other rounds to the right integer or the next, and either leaves an exact remainder.
    """
    if x.type.lanes == 1 or not b.has_fma:
        return b.fmod(x, y)
    size, divisor = abs(x), abs(y)
    quotient = b.intrinsic("trunc", size / divisor)
    rest = b.muladd(-quotient, divisor, size)
    exact = b.variable(b.intrinsic("copysign", b.select(rest < 0, rest + divisor, rest), x))
    is_small = (quotient < 2.0 ** FORMATS[x.type.scalar][0]) & (divisor < math.inf)
    with b.if_((~is_small).any(), rare=True):
        exact.value = b.fmod(x, y)
    return exact.value


def _float_divmod(b: Function, x: Value, y: Value) -> tuple[Value, Value]:
    """The remainder is exact, and the quotient is the integer that agrees with it."""
    exact = _fmod(b, x, y)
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


def _nextafter(b: Function, x: Value, y: Value) -> Value:
    """Neighbouring floats of one sign are neighbouring integers."""
    here, goal = (z.to(F32) if z.type.is_half else z for z in (x, y))
    bits, goal_bits = x.bitcast(x.type.signed), y.bitcast(y.type.signed)
    outward = (here < goal).eq(here > 0)
    least = goal_bits & (1 << x.type.bits - 1) | 1
    stepped = b.select(here.eq(0), least, b.select(outward, bits + 1, bits - 1)).bitcast(x.type)
    return b.select(here.ne(here), x, b.select((here < goal) | (here > goal), stepped, y))


def _sigmoid(m: Reals, x: Value) -> Value:
    decay = m.exp(-abs(x))
    return m.where(x < 0, decay, 1) / (decay + 1)


def _gelu(m: Reals, x: Value) -> Value:
    return gelu(m.b, x)


def _gelu_tanh(m: Reals, x: Value) -> Value:
    """`(1 + tanh(u)) / 2` is `sigmoid(2 * u)`, in which nothing cancels."""
    scale = math.sqrt(8 / math.pi)
    return _gated(m, x, _sigmoid(m, x * (x * x * (0.044715 * scale) + scale)))


def _gated(m: Reals, x: Value, gate: Value) -> Value:
    """`x * gate`. The gate is 0 long before -40, and -inf must not make that a NaN."""
    return m.b.max(x.like(-40), x) * gate


def _intrinsic(name: str) -> Callable[..., Value]:
    return lambda b, *operands: b.intrinsic(name, *operands)


_Table = dict[str, Callable[..., Value]]

#: The ops that take a scalar type after their operand, and give that type.
CONVERSIONS: dict[str, Callable[[Value, Type], Value]] = {
    "cast": Value.to,
    "bitcast": Value.bitcast,
}
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "isnan", "isinf", "isfinite")
#: These never unpack their operands.
_ON_BITS: _Table = {"where": Function.select, "nextafter": _nextafter}
_COMPOSED: _Table = {"sigmoid": _sigmoid, "gelu": _gelu, "gelu_tanh": _gelu_tanh}
_COMMON: _Table = {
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
    "multiply_add": Function.muladd,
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
