"""The functions of `math` on floats that no ufunc computes, and `round` to digits."""

from __future__ import annotations

import math
from operator import index
from typing import Any

import numpy as np

#: Lanczos's approximation as a ratio of polynomials: Boost's lanczos13m53, which CPython has too.
_LANCZOS_G = 6.024680040776729583740234375
_LANCZOS = (
    (23531376880.41076, 0),
    (42919803642.6491, 39916800),
    (35711959237.35567, 120543840),
    (17921034426.03721, 150917976),
    (6039542586.352028, 105258076),
    (1439720407.3117216, 45995730),
    (248874557.86205417, 13339535),
    (31426415.585400194, 2637558),
    (2876370.6289353725, 357423),
    (186056.26539522348, 32670),
    (8071.672002365816, 1925),
    (210.82427775157936, 66),
    (2.5066282746310002, 1),
)
_FACTORIALS = np.array([math.factorial(n) for n in range(23)], float)


def isclose(a: float, b: float, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    a, b = float(a), float(b)
    tolerance = max(rel_tol * max(abs(a), abs(b)), abs_tol)
    return a == b or (math.isfinite(a) and math.isfinite(b) and bool(abs(a - b) <= tolerance))


def modf(x: float, /) -> tuple[float, float]:
    whole = float(np.trunc(x := float(x)))
    return math.copysign(0.0 if math.isinf(x) else x - whole, x), whole


def remainder(x: float, y: float, /) -> float:
    size, period = math.fabs(x), math.fabs(y)
    below = math.fmod(size, period)
    above = period - below
    if below == above:  # The even multiple wins.
        below -= 2 * math.fmod(0.5 * (size - below), period)
    elif above < below:
        below = -above
    return math.copysign(1.0, x) * below


def ldexp(x: float, exponent: int, /) -> float:
    x, exponent = float(x), index(exponent)
    for _ in range(2):
        # Going down stops 53 bits early, so that a subnormal result is rounded only once.
        step = 1023 if exponent > 1023 else -969 if exponent < -1022 else 0
        x, exponent = x * _power_of_two(step), exponent - step
    return x * _power_of_two(min(max(exponent, -1022), 1023))


def _power_of_two(exponent: int) -> float:
    return float(np.int64((exponent + 1023) << 52).view(np.float64))


def frexp(x: float, /) -> tuple[float, int]:
    if (x := float(x)) == 0 or not math.isfinite(x):
        return x, 0
    shift = 64 if abs(x) < 1 else 0  # It makes a subnormal number normal.
    bits = int(np.float64(abs(x) * _power_of_two(shift)).view(np.int64))
    exponent = (bits >> 52) - 1022 - shift
    return ldexp(x, -exponent), exponent


def fsum(values: Any, /) -> float:
    """Shewchuk's exact sum, as partial sums that do not overlap."""
    partials: list[float] = []
    special = 0.0
    for value in values:
        x, kept = float(value), 0
        if not math.isfinite(x):
            special += x
            continue
        for n in range(len(partials)):
            x, error = _two_sum(x, partials[n])
            if error:
                partials[kept], kept = error, kept + 1
        if math.isinf(x):
            raise OverflowError("intermediate overflow in fsum")
        partials[kept:] = [x]
    total = error = 0.0
    while partials and not error:
        total, error = _two_sum(total, partials.pop())
    # A tie is broken by what lies below it.
    is_beyond = bool(partials) and (error < 0) == (partials[-1] < 0)
    if is_beyond and (total + 2 * error) - total == 2 * error:
        total += 2 * error
    return special or total


def _two_sum(x: float, y: float) -> tuple[float, float]:
    total = x + y
    part = total - x
    return total, (x - (total - part)) + (y - part)


def dist(p: Any, q: Any, /) -> float:
    length = 0.0
    for x, y in zip(p, q, strict=True):
        length = math.hypot(length, float(x) - float(y))
    return length


def rounded(x: float, digits: int) -> float:
    """Of the exact value, where `np.round` takes that of a rounded product."""
    scale = float(10**digits)
    product = x * scale
    if not abs(product) < 2.0**53:
        return x
    (a, b), (c, d) = _halves(x), _halves(scale)
    error = (((a * c - product) + a * d) + b * c) + b * d
    nearest = float(np.rint(product))
    if error and abs(product - nearest) == 0.5:
        nearest = math.copysign(product + math.copysign(0.5, error), x)
    return nearest / scale


def _halves(x: float) -> tuple[float, float]:
    """Dekker's, whose products are exact."""
    spread = x * (2.0**27 + 1)
    high = spread - (spread - x)
    return high, x - high


def erfc(x: float, /) -> float:
    """Far from 0, it is Laplace's continued fraction."""
    if abs(x := float(x)) < 1.5:
        return 1 - math.erf(x)
    size = tail = min(abs(x), 30.0)
    for n in range(120, 0, -1):
        tail = size + 0.5 * n / tail
    high, low = _halves(size)
    result = math.exp(-high * high) * math.exp(-low * (size + high)) / (tail * math.sqrt(math.pi))
    return 2 - result if x < 0 else result


def gamma(x: float, /) -> float:
    if (x := float(x)) % 1 == 0 and x <= len(_FACTORIALS):
        return float(_FACTORIALS[int(x) - 1]) if x > 0 else math.nan if x else 1 / x
    if (size := abs(x)) < 1e-20:
        return 1 / x
    if size > 200:
        return math.inf if x > 0 else 0.0 / _sin_pi(x)
    y, error = _two_sum(size, _LANCZOS_G - 0.5)
    series = _lanczos(size) / math.exp(y) * (1 - error * _LANCZOS_G / y)
    root = math.pow(y, size / 2 - 0.25)  # Its square may overflow where the result does not.
    if x > 0:
        return series * root * root
    return -math.pi / _sin_pi(size) / size / series / root / root


def lgamma(x: float, /) -> float:
    if not math.isfinite(x := float(x)):
        return abs(x)
    if x % 1 == 0 and x <= 2:
        return 0.0 if x > 0 else math.inf
    if (size := abs(x)) < 1e-20:
        return -math.log(size)
    result = math.log(_lanczos(size)) - _LANCZOS_G
    result += (size - 0.5) * (math.log(size + _LANCZOS_G - 0.5) - 1)
    return result if x > 0 else math.log(math.pi / abs(_sin_pi(size)) / size) - result


def _lanczos(x: float) -> float:
    above = below = 0.0
    if x < 5:
        for p, q in _LANCZOS[::-1]:
            above, below = above * x + p, below * x + q
    else:
        for p, q in _LANCZOS:
            above, below = above / x + p, below / x + q
    return above / below


def _sin_pi(x: float) -> float:
    whole = float(np.rint(x))
    return math.sin(math.pi * (x - whole)) * (-1.0 if whole % 2 else 1.0)
