"""The tracer infers which arguments an op writes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opkiln.pytensor as pt
from opkiln.ir.interpreter import interpret


def traced(signature, function):
    (func,) = pt.op(signature)(function).__opkiln_ir__("f")
    return func


def test_a_write_through_a_view_reaches_the_argument():
    def f(a, b):
        b.T[1:] += a.T[:-1]

    func = traced("i64[n, m], i64[n, m]", f)
    assert (func.written, func.returns_none) == (("b",), True)
    assert_array_equal(interpret(func, [[1, 2]], [[10, 20]]), [[[10, 21]]])


def test_a_write_to_a_copy_writes_no_argument():
    def f(a):
        b = a.copy()
        b[0] = 1
        return b

    assert traced("i64[n]", f).written == ()


def test_the_body_of_a_loop_function_writes_at_every_step():
    def f(x):
        tail = x[1:]

        def body(i, total):
            before = x[i] + tail[i]
            tail[i] = before
            return total + before

        return pt.fori_loop(0, x.shape[0] - 1, body, 0)

    total, x = interpret(traced("i64[n]", f), [1, 2, 3, 4])
    assert (total, x.tolist()) == (19, [1, 3, 6, 10])


def test_an_inlined_op_writes_its_callers_tensor():
    @pt.op("i64[n]")
    def clear(x):
        x[...] = 0

    assert_array_equal(interpret(traced("i64[n]", lambda x: clear(x[1:])), [5, 6]), [[5, 0]])


def test_a_captured_array_is_still_refused():
    table = np.zeros(3)

    def f(x):
        pt.asarray(table)[0] = x[0]

    with pytest.raises(TypeError, match="captured"):
        traced("f64[n]", f)
