"""The vector math library against higher precision and against NumPy's special values.

As a script, this runs a larger sweep and prints the table in docs/accuracy.md.
"""

from __future__ import annotations

import itertools
import math
import runpy
from functools import cache

import mpmath
import numpy as np
import pytest
from folders import ROOT
from vector_math_harness import BINARY, Library, runnable_levels

from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.scalar.math import FUNCTIONS

TARGETS = [(level, bits) for bits in (32, 64) for level in runnable_levels()]
BOUNDS = dict.fromkeys(FUNCTIONS, 4) | dict.fromkeys(["exp", "log", "sin", "cos", "tanh"], 2)

every_function = pytest.mark.parametrize("name", FUNCTIONS)
every_target = pytest.mark.parametrize(("level", "bits"), TARGETS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@cache
def library(level: str, bits: int, lanes: int | None = None) -> Library:
    return Library(FUNCTIONS, level, bits, lanes or LEVELS[level].vector_bits // bits)


def mixed_floats(rng: np.random.Generator, bits: int, count: int) -> np.ndarray:
    """Arguments of every size, and more of them where the methods change or lose precision."""
    dtype = np.dtype(f"float{bits}")
    info = np.finfo(dtype)
    top, bottom = np.log(info.max), np.log(info.smallest_subnormal)
    groups = [
        np.frombuffer(rng.bytes(count * dtype.itemsize), dtype),
        rng.uniform(0, 1, count),
        rng.uniform(0, 2, count),
        rng.uniform(0, 8, count),
        rng.uniform(0, -bottom + 2, count),
        2 ** rng.uniform(-30, 30, count),
        1 + rng.uniform(-1, 1, count) * 2 ** rng.uniform(-info.nmant, 0, count),
        rng.choice([top, bottom + 1], count) + rng.uniform(-2, 2, count),
        info.smallest_normal * 2 ** rng.uniform(-info.nmant, 2, count),
        np.rint(2 ** rng.uniform(0, 24, count)) * (np.pi / 2),
    ]
    x = np.concatenate([group.astype(dtype) for group in groups])
    return rng.permutation(np.where(rng.random(len(x)) < 0.5, x, -x)[np.isfinite(x)])


def arguments(name: str, bits: int, count: int, seed: int = 0) -> list[np.ndarray]:
    rng = np.random.default_rng(seed)
    x = mixed_floats(rng, bits, count // 10)
    if name not in BINARY:
        return [x]
    if name == "pow":
        # Exponents that spread the results over the whole range. Whole ones suit a negative base.
        info = np.finfo(x.dtype)
        y = rng.uniform(info.minexp - info.nmant - 2, info.maxexp + 2, len(x)) / np.log2(abs(x))
        related = np.where(x < 0, np.rint(y), y)
    else:
        related = x * rng.uniform(-3, 3, len(x))
    return [x, np.where(rng.random(len(x)) < 0.75, related, rng.permutation(x)).astype(x.dtype)]


def precise_erf(x: np.ndarray) -> np.ndarray:
    """erf(x) = 2/sqrt(pi) * exp(-x**2) * sum(x * (2 * x**2)**k / (2k + 1)!!), in long doubles."""
    x = np.clip(x, -7, 7)
    series = np.ones_like(x)
    for k in range(150, 0, -1):
        series = 1 + series * (2 * x * x) / (2 * k + 1)
    return x * series * np.exp(-x * x) / np.sqrt(np.arctan(np.longdouble(1)))


def reference(name: str, operands: list[np.ndarray]) -> np.ndarray:
    """The result with 64 significant bits."""
    if name == "logaddexp":
        # NumPy's formula rounds x - y first, and the exponential magnifies that error.
        x, y = operands
        gap = np.where(x == y, 0, abs(x - y)).astype(np.longdouble)
        return np.maximum(x, y) + np.log1p(np.exp(-gap))
    function = precise_erf if name == "erf" else getattr(np, name)
    return function(*(x.astype(np.longdouble) for x in operands))


def ulp_errors(name: str, operands: list[np.ndarray], result: np.ndarray, exact: np.ndarray):
    """Errors in units of the last place of `exact`. A wrong NaN or infinity counts as infinite."""
    info = np.finfo(result.dtype)
    size = abs(exact)
    if name == "logaddexp":
        # Its two terms can cancel, as they do in NumPy, so the unit is that of the largest number.
        larger = np.maximum(*operands)
        size = np.maximum(size, np.maximum(abs(larger), abs(exact - larger)))
    exponent = np.frexp(np.clip(size, info.smallest_normal, info.max))[1]
    errors = abs(result - exact) / np.ldexp(np.longdouble(info.eps), exponent - 1)
    same = ~np.isfinite(result) & (result == exact.astype(result.dtype))
    same |= np.isnan(result) & np.isnan(exact)
    return np.where(same, 0, np.where(np.isnan(errors), np.inf, errors))


def worst_errors(name: str, bits: int, operands: list[np.ndarray]) -> dict[str, tuple[float, list]]:
    """For each level, the largest error and the arguments that gave it."""
    exact, worst = reference(name, operands), {}
    for level in runnable_levels():
        errors = ulp_errors(name, operands, library(level, bits)(name, *operands), exact)
        worst[level] = float(errors.max()), [x[errors.argmax()] for x in operands]
    return worst


def assert_same_floats(result: np.ndarray, expected: np.ndarray, operands: list[np.ndarray]):
    same = (result == expected) & (np.signbit(result) == np.signbit(expected))
    wrong = ~(same | np.isnan(result) & np.isnan(expected))
    rows = np.column_stack([*operands, result, expected])[wrong]
    assert not wrong.any(), f"arguments, result, expected:\n{rows}"


@every_function
@pytest.mark.parametrize("bits", [32, 64])
def test_error_is_within_the_bound(name, bits):
    for level, (error, at) in worst_errors(name, bits, arguments(name, bits, 40_000)).items():
        assert error <= BOUNDS[name], f"{error:.2f} ULP at {at} on {level}"


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
@pytest.mark.parametrize("bits", [32, 64])
def test_arguments_closest_to_multiples_of_half_pi(name, bits):
    for level, (error, at) in worst_errors(name, bits, [hardest_angles(bits)]).items():
        assert error <= BOUNDS[name], f"{error:.2f} ULP at {at} on {level}"


@cache
def hardest_angles(bits: int) -> np.ndarray:
    """For each exponent e, the m * 2**e nearest to multiples of pi/2, by continued fractions."""
    info, angles = np.finfo(f"float{bits}"), []
    with mpmath.workprec(1400):
        two_over_pi = int(mpmath.ldexp(2 / mpmath.pi, 1300))
    for e in range(-info.nmant, info.maxexp - info.nmant):
        divisor = 1 << (1300 - e)
        rest, previous, m = two_over_pi % divisor, 0, 1
        while m < 2 << info.nmant:
            divisor, (quotient, rest) = rest, divmod(divisor, rest)
            previous, m = m, quotient * m + previous
        angles.append(math.ldexp(previous, e))
    return np.array(angles, info.dtype)


@every_function
@every_target
def test_special_values_equal_numpy(name, level, bits):
    info = np.finfo(f"float{bits}")
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 2.5, 3, 1e4, 1e30]
    sizes += [2**info.nmant + 1, 2 ** (info.nmant + 1), info.max, np.inf, np.nan]
    values = np.array(sizes, info.dtype)
    payloads = (values[-1:].view(f"uint{bits}") + np.array([1, 0x1FF], "uint16")).view(info.dtype)
    values = np.concatenate([values, -values, payloads])
    operands = [x.ravel() for x in np.meshgrid(*[values] * (2 if name in BINARY else 1))]
    function = np.vectorize(math.erf, [info.dtype]) if name == "erf" else getattr(np, name)
    result, expected = library(level, bits)(name, *operands), function(*operands)

    special = ~np.isfinite(expected) | (expected == 0)
    special |= (abs(expected) == 1) & np.any([~np.isfinite(x) | (x == 0) for x in operands], axis=0)
    assert_same_floats(np.where(special, result, expected), expected, operands)
    assert ulp_errors(name, operands, result, reference(name, operands)).max() <= BOUNDS[name]


@every_target
def test_results_that_users_expect_to_be_exact(level, bits):
    info = np.finfo(f"float{bits}")

    def check(name, expected, *operands):
        expected, *operands = np.array(np.broadcast_arrays(expected, *operands), info.dtype)
        assert_same_floats(library(level, bits)(name, *operands), expected, operands)

    check("exp", [1], [0])
    check("log", [0], [1])
    check("sin", [1, -1], [np.pi / 2, -np.pi / 2])
    check("cos", [1, -1], [0, np.pi])
    check("asin", [np.pi / 2], [1])
    check("acos", [0, np.pi / 2, np.pi], [1, 0, -1])
    check("atan", [np.pi / 4, np.pi / 2], [1, np.inf])
    check("hypot", [5, 13, 17], [3, 5, 8], [4, 12, 15])

    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    check("log2", twos, np.ldexp(1.0, twos))
    check("pow", np.ldexp(1.0, twos), 2, twos)
    tens = range(math.ceil(np.log10(info.smallest_normal)), int(np.log10(info.max)) + 1)
    check("log10", tens, [float(f"1e{k}") for k in tens])

    pairs = itertools.product(range(-1000, 1001), range(54))
    powers = [(x**y, x, y) for x, y in pairs if abs(x**y) <= 2 << info.nmant]
    check("pow", *zip(*powers, strict=True))
    roots = np.arange(4096)
    check("pow", roots, roots**2, 0.5)
    [x] = arguments("exp", bits, 1000)
    check("pow", x, x, 1)


@pytest.mark.parametrize("name", ["sin", "cos", "tanh", "erf"])
@every_target
def test_bounded_functions_stay_within_one(name, level, bits):
    assert abs(library(level, bits)(name, *arguments(name, bits, 40_000))).max() <= 1


@every_target
@pytest.mark.parametrize("lanes", [1, 2, 16])
def test_a_lane_depends_on_nothing_else(level, bits, lanes):
    for name in FUNCTIONS:
        operands = arguments(name, bits, 4000)
        expected = library(level, bits)(name, *operands)
        assert_same_floats(library(level, bits, lanes)(name, *operands), expected, operands)


@pytest.mark.parametrize(("bits", "lanes"), [(32, 1), (32, 64), (64, 1), (64, 8)])
def test_avx512_code_links_with_no_undefined_symbols(bits, lanes):
    library("x86-64-v4", bits, lanes)


def test_coefficients_are_what_the_script_gives():
    script = runpy.run_path(str(ROOT / "tools/fit_coefficients.py"))
    assert script["OUTPUT"].read_text() == script["source"]()


def print_table(batches: int = 10, count: int = 500_000) -> None:
    columns = [f"f{bits} {level.removeprefix('x86-64-')}" for level, bits in TARGETS]
    print("| function | bound |", " | ".join(columns), "|")
    print("|---|" + "--:|" * (len(columns) + 1))
    for name in FUNCTIONS:
        worst = dict.fromkeys(TARGETS, 0.0)
        for bits, seed in itertools.product((32, 64), range(batches)):
            operands = arguments(name, bits, count, seed)
            for level, (error, _) in worst_errors(name, bits, operands).items():
                worst[level, bits] = max(worst[level, bits], error)
        cells = " | ".join(f"{error:.2f}" for error in worst.values())
        print(f"| `{name}` | {BOUNDS[name]} | {cells} |", flush=True)


if __name__ == "__main__":
    with np.errstate(all="ignore"):
        print_table()
