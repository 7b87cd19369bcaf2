"""Complex numbers: values against NumPy, the standard's special cases, and complex scalars."""

import itertools
import math

import numpy as np
import pytest
from modes import assert_same, values, words

import opkiln.pytensor as pt
from opkiln.ir import dtypes
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir

COMPLEX = ["c64", "c128"]
FUNCTIONS = words("""sign sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh
    tanh asinh acosh atanh""")

#: From the Array API standard, 2024.12, as "real imag -> real imag". On the left, `+x` is any
#: positive finite number, `x` any finite one and `nz` any finite one but 0. On the right, `~` marks
#: an unspecified sign.
SPECIAL_CASES = {
    "acos": """0 0 -> pi/2 -0.0; -0.0 0 -> pi/2 -0.0; 0 nan -> pi/2 nan; -0.0 nan -> pi/2 nan;
        x inf -> pi/2 -inf; nz nan -> nan nan; -inf +x -> pi -inf; inf +x -> 0 -inf;
        -inf inf -> 3*pi/4 -inf; inf inf -> pi/4 -inf; inf nan -> nan ~inf; -inf nan -> nan ~inf;
        nan x -> nan nan; nan inf -> nan -inf""",
    "acosh": """0 0 -> 0 pi/2; -0.0 0 -> 0 pi/2; x inf -> inf pi/2; nz nan -> nan nan;
        0 nan -> nan ~pi/2; -inf +x -> inf pi; inf +x -> inf 0; -inf inf -> inf 3*pi/4;
        inf inf -> inf pi/4; inf nan -> inf nan; -inf nan -> inf nan; nan x -> nan nan;
        nan inf -> inf nan""",
    "asinh": """0 0 -> 0 0; +x inf -> inf pi/2; x nan -> nan nan; inf +x -> inf 0;
        inf inf -> inf pi/4; nan 0 -> nan 0; nan nz -> nan nan; nan inf -> ~inf nan""",
    "atanh": """0 0 -> 0 0; 0 nan -> 0 nan; 1 0 -> inf 0; +x inf -> 0 pi/2; nz nan -> nan nan;
        inf +x -> 0 pi/2; inf inf -> 0 pi/2; inf nan -> 0 nan; nan x -> nan nan;
        nan inf -> ~0 pi/2""",
    "cosh": """0 0 -> 1 0; 0 inf -> nan ~0; 0 nan -> nan ~0; nz inf -> nan nan; nz nan -> nan nan;
        inf 0 -> inf 0; inf 2 -> -inf inf; inf inf -> ~inf nan; inf nan -> inf nan;
        nan 0 -> nan ~0; nan -0.0 -> nan ~0; nan nz -> nan nan""",
    "exp": """0 0 -> 1 0; -0.0 0 -> 1 0; x inf -> nan nan; x nan -> nan nan; inf 0 -> inf 0;
        -inf 2 -> -0.0 0; inf 4 -> -inf -inf; -inf inf -> ~0 ~0; inf inf -> ~inf nan;
        -inf nan -> ~0 ~0; inf nan -> ~inf nan; nan 0 -> nan 0; nan nz -> nan nan""",
    "expm1": """0 0 -> 0 0; -0.0 0 -> 0 0; x inf -> nan nan; x nan -> nan nan; inf 0 -> inf 0;
        -inf 2 -> -1 0; inf 4 -> -inf -inf; -inf inf -> -1 ~0; inf inf -> ~inf nan;
        -inf nan -> -1 ~0; inf nan -> ~inf nan; nan 0 -> nan 0; nan nz -> nan nan""",
    "log": """-0.0 0 -> -inf pi; 0 0 -> -inf 0; x inf -> inf pi/2; x nan -> nan nan;
        -inf +x -> inf pi; inf +x -> inf 0; -inf inf -> inf 3*pi/4; inf inf -> inf pi/4;
        inf nan -> inf nan; -inf nan -> inf nan; nan x -> nan nan; nan inf -> inf nan""",
    "log1p": """-1 0 -> -inf 0; x inf -> inf pi/2; x nan -> nan nan; -inf +x -> inf pi;
        inf +x -> inf 0; -inf inf -> inf 3*pi/4; inf inf -> inf pi/4; inf nan -> inf nan;
        -inf nan -> inf nan; nan x -> nan nan; nan inf -> inf nan""",
    "sign": """0 0 -> 0 0; -0.0 0 -> 0 0; x nan -> nan nan; nan x -> nan nan; inf nan -> nan nan;
        nan -inf -> nan nan""",
    "sinh": """0 0 -> 0 0; 0 inf -> ~0 nan; 0 nan -> ~0 nan; +x inf -> nan nan; +x nan -> nan nan;
        inf 0 -> inf 0; inf 2 -> -inf inf; inf inf -> ~inf nan; inf nan -> ~inf nan;
        nan 0 -> nan 0; nan nz -> nan nan""",
    "sqrt": """0 0 -> 0 0; -0.0 0 -> 0 0; x inf -> inf inf; nan inf -> inf inf;
        -inf inf -> inf inf; x nan -> nan nan; -inf +x -> 0 inf; inf +x -> inf 0;
        -inf nan -> nan ~inf; inf nan -> inf nan; nan x -> nan nan""",
    "tanh": """0 0 -> 0 0; nz inf -> nan nan; 0 inf -> 0 nan; nz nan -> nan nan; 0 nan -> 0 nan;
        inf +x -> 1 0; inf inf -> 1 ~0; inf nan -> 1 ~0; nan 0 -> nan 0; nan nz -> nan nan""",
}


