"""Reductions over any axes, and matmul."""

import math

import numpy as np
import pytest
from modes import DTYPES, assert_same, extremes, values, words

import opkiln.pytensor as pt

AXES = [None, 0, 1, -1, (0, 1), (2, 0), (1, 2), (0, 1, 2), ()]


def calls(names, axes):
    return [
        f"xp.{name}(x, axis={axis}, keepdims={keepdims})"
        for name in names.split()
        for axis in axes
        for keepdims in (False, True)
        if not (name.startswith("arg") and isinstance(axis, tuple))
    ]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(16)
def test_reductions_over_any_axes(mode, dtype):
    table = calls("sum max min argmax argmin all any count_nonzero", AXES)
    chosen = mode.sample(table, 8 if mode.compiled else None, seed=f"{mode}{dtype}")
    mode.check(chosen, x=values(dtype, 3, 11, 37))


@pytest.mark.parametrize("dtype", ["bool", "i32", "f32"])
def test_statistics(mode, dtype):
    table = [*calls("mean var std", AXES), *(f"xp.softmax(x, {axis})" for axis in AXES[:6])]
    chosen = mode.sample(table, 4 if mode.compiled else None, seed=f"{mode}{dtype}")
    mode.check(chosen, ulps=64, x=values(dtype, 3, 5, 19))


def test_methods_and_options(mode):
    table = [
        f"x.{name}(1)" for name in words("sum prod mean var std max min argmax argmin all any")
    ]
    table += ["x.var(0, ddof=1)", "xp.std(x, axis=1, correction=0.5)", "x.var(0, ddof=7)"]
    table += ["x.sum(dtype=xp.float32)", "x.sum(0, xp.uint8)", "x.prod(1, xp.bool)", "x.sum(2)"]
    table += [
        "x.sum((0, 0))",
        "x.argmax((0, 1))",
        "x.sum(1.0)",
        "x[0, 0].sum()",
        "x[0, 0].argmax()",
    ]
    mode.check(table, ulps=4, x=values("i32", 3, 5))


@pytest.mark.parametrize("dtype", ["u8", "i32", "i64", "u64"])
def test_integers_widen_and_wrap(mode, dtype):
    table = ["x.sum()", "(x | 1).prod()", "x.max()", "x.min()", "x.argmax()", "x[:1].argmax()"]
    mode.check(table, x=np.tile(extremes(dtype), 5))


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_nan_infinities_and_ties(mode, dtype):
    x = values(dtype, 70, 70).clip(-3, 3)
    x[range(0, 70, 3), range(69, -1, -3)] = x[30, 2] = np.nan
    x[1], x[4], x[:, 1], x[7, 8], x[7, 68] = -np.inf, np.inf, -np.inf, np.inf, -np.inf
    names = ["sum", "max", "min", "argmax", "argmin"]
    mode.check([f"x.{name}({axis})" for name in names for axis in (0, 1, None)], x=x)


def test_a_sum_of_negative_zeros(mode):
    mode.check(["x.sum(0)", "x.sum(1)", "x.sum()", "x.max()"], x=-np.zeros((3, 40), np.float32))


def test_reductions_of_nothing(mode):
    table = calls("sum prod max argmin all any mean var", [None, 0, 1])[::2]
    mode.check([*table, "xp.softmax(x, 0)"], x=values("f32", 0, 3))


@pytest.mark.parametrize("shape", [(3, 200_003), (200_003, 3), (701, 903)], ids=str)
def test_sizes_that_are_split_among_threads(mode, shape):
    x = values("f32", *shape)
    x[-1, -2] = x[-2, -1] = 50
    mode.check([f"x.{name}({axis})" for name in ("sum", "argmax") for axis in (None, 0, 1)], x=x)


@pytest.mark.parametrize(("shape", "axis"), [((4_000_000,), 0), ((500_000, 8), 0), ((2, 10**6), 1)])
def test_long_float_sums_are_accurate(mode, shape, axis):
    x = np.random.default_rng(0).random(shape, np.float32) + np.float32(0.1)
    exact = x.sum(axis, np.float64).astype(np.float32)
    assert_same(mode.run(lambda x: x.sum(axis), x), exact, ulps=2)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(10)
def test_cumulative_sums_and_products(mode, dtype):
    table = [f"xp.cumulative_sum(x, axis={axis})" for axis in (0, 1, -1, None, 3)]
    table += ["xp.cumulative_prod(x[:, :4] > 0, axis=1)", "xp.cumulative_sum(x[:0], axis=0)"]
    table += ["xp.cumulative_sum(x[0, 0], include_initial=True, dtype=x.dtype)"]
    table += ["xp.cumulative_prod(x[:, :1], axis=0, include_initial=True) + 1"]
    mode.check(table, x=values(dtype, 3, 11, 37))


@pytest.mark.parametrize(("shape", "axis"), [((70_001,), 0), ((2, 40_003), 1), ((1_001, 7), 0)])
def test_long_scans(mode, shape, axis):
    mode.check(f"xp.cumulative_sum(x * 2, axis={axis})", x=values("f32", *shape))


def test_softmax_does_not_overflow(mode):
    x = np.array([[1e30, 0, -1e30], [-math.inf, 0, 0], [math.nan, 0, 1], [math.inf, 0, 1]], "f4")
    mode.check("xp.softmax(x)", x=x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_matmul_dtypes(mode, dtype):
    mode.check("x @ y", x=values(dtype, 13, 41), y=values(dtype, 41, 19))


def test_matmul_shapes(mode):
    table = ["x @ y", "x @ y[:, 0]", "y[:, 0] @ y", "y[0] @ y[1]", "x[:, None] @ x.mT", "y @ y"]
    table += ["x[:, :0] @ y", "x[..., :0] @ y[:0]", "xp.matmul(x, 2)", "x[:2] @ x.mT"]
    mode.check(table, zero_signs=False, x=values("f32", 3, 7, 5), y=values("i32", 5, 9))


def test_matmuls_around_the_sizes_that_are_packed(mode):
    def products(x, y):
        return x @ y, x @ y.mT.copy().mT + y[:1].sum(0), x[:1] @ y, y.mT @ x.mT, x @ x.mT

    run = mode.prepare(products, values("f32", 2, 17, 9), values("f32", 9, 65))
    shapes = [(2, 17, 9, 65), (3, 16, 33, 8), (2, 15, 4, 7), (0, 20, 5, 130), (4, 70, 0, 129)]
    for b, n, k, m in shapes[: 1 if mode.compiled and not mode.symbolic else None]:
        x, y = values("f32", b, n, k), values("f32", k, m)
        assert_same(run(x, y), products(x, y), zero_signs=False)


def test_a_big_matmul_with_an_epilogue(mode):
    x, y = values("f32", 131, 300), values("f32", 300, 67)
    got = mode.run(lambda x, y: pt.maximum(x @ y + y[0], 1), x, y)
    assert_same(got, np.maximum(x @ y + y[0], 1))
