"""Big tensors of zeros, whose pages take no memory until they are written."""

import resource

import numpy as np
import pytest

import opkiln.pytensor as pt

COUNT = 5_000_001


def megabytes_touched(call):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()

    before, _ = resident(), call()
    return (resident() - before) >> 20


@pt.op("i64, i64[m]")
def sparse(n, places):
    x = pt.zeros(n)
    x[places] = 1
    return x


@pt.op("i64")
def rows(n):
    return pt.zeros((n // 8, 8))


@pytest.mark.parametrize("make", [pt.zeros, pt.empty, rows, lambda n: sparse(n, np.array([7, -1]))])
def test_pages_are_left_alone(make):
    make(9)
    assert megabytes_touched(lambda: make(8 * COUNT)) < 20


@pytest.mark.parametrize("make", [pt.zeros_like, pt.empty_like])
def test_eager_likes_leave_them_too_and_keep_the_order(make):
    x = pt.asarray(np.zeros((8000, 5000), order="F"))
    assert megabytes_touched(lambda: make(x)) < 20
    assert np.asarray(make(x)).strides == (8, 64000)


def test_memory_that_is_reused_is_cleared():
    for place in (3, 2_000_000, COUNT - 1):
        x = sparse(COUNT, np.array([place]))
        assert np.flatnonzero(x).tolist() == [place]
        x[:] = 5
        del x


def test_a_file_given_as_out_is_cleared(tmp_path):
    out = np.memmap(tmp_path / "file", np.float64, "w+", shape=100_000).view(np.ndarray)
    out[:] = 5
    pt.op("f64[n]")(pt.zeros_like)(np.empty(100_000), out=out)
    assert not out.any()


def test_negative_zeros_are_written():
    op = pt.op("i64")(lambda n: pt.full(n, -0.0))
    assert np.signbit(op(100_000)).all()