def special_cases(fn, dtype):
    """The arguments, the results, and where a result's sign is unspecified, as rows of parts."""
    info = np.finfo(dtype)
    positive = [info.smallest_subnormal, 0.3, 1, 2, 30, 1e3, info.max]
    nonzero = [*positive, *(-x for x in positive)]
    ranges = {"+x": positive, "nz": nonzero, "x": [*nonzero, 0.0, -0.0]}
    rows = []
    for case in [*SPECIAL_CASES[fn].split(";"), "nan nan -> nan nan"]:
        given, wanted = (side.split() for side in case.split("->"))
        result = [eval(x.lstrip("~"), vars(math).copy()) for x in wanted]
        free = [x.startswith("~") for x in wanted]
        arguments = itertools.product(*(ranges.get(x) or [float(x)] for x in given))
        rows += [(argument, result, free) for argument in arguments]
    given, wanted, free = zip(*rows, strict=True)
    return np.array(given, info.dtype), np.array(wanted, info.dtype), np.array(free)


def plane(dtype, sizes):
    """Every pair of these sizes, with all signs."""
    parts = np.array([*sizes, *(-x for x in sizes)], np.finfo(dtypes.parse(dtype)).dtype)
    return np.stack(np.meshgrid(parts, parts), -1).view(dtypes.parse(dtype)).ravel()


@pytest.mark.parametrize("dtype", COMPLEX)
def test_special_cases(mode, dtype):
    count = 3 if mode.compiled else None
    for fn in mode.sample(SPECIAL_CASES, count, seed=f"{mode}{dtype}"):
        given, wanted, free = special_cases(fn, dtypes.parse(dtype))
        z = given.view(dtypes.parse(dtype))
        got = mode.run(getattr(pt, fn), np.hstack([z, z.conj()])).view(given.dtype)
        mirrored = got[:, 2:] * np.array([1, -1], given.dtype)
        for half in [got[:, :2], mirrored][: 1 + (fn != "sign")]:
            assert_same(np.where(free, abs(half), half), wanted, fn, ulps=1)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_functions_over_the_whole_plane(mode, dtype):
    """Against long doubles, whose C library has the same branch cuts."""
    info = np.finfo(dtypes.parse(dtype))
    sizes = [0.0, info.tiny * 16, 1e-20, 1e-5, 0.3, 0.8, 1, 1 + info.eps, 1.6, 7, 25, 89, 710, 1e18]
    z = plane(dtype, [*sizes, info.max / 3, info.max])
    wide = z.astype(np.clongdouble)
    for fn in mode.sample(FUNCTIONS, 2 if mode.compiled else None, seed=f"{mode}{dtype}"):
        with np.errstate(all="ignore"):
            wanted = getattr(np, fn)(wide)
            if fn == "log1p":  # NumPy's cancels near 0.
                wanted = np.where(abs(wide) < 0.01, 2 * np.atanh(wide / (2 + wide)), wanted)
            if fn == "expm1":  # NumPy's overflows too soon.
                wanted = np.where(wide.real > 50, np.exp(wide), wanted)
            wanted = wanted.astype(z.dtype)
        assert_same(mode.run(getattr(pt, fn), z), wanted, fn, ulps=8, zero_signs=False)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_arithmetic(mode, dtype):
    x, y = (z.ravel() for z in np.meshgrid(*[plane(dtype, [0.0, 0.3, 1, 2.5])] * 2))
    table = ["x * y", "x / y", "x ** 3", "x ** -2", "x ** 0.5", "xp.reciprocal(x + 4)"]
    table += ["xp.square(x)", "2 ** x", "abs(x)", "x // y", "x % y", "xp.floor(x)", "x & y"]
    mode.check(table, ulps=16, zero_signs=False, x=x, y=y)
    with np.errstate(all="ignore"):
        powers = (x.astype(np.clongdouble) ** y).astype(x.dtype)
    assert_same(mode.run(pt.pow, x, y), powers, ulps=16, zero_signs=False)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_exact_functions_of_special_values(mode, dtype):
    x, y = (z.ravel() for z in np.meshgrid(*[plane(dtype, [0.0, 2.5, np.inf, np.nan])] * 2))
    table = [f"x {sign} y" for sign in words("+ - == != < <= > >=")]
    table += [f"xp.{fn}(x)" for fn in words("negative conj real imag round isnan isinf isfinite")]
    table += ["xp.where(x, x, y)", "xp.logical_and(x, y)", "x.astype(xp.float32)", "x == 2.5j"]
    mode.check(table, x=x, y=y)
    mode.check(["xp.maximum(x, y)", "xp.minimum(x, y)"], zero_signs=False, x=x, y=y)
    mode.check("abs(x)", ulps=2, x=x)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_statistics_and_products(mode, dtype):
    table = ["x.mean(0)", "x.mean()", "x.var(1)", "x.std()", "x[:, :9].prod(1)", "x.prod(0)"]
    table += ["xp.cumulative_prod(x[:, :9], axis=1)", "xp.cumulative_prod(x, axis=0)", "x @ x.T"]
    mode.check(table, ulps=16, zero_signs=False, x=values(dtype, 5, 43))


