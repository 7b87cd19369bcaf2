"""Eager gathers, scatters, masks and products leave a tensor of any layout where it lies."""

import numpy as np
import pytest

import opkiln.pytensor as pt
from opkiln.pytensor.functions import assignment

LAYOUTS = {
    "dense": lambda x: x[:7, :8, :9].copy(),
    "fortran": lambda x: np.asfortranarray(x[:7, :8, :9]),
    "crop": lambda x: x[1:8, 2:10, 3:12],
    "stepped": lambda x: x[:14:2, :16:2, :18:2],
    "reversed": lambda x: x[6::-1, :8, 8::-1],
    "permuted": lambda x: x[:8, :9, :7].copy().transpose(2, 0, 1),
    "broadcast": lambda x: np.broadcast_to(x[:7, :1, :9], (7, 8, 9)),
}
A, B, ALL = np.array([2, -1, 2]), np.array([[0], [-7]]), slice(None)
KEYS = [
    *((*[ALL] * axis, index) for axis in range(3) for index in (A, B, np.array(3))),
    *[(A, B), (ALL, B, A), (A, ALL, B), (B, A, A), (2, A), (A, 2), (A, None, 3, slice(2))],
    *[(2, np.arange(8) > 4), (2, ALL, np.arange(9) % 2 == 0), (ALL, np.arange(8) > 9, 1)],
    *[(np.arange(7) > 4,), (ALL, 3, np.arange(9) > 1)],
]


def numbers(name, dtype):
    return LAYOUTS[name](np.random.default_rng(0).integers(0, 99, (14, 16, 18)).astype(dtype))


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
@pytest.mark.parametrize("name", LAYOUTS)
def test_gathers(name, dtype):
    x = numbers(name, dtype)
    for key in KEYS:
        for _ in range(4):  # The last is replayed.
            got, wanted = pt.asarray(x)[key].numpy(), x[key]
            np.testing.assert_array_equal(got, wanted, strict=True)
        assert got.flags.c_contiguous or got.strides == wanted.strides, key
        assert not np.shares_memory(got, x)
    for axis in range(3):
        assert pt.take(x, A, axis).numpy().flags.c_contiguous
        assert pt.repeat(x, np.arange(x.shape[axis]) // 6, axis).numpy().flags.c_contiguous


@pytest.mark.parametrize("order", "CF")
def test_a_few_long_columns(order):
    x = np.arange(4 * 30 * 9.0).reshape(4, 30, 9).copy(order)
    for view, key in (x, (..., A)), (x[1], (ALL, B)), (x[:, 1:], (..., A)), (x[0].T, (A,)):
        got = pt.asarray(view)[key].numpy()
        np.testing.assert_array_equal(got, view[key], strict=True)
        assert got.flags.c_contiguous or got.strides == view[key].strides


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "broadcast"])
def test_scatters(name, dtype):
    for key in KEYS:
        x, wanted = numbers(name, dtype), numbers(name, dtype)
        values = np.arange(x[key].size).reshape(x[key].shape).astype(dtype)
        pt.asarray(x)[key], wanted[key] = values, values
        whole = (z if z.base is None else z.base for z in (x, wanted))
        np.testing.assert_array_equal(*whole, err_msg=str(key))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((5, 3, 2, 4), (3, 4, 6)),
        ((3, 2, 4), (5, 3, 4, 6)),
        ((5, 1, 2, 4), (1, 3, 4, 6)),
        ((5, 3, 2, 4), (4, 6)),
        ((2, 4), (5, 3, 4, 1)),
        ((5, 1, 2, 0), (3, 0, 6)),
        ((40, 30), (30,)),
        ((40, 30), (30, 2)),
    ],
)
def test_products(left, right, order):
    rng = np.random.default_rng(0)
    for dtype in "f2", "f8", "i4":
        x, y = (rng.integers(0, 5, shape).astype(dtype, order) for shape in (left, right))
        got = pt.matmul(x, y).numpy()
        np.testing.assert_array_equal(got, x @ y, strict=True)
        assert got.flags.c_contiguous


@pytest.mark.parametrize("name", [name for name in LAYOUTS if name != "broadcast"])
@pytest.mark.parametrize(
    "code",
    [
        *("x += x", "x -= x[::-1]", "x *= x[0]", "x //= 3", "x[1:] += x[:-1]", "x += y"),
        *("x.T[1] -= y.T[2]", "x[y > 50] = 1", "x[y > 50] = x[1, 1, 1:2]", "x[1:] = 4"),
        "x[y[:, 0, 0] > 50] = 2",
    ],
)
def test_updates(name, code, monkeypatch):
    monkeypatch.setattr(assignment, "_MANY", 0)
    for dtype in "u1", "f2", "f8":
        for _ in range(4):
            x, wanted, y = numbers(name, dtype), numbers(name, dtype), numbers("crop", "u1")
            exec(code, {"x": pt.asarray(x), "y": pt.asarray(y)})
            exec(code, {"x": wanted, "y": y})
            np.testing.assert_array_equal(*(z if z.base is None else z.base for z in (x, wanted)))
