"""Rows that turn out to be very short, and loads whose indices divide."""

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from guarded import guarded
from plans import llvm, traced, work_at

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.cost import FEW
from opkiln.codegen.kernel_ir.nodes import limit
from opkiln.pytensor.pickles import TENSORS


def check(function, shapes):
    func, rng = traced("i32[n, m]", function), np.random.default_rng(0)
    op = compiled([func], CPU_ENGINES).op(func.name, TENSORS)
    for shape in shapes:
        x = guarded(rng.integers(0, 99, shape, "i4"))
        for engine in CPU_ENGINES:
            with at_level(engine):
                np.testing.assert_array_equal(op(x), function(x), f"{shape} at {engine}")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.sum(1),
        lambda x: x.argmax(1),
        lambda x: x - x.max(1, keepdims=True),
        lambda x: x * x[0],
        lambda x: x.T + 1,
    ],
)
def test_lanes_leave_a_short_row(function):
    (step,) = work_at(pt.op("i32[n, m]")(function), n=1000, m=FEW)
    assert [str(limit(axis)) for axis, _ in step.best.vector_loops()] in ([], ["n"])
    check(function, [(n, m) for n in (1, 37, 200) for m in (1, 3, FEW, FEW + 1)])


def test_a_longer_row_keeps_them():
    (step,) = work_at(pt.op("i32[n, m]")(lambda x: x.sum(1)), n=1000, m=FEW + 1)
    assert [str(limit(axis)) for axis, _ in step.best.vector_loops()] == ["m"]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x[1:, 1:].reshape(-1).cumsum(),
        lambda x: x[:, ::-2].reshape(-1)[1:] + 1,
        lambda x: x.T.reshape(-1)[::-1][1:] + 1,
        lambda x: np.broadcast_to(x[:, :1], x.shape).reshape(-1)[1:] + 1,
    ],
)
def test_vectors_that_straddle_the_rows_of_a_reshape(function):
    check(function, [(2, 2), (70, 3), (9, 17), (5, 64), (33, 131)])


def test_a_vector_within_a_row_is_one_load():
    assert "load <8 x i32>" in llvm(pt.op("i32[n, m]")(lambda x: x[:, 1:].reshape(-1)[1:] + 1))
