"""Elementwise functions over dtypes: values at the extremes, promotion and weak scalars."""

import itertools

import numpy as np
import pytest
from modes import DTYPES, EAGER, NUMPY, assert_same, extremes, values, words

import opkiln.pytensor as pt
from opkiln.ir import dtypes

EXACT_UNARY = words("""abs negative positive sign square sqrt floor ceil trunc bitwise_invert
    logical_not isnan isinf isfinite signbit real imag conj""")
MATH_UNARY = words("""exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh
    asinh acosh atanh erf sigmoid""")
EXACT_BINARY = words("""add subtract multiply divide floor_divide remainder copysign bitwise_and
    bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift logical_and logical_or
    logical_xor equal not_equal less less_equal greater greater_equal nextafter""")
OPERATORS = words("+ - * / // % & | ^ << >>")
COMPARISONS = words("== != < <= > >=")
PAIRS = list(itertools.product(DTYPES, repeat=2))


def grid(left, right):
    """Every extreme of one dtype against every extreme of another."""
    x, y = np.meshgrid(extremes(left), extremes(right))
    return {"x": x.ravel(), "y": y.ravel()}


@pytest.mark.parametrize("dtype", DTYPES)
def test_unary_functions(mode, dtype):
    rounded = ("sqrt", "sign") if dtype[0] == "c" else ()  # `test_complex` has these.
    names = [fn for fn in EXACT_UNARY if fn not in rounded]
    expressions = [*(f"xp.{fn}(x)" for fn in names), "-x", "+x", "~x", "abs(x)"]
    mode.check(expressions + ["xp.round(x)"] * (dtype != "bool"), x=extremes(dtype))


@pytest.mark.parametrize("dtype", ["u8", "i32", "f16", "f32", "f64"])
def test_math_functions(mode, dtype):
    names = mode.sample(MATH_UNARY, 6 if mode.compiled else None, seed=f"{mode}{dtype}")
    mode.check([f"xp.{fn}(x)" for fn in names], ulps=6, x=extremes(dtype))


@pytest.mark.parametrize("dtype", DTYPES)
def test_binary_functions(mode, dtype):
    mode.check([f"xp.{fn}(x, y)" for fn in EXACT_BINARY], **grid(dtype, dtype))


def test_binary_functions_promote(mode):
    """Which zero is the greater of 0.0 and -0.0 differs among NumPy's own loops."""
    for pair in mode.sample(PAIRS, 6 if mode.compiled else None, seed=str(mode)):
        # A complex product that underflows has the other zero if its sum is fused.
        signs = not any(name[0] == "c" for name in pair)
        mode.check([f"xp.{fn}(x, y)" for fn in EXACT_BINARY], zero_signs=signs, **grid(*pair))
        choices = ["xp.maximum(x, y)", "xp.minimum(x, y)", "xp.where(y, x, y)", "x.clip(y)"]
        mode.check([*choices, "xp.concat([x, y])"], zero_signs=False, **grid(*pair))


@pytest.mark.parametrize("pair", [("f32", "f32"), ("f64", "i32")], ids="-".join)
def test_binary_math_functions(mode, pair):
    names = ["atan2", "hypot", "logaddexp", "pow"]
    mode.check([f"xp.{fn}(x, y)" for fn in names], ulps=6, **grid(*pair))


@pytest.mark.parametrize("dtype", ["i8", "u8", "i32", "i64", "u64"])
def test_integer_powers_wrap(mode, dtype):
    powers = ["x ** (y & 127)", "x ** y", "x ** 0", "x ** 2", "x ** 3", "x ** -1", "3 ** (y & 63)"]
    mode.check([*powers, "x[:0] ** -1"], **grid(dtype, dtype))


def test_float_powers_with_constant_exponents(mode):
    exponents = [0, 1, 2, 3, 4, -1, -2, 0.5, -0.5, 2.0, True]
    mode.check([f"x ** {y}" for y in exponents], ulps=2, x=extremes("f32"))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("dtype", DTYPES)
def test_python_numbers_are_weak(mode, dtype):
    numbers = ["True", "0", "3", "-1", "300", "2**40", "2**63", "2**70", "0.1", "-0.0", "1e300"]
    forms = ["x {} ({})", "({1}) {0} x"]
    table = [f.format(sign, n) for f in forms for sign in OPERATORS for n in numbers]
    count = 40 if mode.compiled else None
    mode.check(mode.sample(table, count, seed=f"{mode}{dtype}"), x=extremes(dtype))


def test_numpy_scalars_and_arrays_are_strong(mode):
    others = [
        "np.float64(2)",
        "np.int64(2)",
        "np.array(2.0)",
        "np.True_",
        "[1, 2, 3]",
        "np.ones(3)",
    ]
    forms = ["x + {}", "{} * x", "{} < x", "xp.where(x > 0, x, {})"]
    mode.check([form.format(y) for form in forms for y in others], x=values("f32", 3))


