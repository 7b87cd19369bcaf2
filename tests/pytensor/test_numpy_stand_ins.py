"""The parts of NumPy that no protocol dispatches, each against itself on ndarrays."""

from types import FunctionType

import numpy as np
import pytest
from modes import SYMBOLIC, values
from statements import INTERPRETED, Interpreted, rows

from opkiln.pytensor.from_numpy import stand_ins


class _Use:
    """An attribute of `np`, whose every call and subscript goes through its stand-in."""

    def __init__(self, target):
        self._target = target

    def __getattr__(self, name):
        return _Use(getattr(self._target, name))

    def __call__(self, *args, **kwargs):
        return stand_ins.callee(self._target)(*args, **kwargs)

    def __getitem__(self, key):
        return stand_ins.subscripted(self._target)[key]


def standing_in(function):
    return FunctionType(function.__code__, function.__globals__ | {"np": _Use(np)})


class _StandingIn(Interpreted):
    """An expression that `eval` made has no source, in which the tracer would find its calls."""

    def prepare(self, function, *examples, signature=None):
        return super().prepare(standing_in(function), *examples, signature=signature)


TRACED = _StandingIn("stand-ins", compiled=True, symbolic=True)

#: `x` is a matrix and `v` a vector, `n` is an integer and `h` a float.
EXACT = rows("""
    np.ndarray((n, v.size), 'f4')[:0]; np.ndarray(n, dtype=x.dtype)[:0]; np.ndarray(x.shape)[:0]
    np.ndarray(-1 - abs(n)); np.broadcast_shapes(x.shape, (2, 1, 1), v.size)
    np.broadcast_shapes(x.shape, 99)

    np.arange(0.5, v.size); np.arange(h); np.arange(n, 0, -0.25); np.arange(0, 4, h)
    np.arange(h, n, dtype='f4'); np.arange(h, 9, 2, dtype='i2'); np.arange(0, 9, n)
    np.arange(20, v.size, -n); np.arange(1, 20, n, 'f2'); np.arange(v.max()); np.arange(h, 1, 0)
    np.arange(n, None, 2.0); np.arange(0, 1, n - n); np.arange(h + float('inf'))
    np.arange(0, 1e-200, 1e200 * h); np.arange(h + 300, 310, dtype='u1')
    np.arange(0, 300, n, 'u1'); np.arange(h + float('nan'))

    np.mgrid[0:n, 0 : v.size]; np.mgrid[:n]; np.mgrid[:n,]; np.mgrid[1:n:2, n:0:-1, :2]
    np.mgrid[0:h:0.5, :n]; np.mgrid[0:h:5j]; np.mgrid[0:h:1j, :2]; np.mgrid[h:9:n, 0:1:3j]
    np.mgrid[np.float32(0) : v.max(), :2]; np.mgrid[9:n, :2]; np.mgrid[:n, :2:0]; np.mgrid[h:n]
    np.ogrid[0:n, 0 : v.size]; np.ogrid[:n]; np.ogrid[:n,]; np.ogrid[9:n, 0:h:3j]
    np.r_[0, v, h]; np.r_[v, n]; np.r_[x, x]; np.r_[:n, 1, [2, 3]]; np.r_[0:h:3j, v.sum()]; np.r_[n]
    np.r_[x, v]; np.c_[v, v]; np.c_[x.T, v, 0 : v.size]; np.c_[n, h]; np.c_[v]; np.c_[x, x]
    np.indices(x.shape); np.indices((n,), 'f4'); np.indices((abs(n), 2), sparse=True)
    np.indices(x.shape, 'u1', True); np.fromfunction(lambda i, j: i * 2 + j, x.shape)
    np.fromfunction(lambda i, out: (i + out, i), (n,), dtype=int, out=v[0])
    np.fromfunction(lambda i, k: i * k, (3,), k=h); x[np.ix_([0, 1], v > 0)]
    np.ix_(v.astype(int), []); np.ix_(x)

    np.tri(n); np.tri(v.size, n, -1, 'i4'); np.tri(3, k=n); np.tril_indices(n); np.diag_indices(n)
    np.tril_indices(v.size, 1, n); np.triu_indices(v.size, 1); np.triu_indices(3, n, 5)
    np.diag_indices(n, 3)

    np.max([v, v * 2], axis=0); np.sum([v[0], h, n]); np.prod(x.shape); np.cumsum([n, 1])
    x.reshape(np.prod(x.shape)); np.take(np.arange(9.0), (v > 0) * 2); np.tile([1, 2], abs(n))
    np.repeat(np.arange(3), n); np.dot([h, 1], [2, n]); np.abs([h, -n]); np.add([v, v], 1)
    np.add.reduce([v, v], 0); np.subtract.outer([h, 1], [n, 2]); np.argmin((n, h, 2))
    np.float32(x); np.float32(h); np.int8(n); np.int8(n + 200); np.int64(h); np.bool_(n)
    np.complex64(v[0]); np.float16([h, n]); np.uint8(np.int64(n + 300))
""")
ROUNDED = rows("""
    np.mean([v, v * 2], axis=0); np.sqrt([h, 2]); np.mgrid[-1 : 1 : n * 1j] + 3
    np.ogrid[1 : 2 : n * 1j, :2]; np.arange(h, 5, 0.1); np.r_[1 : 2 : n * 1j]
    np.bartlett(n) + 1; np.blackman(n) + 1; np.hamming(v.size); np.hanning(n) + 1
    np.logspace(0, h, n); np.logspace(1, 2, v.size, False, 2, 'f4')
""")


