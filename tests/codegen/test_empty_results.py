"""A result with no elements costs nothing, however long its other axes are."""

import numpy as np
import pytest

import opkiln.pytensor as pt

#: No test could wait for even a cycle for each of these rows.
HUGE = 2**50


def attention(q, k, v):
    return pt.softmax(q @ k.mT) @ v


@pytest.mark.parametrize(
    ("left", "right"),
    [((1, HUGE, 0), (1, 0, 0)), ((1, 0, 0), (1, 0, HUGE)), ((HUGE, 3, 0), (HUGE, 0, 0))],
)
def test_an_empty_matmul(left, right):
    x, y = np.empty(left, "f4"), np.empty(right, "f4")
    op = pt.op("f32[b, n, k], f32[b, k, m]")(lambda x, y: (x @ y, x.sum()))
    wanted = (*left[:2], right[2])
    assert op(x, y)[0].shape == (pt.asarray(x) @ pt.asarray(y)).shape == wanted


def test_temporaries_are_not_computed_for_empty_results(compiled_mode):
    if compiled_mode.device == "cpu":
        q, kv = np.empty((HUGE, 0), "f4"), np.empty((2, 0), "f4")
        assert compiled_mode.run(attention, q, kv, kv).shape == (HUGE, 0)
    x = np.empty((0, HUGE), "f4")
    assert compiled_mode.run(lambda x: pt.softmax(x, axis=0), x).shape == x.shape


def test_checks_are_made_for_empty_results():
    op = pt.op("f32[n, m], f32[k]")(lambda x, y: pt.softmax(x, axis=0) + y)
    with pytest.raises(ValueError, match="cannot be broadcast"):
        op(np.empty((0, 3), "f4"), np.ones(2, "f4"))


def test_axes_apart_are_reduced_at_once(mode):
    x = np.empty((HUGE, 2, 0), "f4")
    assert mode.run(lambda x: x.sum((0, 2)), x).tolist() == [0, 0]


def test_eager_composites_make_nothing_for_each_row():
    x = pt.zeros((HUGE, 0))
    results = [f(x) for f in (pt.sort, pt.tril, pt.triu, pt.softmax, pt.log_softmax, pt.layer_norm)]
    results += pt.topk(x, 0).values, pt.take_along_axis(x, x.astype(int)), pt.eye(HUGE, 0)
    assert {z.shape for z in results} == {x.shape}
