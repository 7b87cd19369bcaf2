"""Python's own library, and NumPy's lesser methods, on run-time values."""

import itertools
import math

import numpy as np
import pytest
from control_flow import defined, interpreted
from plain import agrees

import opkiln.pytensor as pt

X = np.array([3.0, -1.5, 4.25, 0.5, -7.0, 4.25, 2.0])
HEAD = "import bisect, cmath, heapq, itertools, math\n"

USES = """
    return sum(v * v for v in x), sum((x[i] * w for i in range(k) if x[i] > 0), 1)
    return sum(sum(v * i for v in x) for i in range(k)), sum((x[:2] * i for i in range(k)), x[:2])
    return any(v > 4 for v in x), all(v > -4 for v in x), any(x[i] > 4 for i in range(99))
    return max(abs(v) for v in x), np.array(sorted(-v for v in x)), math.prod(v for v in x)
    return min(x, key=abs), max(range(len(x)), key=lambda i: x[i]), max((w, k, 1.5), key=abs)
    return max(x[:k], default=-1.0), sorted((w, x[0], x[1]))[1]
    return (w, k) < (x[0], 1), (k, w) >= (2, 2.5, 0), *min((w, k), (2.5, 1))
    return k in range(len(x)), k not in range(5, 0, -3), 3 in range(k), w in range(3), k in {0, 1}
    return range(len(x))[k], sum(i * n for n, i in enumerate(range(1, k + 9, 2)[:1:-2]))
    return np.array([i - j for i, j in itertools.product(range(k + 1), (1, 3))])
    return k.bit_length(), (k - 9).bit_count(), w.is_integer(), pow(k + 7, k + 5, -13), pow(w, 2)
    return x[0].item() + 1, np.array(x.tolist() + [1.0]), x[:1].astype(np.int8).item() + 200
    y = np.outer(x, x[:2]).T; y.flat[k] = 9; y.flat[::5] = 1; return y, y.flat[-2], sum(y.flat)
    y = x.copy(); y.view(np.int64)[k:] += 1; return y, x[0].view(np.uint64)
    return np.array_equal(x, abs(x)), np.array_equal(x[:k], x[:2]), np.arange(9, len(x), -k - 1)
    return cmath.exp(1j * w), cmath.sqrt(w), *cmath.polar(w + 1j), cmath.rect(k, w), cmath.isnan(w)
    return math.dist((w, k), (1, 2)), math.dist(x, x[::-1]), math.prod(x), math.prod(x.shape)
    h = [(v, i) for i, v in enumerate(x)]; heapq.heapify(h); return *heapq.heappop(h), np.array(h)
    h = x.tolist(); heapq.heappush(h, w); return heapq.heappushpop(h, 2.0), np.array(h)
    a = sorted(x); bisect.insort(a, w); return np.array(a), bisect.bisect_left(a, 4.25, k)
    return np.array(list(zip(x, x[1:]))), np.array(list(reversed(x))), *min(zip(x, range(9)))
    (a, b), c = x[k : k + 2], w; return a - b * c
    return any(x[i % 5] * i > 12 + k for i in itertools.count(k, 2))
    return hasattr(k, "kind"), hasattr(w, "hex"), hasattr(x[0], "__len__"), getattr(w, "ndim", 7)
"""


@pytest.mark.parametrize("use", [x.strip() for x in USES.strip().splitlines()])
def test_a_use(use):
    function = defined(f"{HEAD}def f(x, w, k):\n    {use}\n")
    agrees("f64[n], f64, i64", function, (X, 2.5, 2), (-X[:5], -1.0, 0), (abs(X), 2.0, 7))


FLOATS = [0.5, -2.5, 2.675, 1.005, 0.125, 7.0, -0.3, 1e-310, 26.0, 33.3, -41.7, 170.2, -1e-30]
EDGES = [*FLOATS, 0.0, 1e300, math.inf, math.nan]
EXACT = {
    "round(x, 2), round(x, 0), *math.modf(x), *math.frexp(x)": EDGES,
    "math.ldexp(x, -1070), math.ldexp(x * 1e-300, 1100), math.remainder(x, 1)": FLOATS,
    "math.isclose(x, 2.675 + 1e-10), math.isclose(x, x), math.isclose(x, 0, abs_tol=0.2)": EDGES,
    "math.fsum([x, 1e100, 0.1, -1e100, 2.0**-60]), math.fsum((1e16, x / x, 1e-16))": FLOATS,
}


@pytest.mark.parametrize("text", EXACT)
def test_a_function_of_floats_is_exact(text):
    function = defined(f"{HEAD}def f(x):\n    return {text}\n")
    op = interpreted("f64", function)
    for x in EXACT[text]:
        np.testing.assert_array_equal(op(x), function(x))


def test_the_special_functions():
    def f(x):
        return math.gamma(x), math.lgamma(x), math.erfc(x)

    op = pt.op("f64")(f)
    for x in [*FLOATS[:7], *FLOATS[8:], 1.5, 1.4]:
        np.testing.assert_allclose(op(x), f(x), rtol=1e-14, atol=2e-15 * (abs(x) < 3))


def test_the_functions_of_integers():
    def f(n, k):
        counts = math.comb(n, k), math.perm(n, min(k, 5)), math.factorial(k % 21)
        return math.gcd(n, -k), math.lcm(n, k), math.isqrt(n**2 * 2**50 - (n > 0)), *counts

    agrees("i64, i64", f, *itertools.product([0, 12, 64], [0, 8, 32]), (3, -1))


def test_functions_under_numba():
    numba = pytest.importorskip("numba")
    add = numba.njit(lambda a, b: a + b)
    ramp = numba.vectorize(lambda v, w: v * w if v > 0 else 0.0)
    narrow = numba.vectorize(["f4(f8)"])(lambda v: v + 1)
    assert interpreted("f64[n]", lambda x: add(x[0], x[1]))(X) == 1.5
    agrees("f64[n]", lambda x: (ramp(x[:, None], x), narrow(x), narrow(x[0])), X)
