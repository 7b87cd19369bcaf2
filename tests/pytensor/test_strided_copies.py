"""Copies and elementwise work between any two layouts."""

import itertools
from unittest import mock

import numpy as np
import pytest

import opkiln.pytensor as pt
from opkiln.pytensor.eager import shards, tapes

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


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f8", "c16"])
@pytest.mark.parametrize("width", [3, 1023, 2049, 40_001])
def test_a_value_that_repeats_along_rows(width, dtype):
    """Blocks end within rows and with them, and the value may need a cast."""
    x = (np.arange(5 * width).reshape(5, width) % 61).astype(dtype)
    for y in np.arange(1, 6, dtype="u1")[:, None], x[:, 2:3], x[1, 2]:
        np.testing.assert_array_equal(pt.add(x, y), x + y, strict=True)
        np.testing.assert_array_equal(pt.maximum(y, x[:, ::-1]), np.maximum(y, x[:, ::-1]))
        np.testing.assert_array_equal(pt.broadcast_to(y, x.shape).astype(dtype), 0 * x + y)
        np.testing.assert_array_equal(pt.less(y, x), y < x)
        np.testing.assert_array_equal(pt.where(x[::-1] != 0, y, x), np.where(x[::-1], y, x))
        np.testing.assert_array_equal(pt.clip(x, y, 30), np.clip(x, y, 30), strict=True)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"])
def test_one_divisor_for_all(dtype):
    ends = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(ends.min, ends.max, (3, 99), dtype, endpoint=True)[:, 1:]
    x[0, :2] = ends.min, ends.max
    with np.errstate(all="ignore"):
        for y in (
            np.array([0, 1, 7, -1, -7, 64]).astype(dtype),
            np.array([ends.min, ends.max], dtype),
        ):
            for divisor in [*y.reshape(-1, 1, 1), np.uint8(3)]:
                np.testing.assert_array_equal(
                    pt.floor_divide(x, divisor), x // divisor, strict=True
                )
                np.testing.assert_array_equal(pt.remainder(x, divisor), x % divisor, strict=True)


@pytest.mark.parametrize(
    ("code", "shard"),
    [
        ("pt.add(x, 1)", "add_vs"),
        ("x.T > 1", "less_sv"),
        ("pt.subtract(x, x[:, :1])", "subtract_vs"),
        ("x // 7", "floor_divide_vs"),
        ("x.clip(1, 5)", "clamp_vss"),
        ("pt.ones_like(x)", "fill"),
    ],
)
def test_a_scalar_stays_one(code, shard, monkeypatch):
    x = pt.asarray(np.ones((3, 600), "i2"))
    monkeypatch.setattr(shards, "address", address := mock.Mock(side_effect=shards.address))
    with mock.patch.dict(tapes.programs, clear=True):
        eval(code, {"pt": pt, "x": x})
    assert [call.args[0] for call in address.call_args_list] == [shard]
