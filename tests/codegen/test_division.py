"""Division in vectors, which goes through a rounded quotient and must still be exact."""

import re

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from plans import llvm, traced

import opkiln.pytensor as pt
from opkiln.ir import dtypes
from opkiln.pytensor.pickles import TENSORS

INTEGERS = ["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]
RNG = np.random.default_rng(0)


def hard_pairs(dtype):
    """Every pair of bytes. For wider ones, dividends at and beside multiples of each divisor."""
    info = np.iinfo(dtype)
    if info.bits == 8:
        return [x.ravel().astype(dtype) for x in np.indices((256, 256))]
    powers = [sign * (1 << n) + d for n in range(65) for sign in (1, -1) for d in (-1, 0, 1)]
    numbers = RNG.integers(info.min, info.max, 400, dtype, endpoint=True)
    numbers >>= RNG.integers(0, info.bits, 400).astype(dtype)
    numbers = np.array([*(n for n in powers if info.min <= n <= info.max), *numbers], dtype)
    x, y = (z.ravel() for z in np.meshgrid(numbers, numbers))
    with np.errstate(all="ignore"):
        multiples = x // y * y
    return np.concatenate([x, multiples, multiples - 1, multiples + 1]), np.tile(y, 4)


@pytest.mark.parametrize("name", INTEGERS)
def test_quotients_and_remainders_are_exact_at_every_level(name):
    def divisions(x, y):
        return *divmod(x, y), *divmod(x, 7), *divmod(x, 4)

    func = traced(f"{name}[n], {name}[n]", divisions)
    library = compiled([func], CPU_ENGINES)
    x, y = hard_pairs(dtypes.parse(name))
    with np.errstate(all="ignore"):
        wanted = divisions(x, y)
    for engine in CPU_ENGINES:
        with at_level(engine):
            np.testing.assert_array_equal(library.op(func.name, TENSORS)(x, y), wanted, engine)


@pytest.mark.parametrize("name", ["u8", "i32", "i64"])
def test_no_lane_is_divided_on_its_own(name):
    text = llvm(pt.op(f"{name}[n], {name}")(lambda x, y: x // y + x % y))
    assert "fdiv <" in text
    assert not re.search(r"[su](div|rem) <", text)


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_those_of_floats_are_exact_too(name):
    """Each vector has quotients of one size, as a huge one sends all its lanes to the C library."""
    dtype = dtypes.parse(name)
    y = RNG.normal(size=(70, 256)).astype(dtype)
    y[:, 128:] *= np.finfo(dtype).smallest_normal
    multiples = y * np.ceil(RNG.normal(size=y.shape) / 4 * 2.0 ** np.arange(70)[:, None]).astype(
        dtype
    )
    near = [np.nextafter(multiples, dtype.type(goal)) for goal in (-np.inf, np.inf)]
    specials = np.array([0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan], dtype)
    odd_x, odd_y = (z.repeat(64) for z in np.meshgrid(specials, specials))
    x, y = np.append([multiples, *near, y / 3], odd_x), np.append([y] * 4, odd_y)
    func = traced(f"{name}[n], {name}[n]", lambda x, y: divmod(x, y))
    library = compiled([func], CPU_ENGINES)
    with np.errstate(all="ignore"):
        wanted = np.array(divmod(x, y))
    for engine in CPU_ENGINES:
        with at_level(engine):
            got = np.array(library.op(func.name, TENSORS)(x, y))
        np.testing.assert_array_equal(got, wanted, engine)
        assert (np.signbit(got) == np.signbit(wanted))[wanted == 0].all()
