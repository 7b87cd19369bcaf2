"""Bytes and booleans: their sums, their truths and the ends of their rows, at every level."""

import numpy as np
import pytest
from plans import llvm

import opkiln.pytensor as pt


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint8", "int16", "uint16"])
def test_a_narrow_partial_sum_never_overflows(dtype):
    op = pt.op(f"{dtype}[m, n]")(lambda x: (x.sum(0), x.sum(1)))
    extremes = [True] if dtype == "bool" else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    for shape in (1, 5_000_000), (70_000, 40), (3, 31):
        for value in extremes:
            x = np.full(shape, value, dtype)
            for axis, got in enumerate(op(x)):
                np.testing.assert_array_equal(got, x.sum(axis), strict=True)


def test_bytes_are_added_in_16_bits():
    assert "add <64 x i16>" in llvm(pt.op("u8[n]")(lambda x: x.sum()))


def test_truths_are_carried_down_columns_as_bytes():
    op = pt.op("bool[m, n]")(lambda x: (x.any(0), x.all(0), x.sum(0, dtype=bool)))
    assert "alloca <64 x i1>" not in llvm(op)
    x = np.random.default_rng(0).random((256, 99)) < np.linspace(-0.5, 1.5, 99)
    np.testing.assert_array_equal(op(x), [x.any(0), x.all(0), x.any(0)])


@pytest.mark.parametrize("dtype", ["uint8", "int16"])
def test_a_tail_of_any_length_touches_only_its_own_elements(dtype):
    @pt.op(f"{dtype}[m, n]")
    def bump(x):
        x += x[:, :1].copy()

    for width in range(1, 70):
        whole = np.arange(3 * 80).astype(dtype).reshape(3, 80)
        expected = whole.copy()
        bump(whole[:, 1 : 1 + width])
        bump.__wrapped__(expected[:, 1 : 1 + width])
        np.testing.assert_array_equal(whole, expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_eager_positions_among_short_rows(axis):
    x = np.random.default_rng(0).integers(0, 9, (9000, 3), np.uint8)
    np.testing.assert_array_equal(pt.argmin(pt.asarray(x), axis=axis), x.argmin(axis), strict=True)
