"""Powers with a half-integer exponent, which take a square root in place of `pow`."""

import numpy as np
import pytest
from modes import assert_same
from plans import fused, nodes, traced

import opkiln.pytensor as pt

EXPONENTS = 1.5, 2.5, -0.5, -1.5


def powers(x):
    return tuple(x**y for y in EXPONENTS)


def test_only_those_exponents_avoid_pow():
    def calls_pow(function):
        plan = fused(traced("f32[n]", function))
        return any(getattr(node, "fn", "") == "pow" for node in nodes(plan))

    assert not calls_pow(powers)
    assert calls_pow(lambda x: x**3.5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_they_keep_the_bound_and_the_special_cases_of_pow(dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    specials = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, info.max, info.smallest_subnormal]
    scales = rng.integers(info.minexp - info.nmant, info.maxexp - 1, 100_000)
    x = np.append(specials, np.ldexp(rng.uniform(1, 2, len(scales)), scales)).astype(dtype)
    with np.errstate(all="ignore"):
        exact = (np.power(x.astype(np.longdouble), np.full(len(x), y)) for y in EXPONENTS)
        wanted = tuple(z.astype(dtype) for z in exact)
    assert_same(pt.op(f"{x.dtype}[n]")(powers)(x), wanted, ulps=3)
