"""Scalar arguments and symbolic sizes act as Python numbers do."""

import itertools
import random
import re

import numpy as np
import pytest
from modes import NUMPY, assert_same, extremes, function_of, outcome, reference, values, words

import opkiln.pytensor as pt

I64_MIN, I64_MAX = -(2**63), 2**63 - 1


def agree_everywhere(expressions, signature, **choices):
    """One op against NumPy, for every combination of the choices for its arguments."""
    op = pt.op(signature)(function_of(expressions, choices, pt))
    for arguments in itertools.product(*choices.values()):
        inputs = dict(zip(choices, arguments, strict=True))
        wanted = reference(function_of(expressions, choices, NUMPY), inputs)
        assert_same(outcome(op, *arguments), wanted, f"{expressions} for {inputs}", ulps=1)


@pytest.mark.parametrize("dtype", ["bool", "u8", "i32", "f32"])
def test_scalar_arguments_are_weak(mode, dtype):
    table = [f"x {sign} {s}" for sign in ("+", "*", "<", "==") for s in ("b", "i", "f", "big")]
    mode.check([*table, "xp.where(x > 0, x, f)"], x=values(dtype, 5), b=True, i=3, f=0.1, big=2**40)


def test_integer_arithmetic():
    table = [f"a {sign} b" for sign in words("+ - * / // % & | ^ < <= == != > >=")]
    table += ["-a", "+a", "~a", "abs(a)", "a ** 2", "a << 2", "a >> 1", "7 - a", "a * 0.5"]
    table += ["divmod(a, b)", "(a < b) + (a < 1)", "(a < b) & (a < 1)", "a // -2", "a % -3"]
    agree_everywhere(table, "i64, i32", a=[-7, 0, 1, 12], b=[-2, 0, 1, 5])


def test_float_arithmetic():
    table = [f"a {sign} b" for sign in words("+ - * < ==")] + ["-a", "abs(a)", "a ** 2"]
    agree_everywhere(table, "f64, f32", a=[-7.5, -0.0, 1.0, np.inf], b=[-2.0, 0.0, 0.5])


@pytest.mark.parametrize("expression", ["a / b", "1.5 // b", "b ** -1", "b ** -0.5", "1 % b"])
def test_division_by_zero_raises_as_in_python(expression):
    agree_everywhere([expression], "f64, i64", a=[1.5], b=[0, 2])


@pytest.mark.parametrize("expression", ["a + b", "a * b", "a // b", "-a", "a << 62", "a ** 3"])
def test_integer_arithmetic_never_wraps(expression):
    op = pt.op("i64, i64")(function_of([expression], "ab", pt))
    for a, b in itertools.product([I64_MIN, -1, 1, 2**40, I64_MAX], repeat=2):
        exact = eval(expression, {"a": a, "b": b})
        wanted = (np.int64(exact),) if I64_MIN <= exact <= I64_MAX else OverflowError()
        assert_same(outcome(op, a, b), wanted, f"{expression} for {a}, {b}")


def test_an_integer_must_fit_the_tensor_that_it_meets():
    x = [extremes("u8")]
    agree_everywhere(["x + s"], "u8[n], i64", x=x, s=[-1, 0, 255, 256])
    agree_everywhere(["x < s", "x == s"], "u8[n], i64", x=x, s=[I64_MIN, -1, 7, 256])
    agree_everywhere(["xp.clip(x, s - 9, s * 99)"], "u8[n], i64", x=x, s=[0, 2, 10, 300])
    agree_everywhere(["x + x.shape[0]"], "u8[n]", x=[values("u8", n) for n in (255, 256)])


def test_unsigned_scalars():
    s = [0, 2, 2**63, 2**64 - 1]
    agree_everywhere(["x + s", "x < s", "s > -1"], "u64[n], u64", x=[extremes("u64")], s=s)
    agree_everywhere(["x * s", "x == s"], "i64[n], u64", x=[extremes("i64")], s=s)
    agree_everywhere(["s - 3", "-s", "s * -2"], "u64", s=[0, 2, 5])


def test_a_scalar_out_of_its_range_overflows():
    with pytest.raises(OverflowError, match="s must be u8, got 256"):
        pt.op("u8")(lambda s: s)(256)


def test_scalars_as_sizes_and_indices():
    x, s = [values("f32", n) for n in (0, 1, 6)], [-7, -1, 0, 2, 6]
    for table in ["x[s]"], ["x.reshape(abs(s), -1)"], ["xp.zeros(s)", "xp.arange(1, s)"]:
        agree_everywhere(table, "f32[n], i64", x=x, s=s)


def test_a_scalar_as_the_correction_of_a_variance(mode):
    mode.check("xp.var(x, correction=s)", ulps=4, x=values("f32", 9), s=1)


def test_slice_bounds_computed_from_extreme_scalars():
    x, s = [values("f32", 5)], [I64_MIN, -2, 3, I64_MAX]
    agree_everywhere(["x[s:]", "x[:s:-1]", "x[s // 2 :]"], "f32[n], i64", x=x, s=s)


