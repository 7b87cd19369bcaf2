"""Sorting, searching and distinct elements, against NumPy."""

import numpy as np
import pytest
from modes import DTYPES, assert_same, extremes, values

import opkiln.pytensor as pt
from opkiln.ir import dtypes

REAL = [name for name in DTYPES if dtypes.parse(name).kind != "c"]


def shuffled(dtype, *shape):
    return np.random.default_rng(shape).choice(extremes(dtype), shape)


def test_every_dtype_in_short_and_long_rows(mode):
    table = ["xp.argsort(x)", "xp.sort(x, 0)", "xp.sort(x, descending=True)"]
    for dtype in mode.frugal().sample(REAL, 3 if mode.compiled else None, seed=mode.name):
        mode.frugal().check(table, x=shuffled(dtype, 7, 301))


def test_every_length_near_a_threshold(mode):
    rng = np.random.default_rng(0)
    argsort = mode.prepare(pt.argsort, np.zeros((3, 97)), signature="f64[m, n]")
    sizes = [0, 1, 2, 15, 16, 17, 31, 32, 33, 64, 65, 80, 81, 96, 97, 128, 129, 160, 161, 1000]
    for size in [97] if mode.compiled and not mode.symbolic else sizes:
        x = rng.choice(rng.standard_normal(size // 2 + 1), (3, size))
        assert_same(argsort(x), np.argsort(x, kind="stable"), size)


def test_nans_of_either_sign_are_last_and_equal(mode):
    x = np.uint32([0xFFC00000, 0x7F800000, 0x7F800001, 0x80000000, 0, 0xFFFFFFFF, 0x80000000])
    table = ["xp.argsort(x)", "xp.argsort(x, descending=True)", "xp.sort(x)", "xp.topk(x, 4)"]
    mode.frugal().check(table, x=x.view(np.float32))


def test_axes_and_layouts(mode):
    table = ["xp.sort(x, 1)", "xp.argsort(x, 0, descending=True)", "xp.sort(x, None)[::2] * 2"]
    table += ["xp.sort(x.T[::-1] + 1).sum(0)", "xp.argsort(xp.argsort(x))", "xp.sort(x[:, :0])"]
    table += ["xp.sort(x[..., :0])", "xp.sort(x[..., :1])", "xp.sort(x[x > 0])", "xp.sort(x, 3)"]
    mode.frugal().check([*table, "xp.sort(x[0, 0, 0])"], x=values("i32", 3, 10, 14)[:, ::2, ::-2])


def test_large_inputs(mode):
    rng = np.random.default_rng(1)
    x = rng.standard_normal((5, 1001) if mode.device == "cuda" else (37, 5003), np.float32)
    table = ["xp.argsort(x)", "xp.sort(x, None)", "xp.searchsorted(xp.sort(x[0]), x)"]
    mode.frugal().check([*table, "xp.unique_inverse(xp.round(x * 50) + 0)"], x=x)


def test_topk(mode):
    table = ["xp.topk(x, 3)", "xp.topk(x, k, 0, largest=False)", "xp.topk(x, 0)", "xp.topk(x, 9)"]
    table += ["xp.topk(x[0], k)[0].sum()", "xp.topk(x, k + 8)", "xp.topk(x, -k)"]
    mode.frugal().check(table, x=values("f32", 4, 9), k=2)


def test_partition(mode):
    table = ["xp.partition(x, k)[:, k]", "xp.sort(xp.partition(x, -2, 0)[:-2], 0)"]
    table += ["xp.partition(x, [5, -1], None)[[5, -1]]", "xp.partition(x[:, :0], 3)"]
    table += ["x[0][xp.argpartition(x[0], xp.asarray([k, 1]))][k]", "xp.partition(x, 1.0)"]
    table += [f"xp.argpartition(x, {kth})" for kth in ("9", "-10", "k + 7", "[[1]]", "[0, 9]")]
    mode.frugal().check(table, zero_signs=False, x=values("f32", 4, 9), k=2)


def test_the_methods_that_partition(mode):
    def both(x):
        y = x.copy()
        y.partition(3, axis=0)
        return y[3], x.argpartition(-1)[:, -1]

    x = np.random.default_rng(0).random((7, 5))
    assert_same(mode.run(both, x), both(x))


def test_an_argument_is_sorted_in_place():
    x = shuffled("f32", 1000)
    wanted = np.sort(x, stable=True)
    pt.op("f32[n]")(lambda x: x.sort())(x)
    assert_same(x, wanted)


def test_searchsorted(mode):
    x = values("i32", 41)
    table = ["xp.searchsorted(s, q)", "xp.searchsorted(s, q.T, side='right') + 1"]
    table += ["xp.searchsorted(x, q, sorter=o)", "xp.searchsorted(s[::3], q * 0.5)"]
    table += [f"xp.searchsorted(s, {n})" for n in ("3", "2.5", "2**40", "q[:0]", "q[0, 0]")]
    table += ["xp.searchsorted(s[:0], q)", "xp.searchsorted(xp.nonzero(x > 0)[0], o)"]
    table += ["xp.searchsorted(q, 1)", "xp.searchsorted(s, 1, side='up')"]
    table += [f"xp.searchsorted(x, q, sorter={o})" for o in ("o + 41", "o[1:]", "o * 1.0")]
    spaced = np.sort(x).repeat(2)[::2]
    mode.frugal().check(table, x=x, s=spaced, o=np.argsort(x), q=values("i32", 3, 5) * 2)


def test_searchsorted_in_every_dtype(mode):
    for dtype in mode.frugal().sample(REAL, 3 if mode.compiled else None, seed=mode.name):
        x = shuffled(dtype, 50)
        wide = x if x.dtype.kind in "biu" else x.astype(np.float64)
        order, sides = np.argsort(wide), ("left", "right")
        search = lambda t, q: [pt.searchsorted(t, q, side) for side in sides]  # noqa: E731, B023
        wanted = tuple(np.searchsorted(wide[order], wide, side) for side in sides)
        assert_same(mode.run(search, x[order], x), wanted, dtype)


def test_unique(mode):
    table = [f"xp.unique_{name}(x)" for name in ("all", "counts", "inverse", "values")]
    table += ["xp.unique_counts(x * 0).counts * 2", "xp.unique_all(x[:0])"]
    mode.frugal().check([*table, "xp.unique_all(x[0, 0])"], x=values("i64", 6, 11).T)


def test_unique_in_every_dtype(mode):
    for dtype in mode.frugal().sample(DTYPES, 2 if mode.compiled else None, seed=mode.name):
        mode.frugal().check("xp.unique_all(x)", x=shuffled(dtype, 5, 23))


def test_results_have_the_standards_names():
    x = pt.asarray([2, 1, 2])
    assert pt.unique_all(x)._fields == np.unique_all(x.numpy())._fields
    assert pt.topk(x, 2).indices.tolist() == [0, 2]
    with pytest.raises(ValueError, match="k must be from 0 to the size of the axis, 3; got 4"):
        pt.topk(x, 4)
