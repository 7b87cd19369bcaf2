"""Copies and elementwise work between any two layouts."""

import itertools

import numpy as np
import pytest

import opkiln.pytensor as pt

SHAPES = [(67, 133), (300, 3), (2, 2, 301), (5, 19, 35), (33, 4, 2, 17), (601, 523)]


def views(x):
    for axes in itertools.permutations(range(x.ndim)):
        yield x.transpose(axes)
    yield from (x[..., ::-1], x[::-1], x[..., ::2], x[..., 1::3], x[..., :2], x[1:, 1:].T)


def numbered(shape, dtype):
    return np.random.default_rng(0).integers(0, 100, shape).astype(dtype)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "f8", "c16"])
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_reading_and_writing_a_view(shape, dtype):
    x = numbered(shape, dtype)
    for view in [*views(x), *(np.broadcast_to(y, shape) for y in (x[:1], x[..., :1]))]:
        dense = view.copy()
        np.testing.assert_array_equal(pt.asarray(view).copy().numpy(), dense, strict=True)
        np.testing.assert_array_equal((pt.asarray(dense) + view).numpy(), dense + dense)
    ours, numpys = np.zeros_like(x), np.zeros_like(x)
    for mine, theirs in zip(views(ours), views(numpys), strict=True):
        theirs[...] = pt.asarray(mine)[...] = numbered(mine.shape, dtype)
        np.testing.assert_array_equal(ours, numpys)


def test_a_cast_of_a_transposed_operand():
    x = numbered((601, 523), "i2")
    dense = x.T.astype("f8", order="C")
    np.testing.assert_array_equal((pt.asarray(dense) * x.T).numpy(), dense * dense, strict=True)