def test_a_running_sum_keeps_negative_zeros(mode):
    mode.check(
        ["xp.cumulative_sum(x, axis=0)", "xp.cumulative_sum(x, axis=1)"], x=-np.zeros((3, 70), "c8")
    )


def test_long_sums_are_accurate(mode):
    x = (np.random.default_rng(0).random((10**6, 2), np.float32) + np.float32(0.1)).view("c8")
    assert_same(mode.run(pt.sum, x), x.sum(dtype="c16").astype("c8"), ulps=2)


@pytest.mark.parametrize("dtype", COMPLEX)
def test_data_movement(mode, dtype):
    table = ["x.T + 0", "x[::-1, ::3] * 2", "xp.concat([x, x[:1]])", "x[[3, 0], 1:]", "x[x != 0]"]
    mode.check([*table, "x.T.reshape(-1)", "xp.zeros_like(x)"], x=values(dtype, 37, 41))


def test_memory_aligned_only_to_the_parts(mode):
    memory = values("f64", 75)
    for x in (memory[1:].view("c16"), memory[:-1].view("c16")):
        if mode.device == "cpu":
            mode.check("x + x", x=x)
        if mode.compiled and mode.device == "cpu":
            source = values("c128", 37)
            assert_same(pt.op("c128[n]")(lambda x: -x)(source, out=x), -source)


@pytest.mark.parametrize("dtype", ["bool", "i32", "f16", "f32", "f64", "c64"])
def test_python_complex_numbers_are_weak(mode, dtype):
    table = ["x * 2j", "(1 - 2j) + x", "x * s", "x - s * s", "xp.where(x, x, s)", "x == s"]
    table += ["xp.full_like(x, 1j, xp.complex64)", "x * abs(-s)", "x + (s < 1)"]
    mode.check(table, zero_signs=False, x=values(dtype, 9), s=3 - 4j)


def test_a_c64_scalar(compiled_mode):
    scale = pt.op("f32[n], c64")(lambda x, s: x * s)
    x = values("f32", 5)
    for s in (0.1 + 2j, 2.5, 3, True, np.complex128(1j)):
        got = compiled_mode.get(scale(compiled_mode.put(x), s))
        assert_same(got, x * np.complex64(s), zero_signs=False)
    assert_same(compiled_mode.run(lambda x: scale(x, 2j), x), x * 2j, zero_signs=False)
    with pytest.raises(TypeError, match=r"s must be f32, got 1j"):
        pt.op("f32")(lambda s: s)(1j)


@pytest.mark.parametrize("count", [3, 40])
@pytest.mark.parametrize("dtype", COMPLEX)
def test_constants_in_text(dtype, count):
    constant = plane(dtype, [0.0, 1e-6, np.inf, np.nan])[1 : count + 1]
    text = pt.op(f"{dtype}[{count}]")(lambda x: pt.where(x == 0, constant, x)).ir()
    assert f"x{'complex<f32>' if dtype == 'c64' else 'complex<f64>'}>" in text
    (func,) = parse_ir(text)
    assert print_ir([func]) == text
    assert interpret(func, np.zeros_like(constant))[0].tobytes() == constant.tobytes()


def test_dlpack(mode):
    x = values("c64", 3, 4)
    assert_same(mode.get(pt.from_dlpack(mode.put(x))), x)