@pytest.mark.parametrize("expression", ["x[s * s :]", "x[: s * s].sum()", "x + (s * s < 5)"])
def test_a_size_that_overflows_on_the_way_is_never_used(expression):
    op = pt.op("f32[n], i64")(function_of([expression], "xs", pt))
    for s in (2**32, 3 * 2**30):
        with pytest.raises(OverflowError, match="overflows 64 bits"):
            op(values("f32", 5), s)


def test_a_result_that_is_too_big_raises():
    square = pt.op("i64")(lambda s: pt.zeros((s, s, s)))
    for size in (2**19, 2**22, 2**62):
        with pytest.raises((ValueError, MemoryError), match=r"too big|cannot allocate"):
            square(size)


def test_one_artifact_serves_every_size():
    table = ["x.sum(0) / 2", "x.T * 2", "x[1:] - x[:-1]", "x[x > 0]", "x @ x.T + 1", "x.size"]
    shapes = itertools.product([0, 1, 2, 7, 8, 9, 33], repeat=2)
    agree_everywhere(table, "i32[n, m]", x=[values("i32", *shape) for shape in shapes])


def test_a_size_that_grows_without_end_is_refused():
    def squares(x):
        n = x.shape[0]
        for _ in range(99):
            n = n * n
        return n

    with pytest.raises(OverflowError, match=f"{re.escape(__file__)}:.* too many factors"):
        pt.op("f32[n]")(squares).ir()


def as_python(op, expression, *arguments):
    """Python's answer, or OverflowError for an integer beyond 64 bits."""
    exact = outcome(eval, expression, dict(zip("ab", arguments, strict=False)))
    if type(exact) is int and not I64_MIN <= exact <= I64_MAX:
        exact = OverflowError()
    wanted = exact if isinstance(exact, Exception) else (exact,)
    assert_same(outcome(op, *arguments), wanted, f"{expression} for {arguments}", ulps=2)


@pytest.mark.parametrize(
    "expression", ["a ** b", "a << b", "10 ** b", "(-2) ** b", "(1 << b) - 1", "a ** 9"]
)
def test_powers_and_shifts_never_wrap(expression):
    op = pt.op("i64, i64")(function_of([expression], "ab", pt))
    for a, b in itertools.product([-128, -2, -1, 0, 1, 3, 128], [0, 1, 18, 19, 39, 40, 62, 64, 99]):
        as_python(op, expression, a, b)


@pytest.mark.parametrize("expression", ["1.0 / 10 ** b", "0.5 * a ** b", "1.5 / (1 << abs(b))"])
def test_a_power_of_any_size_serves_as_a_float(expression):
    op = pt.op("i64, i64")(function_of([expression], "ab", pt))
    for a, b in itertools.product([-3, 0, 1], [-21, -1, 0, 18, 20, 65, 2000]):
        as_python(op, expression, a, b)


def test_a_power_that_python_gives_another_type_is_refused():
    with pytest.raises(ValueError, match="power -1 is a float"):
        pt.op("i64[n], i64")(lambda x, k: x * 2**k)(np.arange(3), -1)
    root = pt.op("f64")(lambda a: a**0.5)
    assert root(4.0) == 2
    with pytest.raises(ValueError, match="is complex"):
        root(-4.0)


def test_the_checks_of_powers_leave_a_loop_in_one_kernel():
    def series(x, a, dt):
        return pt.fori_loop(0, 9, lambda i, s: s + x * (a << i) / 2**i * (i * dt) ** 0.5, x)

    assert "runs 9 times" not in str(pt.op("f64[n], i64, f64")(series).explain())


@pytest.mark.parametrize("dtype", ["i64", "u64"])
def test_integers_and_floats_compare_exactly(dtype):
    table = [f"a {sign} b" for sign in words("< <= == != >")] + ["b < a", "a == b + 0j"]
    table += ["a > 2.0**53", "a < 2.0**63", "b < 2**53 + 1", "b == 2**53 + 1", "10**400 > b"]
    a = [1, 2**53, 2**53 + 1, I64_MAX, 2**64 - 1 if dtype == "u64" else -(2**53) - 1]
    b = [0.5, 2.0**53, -(2.0**53), 2.0**63, 2.0**64, np.inf, np.nan]
    agree_everywhere(table, f"{dtype}, f64", a=a, b=b)


@pytest.mark.parametrize("dtype", ["i64", "u64"])
def test_a_quotient_of_integers_is_rounded_once(dtype):
    op = pt.op(f"{dtype}, i64")(lambda a, b: (a / b, a / 10**9, (2**53 + 1) / b))
    rng = random.Random(0)
    top = 64 if dtype == "u64" else 63
    pairs = [(rng.getrandbits(top), rng.getrandbits(rng.randint(1, 62)) + 1) for _ in range(2000)]
    for a, b in [*pairs, (2**53 + 1, 3), (2**53 + 1, -1), (0, -5), (2**top - 1, I64_MIN)]:
        assert_same(op(a, b), op.__wrapped__(a, b), f"{a} / {b}")