@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
@pytest.mark.parametrize("dtype", DTYPES[1:])
def test_comparisons_with_integers_out_of_range(mode, dtype):
    numbers = [-1, 255, 256, 2**31, -(2**31) - 1, 2**63, -(2**63) - 1, 2**64 - 1, 2**64, 10**30]
    table = [e for s in COMPARISONS for n in numbers for e in (f"x {s} {n}", f"{n} {s} x")]
    count = 30 if mode.compiled else None
    mode.check(mode.sample(table, count, seed=f"{mode}{dtype}"), x=extremes(dtype))


def test_signed_and_unsigned_integers_compare_exactly(mode):
    table = [e for s in COMPARISONS for e in (f"x {s} y", f"y {s} x")]
    mode.check(table, **grid("i64", "u64"))


@pytest.mark.parametrize("source", DTYPES)
def test_casts(mode, source):
    x = extremes(source)
    targets = [dtype.name for dtype in dtypes.SUPPORTED]
    fitting = x[(x.real > -1) & (x.real < 128)] if x.dtype.kind in "fc" else x
    table = [f"{'x' if t[0] in 'bfc' else 'y'}.astype(xp.{t})" for t in targets]
    mode.check([*table, "xp.astype(x, xp.bool)", "x.astype('longdouble')"], x=x, y=fitting)


def test_any_nonzero_byte_is_true(mode):
    x = np.array([0, 1, 2, 128, 255] * 9, np.uint8)
    got = mode.run(lambda b: (b.astype(pt.int32), ~b, b.sum(), b == True), x.view(bool))  # noqa: E712
    assert_same(got, ((x > 0).astype(np.int32), x == 0, (x > 0).sum(), x > 0))


@pytest.mark.parametrize("dtype", ["u8", "i64", "f32"])
def test_clip_and_where(mode, dtype):
    bounds = ["1, 5", "None, 5", "1, None", "5, 1", "-300, 300", "0.5, 2.5", "xp.nan, 1", "x, 3"]
    table = [*(f"xp.clip(x, {pair})" for pair in bounds), "x.clip(max=2)", "xp.clip(x)"]
    table += [f"xp.where(x > 1, {pair})" for pair in ("x, 0", "1, 2.5", "True, x", "x, 0.5")]
    mode.check(table, zero_signs=False, x=extremes(dtype))


@pytest.mark.parametrize("dtype", ["bool", "i8", "u32", "f16", "f32"])
def test_reciprocal(mode, dtype):
    x = extremes(dtype)
    mode.check("xp.reciprocal(x)", x=x if dtype[0] == "f" else x[x != 0])
    assert pt.reciprocal(0).item() == 0


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_sigmoid_down_to_subnormal_results(dtype):
    x = np.linspace(-750, 40, 200_001, dtype=dtypes.parse(dtype))
    exact = 1 / (1 + np.exp(-x.astype(np.longdouble)))
    assert_same(pt.sigmoid(x), exact.astype(x.dtype), ulps=3)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_gelu(mode, dtype):
    """Its error is small beside `x`, though not beside a result far down the negative tail."""
    x = np.concatenate([np.linspace(-12, 12, 999, dtype=dtypes.parse(dtype)), extremes(dtype)])
    got = mode.run(lambda x: (pt.gelu(x), pt.gelu(x, approximate="tanh")), x)
    for own, kind in zip(got, ("none", "tanh"), strict=True):
        with np.errstate(all="ignore"):
            wanted = NUMPY.gelu(x, kind)
            near = abs(own - wanted) <= 2 * np.spacing(np.minimum(abs(x), 40))
        assert_same(np.where(near, wanted, own), wanted, kind, ulps=2)
    mode.check("xp.gelu(x, approximate='fast')", x=x)


def test_nextafter_between_the_zeros(mode):
    for dtype in mode.sample(["f2", "f4", "f8"], 1 if mode.compiled else None):
        x = np.array([0.0, -0.0], dtype)
        assert_same(mode.run(pt.nextafter, x, -x), -x)


def test_broadcasting(mode):
    table = ["x + y", "y[:, None] * y", "x[:0] + y", "z - x", "x + y[:3]", "x.T[:2] + y[:3, None]"]
    mode.check(table, x=values("f32", 3, 1, 1), y=values("i32", 19), z=values("f64"))


def test_functions_take_python_numbers_alone():
    table = ["xp.add(1, 2)", "xp.divide(1, 2)", "xp.exp(0)", "xp.less(1, 2.5)", "xp.pow(2, 3)"]
    table += ["xp.add(True, True)", "xp.add(True, 1)", "xp.where(True, 1, 2)", "xp.negative(1.0)"]
    EAGER.check(table)


def test_divmod_and_membership(mode):
    mode.check(["divmod(x, 3)", "divmod(7, x)"], x=values("i32", 9))
    assert [n in pt.asarray([[1, 2], [3, 4]]) for n in (3, 5)] == [True, False]


def test_constants():
    assert (pt.e, pt.pi, pt.inf, pt.newaxis) == (np.e, np.pi, np.inf, None)
    assert np.isnan(pt.nan)
    for dtype in dtypes.SUPPORTED:
        assert getattr(pt, dtype.name) == dtype
