"""Passes down columns, which run as one kernel if a strip of those fits in the cache."""

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from guarded import guarded
from plans import traced, work_at

import opkiln.pytensor as pt
from opkiln.pytensor.pickles import TENSORS

RNG = np.random.default_rng(0)


def softmax(x, axis=0):
    weights = np.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


def standardise(x):
    return (x - x.mean(0)) / (x.std(0) + 1)


@pytest.mark.parametrize("function", [softmax, standardise])
def test_one_kernel_for_many_short_columns(function):
    op = pt.op("f32[n, m]")(function)
    (step,) = work_at(op, n=1000, m=1000)
    assert (step.best.row_buffer is not None) == (function is softmax)
    assert len(work_at(pt.op("f32[n, n]")(function), n=1000)) == 1
    assert len(work_at(op, n=2000, m=1000)) > 1
    assert len(work_at(op, n=1000, m=10)) > 1


def test_every_width_at_every_level():
    func = traced("f64[b, n, m]", lambda x: softmax(x, 1))
    op = compiled([func], CPU_ENGINES).op(func.name, TENSORS)
    for shape in (1, 1, 32), (2, 21, 33), (3, 70, 200), (1, 1025, 40), (0, 3, 40), (2, 5, 31):
        x = guarded(RNG.normal(size=shape))
        for engine in CPU_ENGINES:
            with at_level(engine):
                np.testing.assert_allclose(op(x), softmax(x, 1), rtol=1e-13)


@pytest.mark.parametrize(
    "function",
    [
        softmax,
        standardise,
        lambda x: softmax(x)[::-1],
        lambda x: softmax(x).T,
        lambda x: softmax(x) - x.max(1, keepdims=True),
        lambda x: (x - x.max(0)[::-1]) / x.sum(0),
        lambda x: x - x.max(0) + np.exp(x - x.max(0)).sum(0)[:, None],
    ],
)
def test_rows_and_columns_of_one_size_are_not_confused(function):
    op, x = pt.op("f64[n, n]")(function), RNG.random((70, 70))
    for each in x, x.T, x[::-1, ::-1]:
        np.testing.assert_allclose(op(each), function(each), rtol=1e-12, atol=1e-14)


def test_a_result_that_overwrites_what_the_passes_read():
    @pt.op("f64[n, m]")
    def normalise(x):
        x[:] = softmax(x)

    x = RNG.random((9, 70))
    wanted = softmax(x)
    normalise(x)
    np.testing.assert_allclose(x, wanted, rtol=1e-13)
