"""The exact `gelu` against mpmath, in ULP of its result.

As a script, this runs a larger sweep and prints the figures in docs/accuracy.md.
"""

from functools import cache
from pathlib import Path

import mpmath
import numpy as np
import pytest
from folders import SUPPORT
from modes import SYMBOLIC, assert_same
from processes import python

import opkiln.pytensor as pt
from opkiln.ir.scalar import SCALAR_OPS

BOUND = 4

mp = mpmath.MPContext()
mp.prec = 100

every_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


@cache
def cases(dtype, count=300):
    """Arguments, their true results, and the exponent of the last place of each result."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    least = float(info.smallest_subnormal)
    underflow = np.sqrt(-2 * np.log(least))
    signs = rng.choice([-1, 1], count)
    parts = [
        rng.uniform(-2, 1, count),
        rng.uniform(-underflow, 9, count),
        rng.uniform(-underflow - 0.5, -underflow + 1.5, count),
        signs * np.exp2(rng.uniform(-30, 8, count)),
        signs * np.exp2(rng.uniform(np.log2(least), info.minexp + 4, count)),
    ]
    x = np.concatenate(parts).astype(dtype)
    true = [mp.ncdf(value) * value for value in x.tolist()]
    places = [max(mp.frexp(y)[1] - 1, info.minexp) - info.nmant for y in true]
    return x, true, places


def worst_error(function, dtype, *count):
    x, true, places = cases(dtype, *count)
    got = function(x)
    assert_same(np.signbit(got), np.signbit(x))
    assert np.isfinite(got).all()
    rows = zip(got.tolist(), true, places, strict=True)
    return float(max(mp.ldexp(abs(own - y), -place) for own, y, place in rows))


def check(function, dtype):
    assert worst_error(function, dtype) <= BOUND
    most = np.finfo(dtype).max
    x = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, most, -most, 50, -50], dtype)
    wanted = np.array([np.nan, np.inf, -0.0, 0.0, -0.0, most, -0.0, 50, -0.0], dtype)
    assert_same(function(x), wanted)


def kernel(dtype, mode=SYMBOLIC):
    signature = f"f{np.finfo(dtype).bits}[n]"
    op = pt.op(signature)(lambda x: pt.gelu(x))
    return lambda x: mode.get(op(mode.put(x)))


@every_dtype
def test_the_reference(dtype):
    check(SCALAR_OPS["gelu"].evaluate, dtype)


@every_dtype
def test_on_the_cpu(dtype):
    check(kernel(dtype), dtype)


def test_with_no_fma():
    code = """
        from test_gelu import check, kernel
        for dtype in "float32", "float64":
            check(kernel(dtype), dtype)
    """
    python(code, cwd=Path(__file__).parent, PYTHONPATH=SUPPORT, OPKILN_CPU="x86-64-v2")


@every_dtype
def test_on_cuda(cuda, dtype):
    check(kernel(dtype, SYMBOLIC._replace(device="cuda")), dtype)


if __name__ == "__main__":
    for name in "float32", "float64":
        print(name, f"{worst_error(kernel(name), name, 20_000):.2f}")
