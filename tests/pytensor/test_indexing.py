"""Basic indexing, integer arrays, masks and their mixes."""

import itertools

import numpy as np
import pytest
from modes import DTYPES, values


def keys(text):
    return [f"x[{key.strip()}]" for key in text.split("|")]


def test_basic_indexing(mode):
    table = """() | ... | 0 | -1 | 1, 2, 3 | 1:, ::2 | ::-1, None, -2 | ..., None | None, ..., 1
        | 5:1:-2 | :, 9: | -99:99 | np.int32(1) | :, np.uint8(1):np.int64(-1) | 2**70: | ::2**70
        | 3 | -4 | 0, 0, 5 | 0, 0, 0, 0 | ..., ... | ::0 | 1.0 | 1.5: | 'a' | 2**63 - 1 | :True"""
    mode.check(keys(table), x=values("f32", 3, 4, 5))


def test_integer_arrays(mode):
    table = """i | :, i | ..., j | i, i | i, :, i | j, i | 1, :, i | :, 1, i | i, None, i
        | i, ..., i | :, i, ..., i | i[0] | i[0], :, i | [[0], [-1]], 1:3, [1, 2]
        | i[:0] | [i[0], i[1]]
        | i.astype(xp.uint8) % 3 | i.astype(xp.int32) | abs(i).astype(xp.uint64) | j, j, i
        | i + 1 | i - 1 | i, i[:2] | i * 1.0 | [0.5] | :0, i | i[:0], [9] | range(2) | (0, 1),"""
    i = np.array([2, -3, 0, -1])
    mode.check(keys(table), x=values("f32", 3, 4, 5), i=i, j=np.array([[1], [-2]]))


def test_masks(mode):
    table = """x > 0 | x > 99 | x < 99 | m | m, 1 | m, ::-2 | m[:, 0] | :, m[0] | ..., x[0, 0] > 0
        | m[:, 0], :, 2 | m, [1] | None, m | m[:, 0], None, [0] | :, x[0] > 0 | m.T | m[0] | m, m
        | True | False | 1, True | True, [0, 1] | m[0, 0] | ..., m[0, 1], 1 | :, :0, x[0, 0] > 0"""
    m = np.array([[1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0]], bool)
    mode.check(keys(table), x=values("f32", 3, 4, 5), m=m)


def test_mixes_of_every_kind_of_item(mode):
    items = ["1", "1:", "None", "...", "i", "i[:, None]", "m", "True"]
    table = [f"x[{', '.join(key)}]" for key in itertools.product(items, repeat=3)]
    inputs = {"i": np.array([2, -1]), "m": np.array([True, False, True])}
    chosen = mode.sample(table, 16 if mode.compiled else None, seed=str(mode))
    mode.check(chosen, x=values("i32", 3, 3, 3), **inputs)


def test_zero_dimensional_and_empty_tensors(mode):
    table = ["z[()]", "z[...]", "z[None]", "z[z > 0]", "z[0]", "z[:]", "x[0]", "x[[0]]", "x[[]]"]
    table += ["x[x > 0]", "x[:, [1]]", "x[:, 1]", "x[:, 3]", "x[:, [True, False, True]]"]
    mode.check([*table, "xp.nonzero(z)"], x=values("f32", 0, 3), z=values("f32"))


def test_indices_that_are_computed_after_their_source(mode):
    table = ["(x + 1)[i % 3]", "x.T[xp.arange(x.shape[1])[::-1]]", "x[1:][x[1:].argmax(0)]"]
    mode.check(table, x=values("f32", 3, 4), i=values("i64", 9))


def test_take(mode):
    arguments = ["i", "i, axis=1", "i, axis=-2", "2, axis=0", "[[0, 1]], axis=1", "i * 9", "i, 2"]
    table = [f"xp.take(x, {a})" for a in arguments]
    mode.check(table, x=values("f64", 3, 4), i=np.array([2, -1]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.sampled(16)
def test_long_selections_and_gathers(mode, dtype):
    x, i = values(dtype, 301, 1003), np.random.default_rng(0).integers(-301, 301, 777)
    mode.check(["x[m]", "x[i]", "x[:, i]", "x.nonzero()"], x=x, i=i, m=values("bool", 301, 1003))


def test_an_index_error_names_the_index_the_axis_and_the_size(mode):
    with pytest.raises(IndexError, match="index -7 is out of bounds for axis 1 with size 4"):
        mode.run(lambda x, i: x[0, i], values("f32", 3, 4), np.array([0, -7]))
