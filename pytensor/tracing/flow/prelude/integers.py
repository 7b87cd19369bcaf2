"""The functions of `math` on integers, and `pow` with a modulus."""

from __future__ import annotations

import math
from operator import index


def gcd(*integers: int) -> int:
    result = 0
    for x in integers:
        rest = abs(index(x))
        while rest:
            result, rest = rest, result % rest
    return result


def lcm(*integers: int) -> int:
    result = 1
    for x in integers:
        result = result // max(gcd(result, x), 1) * abs(index(x))
    return result


def isqrt(n: int, /) -> int:
    if n < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(index(n)))
    return root - (root * root > n)  # Rounding can only make it too high.


def factorial(n: int, /) -> int:
    return perm(n)


def perm(n: int, k: int | None = None, /) -> int:
    n, k, result = index(n), index(n if k is None else k), 1
    if min(n, k) < 0:
        raise ValueError("the arguments must be non-negative integers")
    if k > n:
        return 0
    for i in range(k):
        result *= n - i
    return result


def comb(n: int, k: int, /) -> int:
    n, k, result = index(n), index(k), 1
    if min(n, k) < 0:
        raise ValueError("the arguments must be non-negative integers")
    for i in range(min(k, n - k)):
        common = gcd(result, i + 1)  # So that only a result that is too big overflows.
        result = result // common * ((n - i) // ((i + 1) // common))
    return result if k <= n else 0


def modular_power(base: int, exponent: int, modulus: int) -> int:
    base, exponent, modulus = index(base), index(exponent), index(modulus)
    if modulus == 0:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        raise TypeError("an op cannot compute pow() with a modulus and a negative exponent")
    result, base = 1 % modulus, base % modulus
    while exponent:
        if exponent % 2:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent // 2
    return result
