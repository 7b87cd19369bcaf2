"""Reductions down long rows take a band of columns at a time."""

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from guarded import guarded
from plans import traced, work_at

import opkiln.pytensor as pt
from opkiln.pytensor.pickles import TENSORS

SHAPES = [(15, 300), (16, 128), (17, 129), (64, 2049), (131, 4200), (300, 127)]


@pytest.mark.parametrize(
    ("dtype", "function"),
    [
        ("float32", lambda x: x.sum(0)),
        ("float32", lambda x: x[:, 0] @ x),
        ("float64", lambda x: (x.max(0), x.prod(0))),
        ("float64", lambda x: (x - x.max(0)).sum(0)),
        ("complex64", lambda x: x.sum(0)),
    ],
)
def test_every_band_and_pass_at_every_level(dtype, function):
    func = traced(f"{dtype}[m, n]", function)
    op = compiled([func], CPU_ENGINES).op(func.name, TENSORS)
    for shape in SHAPES:
        x = guarded(np.random.default_rng(0).choice([-2, -1, 0.5, 1], shape).astype(dtype))
        for engine in CPU_ENGINES:
            with at_level(engine):
                np.testing.assert_array_equal(op(x), function(x), engine)


def test_a_band_adds_in_the_order_of_the_tail_after_it():
    op = pt.op("f32[m, n]")(lambda x: x.sum(0))
    column = np.random.default_rng(0).standard_normal((1000, 1), np.float32)
    assert len({*op(np.repeat(column, 645, axis=1))}) == 1
    step, *_ = work_at(op, m=1000, n=640)
    assert step.best.is_banded != 0


def test_a_sliding_window_keeps_its_sums_in_eight_registers():
    op = pt.op("f64[n], f64[40]")(lambda x, taps: np.convolve(x, taps, "valid"))
    widths = {step.best.widths.wide for step in work_at(op, n=1000) if not step.best.is_banded}
    assert max(widths) == 8 * 4


def test_a_matrix_by_a_vector_reads_four_rows_at_a_time():
    func = traced("f32[m, n], f32[n]", lambda x, v: x @ v)
    op = compiled([func], CPU_ENGINES).op(func.name, TENSORS)
    for shape in [(1, 5000), (3, 9), (4, 0), (7, 20), (130, 300)]:
        x = guarded(np.random.default_rng(0).integers(-4, 5, shape).astype(np.float32))
        for engine in CPU_ENGINES:
            with at_level(engine):
                np.testing.assert_array_equal(op(x, x[-1]), x @ x[-1], engine)
    (step,) = work_at(pt.op("f32[m, n], f32[n]")(lambda x, v: x @ v), m=1000, n=1000)
    assert len(step.best.kernel.stores) == 4