def inputs(dtype, n, h):
    return {"x": values(dtype, 4, 5), "v": values(dtype, 5), "n": n, "h": h}


@pytest.mark.parametrize(
    ("dtype", "n", "h"), [("f32", 3, 2.5), ("i16", 1, 0.75), ("f64", 0, 0.5), ("u8", -2, 1.0)]
)
def test_every_function(dtype, n, h):
    TRACED.check(EXACT, zero_signs=False, **inputs(dtype, n, h))
    TRACED.check(ROUNDED, ulps=16, zero_signs=False, **inputs(dtype, n, h))


def test_compiled():
    def function(x, h):
        i, j = np.mgrid[: x.shape[0], : x.shape[1]]
        return x[i, j] * j, np.arange(0.5, x.size, h), np.r_[0, x[0]], np.tri(x.shape[0])

    x = values("f32", 7, 9)
    for got, wanted in zip(
        SYMBOLIC.run(standing_in(function), x, 0.25), function(x, 0.25), strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_an_op_finds_the_stand_ins_in_its_source():
    def function(x, at):
        peaks = np.ndarray(x.shape[1], x.dtype)
        peaks[:] = -np.inf
        np.maximum.at(peaks, at, x[0])
        i, j = np.ogrid[: len(x), : x.shape[1]]
        sums = np.fromfunction(lambda a, b: a + b, x.shape)
        picked = np.take(np.arange(9.0), at)
        return peaks, np.mean([i + j, sums], axis=0), picked, np.float32(np.prod(x.shape))

    given = values("f64", 4, 5), np.array([0, 3, 3, 1, 0])
    for got, wanted in zip(
        INTERPRETED["symbolic"].run(function, *given), function(*given), strict=True
    ):
        np.testing.assert_array_equal(got, wanted, strict=True)


def test_grids_are_fresh_and_ix_views():
    def function(v):
        dense, (row,) = np.mgrid[: v.size, :2], np.ogrid[: v.size,]
        first, _ = dense
        first[0] = row[1] = 7
        np.ix_(copy := v.copy(), [0])[0][2] = 9
        scalar = np.int64(held := np.array(v[0]))
        held[...] = 5
        return dense, row, copy, scalar

    v = np.arange(4)
    for got, wanted in zip(TRACED.run(function, v), function(v), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda v: np.ndarray(v.shape, order="F"), r"np\.ndarray with order="),
        (lambda v: np.ndarray(v.shape, buffer=bytes(64)), r"np\.ndarray with buffer="),
        (lambda v: np.r_["0,2", v, v], r"directive '0,2' .* np\.concatenate"),
        (lambda v: np.mgrid[v.size :, :2], "each with a stop"),
        (lambda v: np.arange(1j, v.size), "complex numbers"),
    ],
)
def test_a_refusal_names_its_cause(function, text):
    with pytest.raises(TypeError, match=text):
        TRACED.run(function, np.ones(3))


def test_what_is_not_traced_is_numpys_own():
    for other in (len, float, np.dtype, np.errstate, np.add.at, np.ones(2).sum, None, [1]):
        assert stand_ins.callee(other) is other
        assert stand_ins.subscripted(other) is other
    assert stand_ins.attribute("ndarray") is np.ndarray
    assert type(stand_ins.callee(np.float32)(2)) is np.float32
    assert stand_ins.attribute("mgrid")[:2, :1].tolist() == [[[0], [1]], [[0], [0]]]
    assert stand_ins.attribute("tri")(2).tolist() == [[1, 0], [1, 1]]
