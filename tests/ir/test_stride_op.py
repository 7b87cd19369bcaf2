"""The IR op that names the stride of an argument's axis."""

import numpy as np
import pytest

import opkiln.pytensor as pt
from opkiln.ir.graph import nested
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir
from opkiln.ir.sizes import eq

X = np.arange(12.0).reshape(3, 4)


def stride(x, axis):
    builder, value = x._trace.builder, x._trace.value(x)
    symbol = builder.new_symbol("stride", value.type)
    builder.create("stride", value, axis=axis, symbol=symbol)
    return symbol


def strides(x):
    return tuple(x._trace.size(stride(x, axis)) for axis in (0, 1))


def needs_dense_rows_in_a_loop(x):
    def step(i, total):
        x._trace.require(eq(stride(x, 1), 8), ValueError, "got a stride of {}", stride(x, 1))
        return total + x

    return pt.fori_loop(0, 3, step, x)


def traced(function):
    (func,) = pt.op("f64[n, m]")(function).__opkiln_ir__("f")
    return func


def test_strides_are_the_callers(compiled_mode):
    run = compiled_mode.prepare(strides, X[:, :3])
    for x in (X[:, :3], X[::-1, 1:], X.T[:3]):
        assert run(x) == interpret(traced(strides), x) == x.strides


def test_a_check_of_a_stride_in_a_loop(compiled_mode):
    run = compiled_mode.prepare(needs_dense_rows_in_a_loop, X[:, :3])
    assert (run(X[:, :3]) == 4 * X[:, :3]).all()
    with pytest.raises(ValueError, match="got a stride of 32"):
        run(X.T[:3])


def test_strides_are_merged_hoisted_and_dropped():
    func = traced(needs_dense_rows_in_a_loop)
    assert [op for op in nested(func.operations) if op.name == "stride"] == func.operations[:1]
    assert not traced(lambda x: (stride(x, 0), x)[1]).operations


def test_only_text_with_a_stride_is_of_version_2():
    text = print_ir([traced(needs_dense_rows_in_a_loop)])
    assert "version = 2" in text
    assert print_ir(parse_ir(text)) == text
    assert "version = 1" in print_ir([traced(lambda x: x + 1)])
    with pytest.raises(ValueError, match="these ops need `version = 2`, got 1"):
        parse_ir(text.replace("version = 2", "version = 1"))


def test_explain_takes_arguments_to_be_contiguous():
    op = pt.op("f64[n, m]")(lambda x: x._trace.iota(stride(x, 0)))
    assert "640 bytes moved" in str(op.explain(sizes={"n": 3, "m": 10}))


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x: stride(x + 1, 0), "needs an argument"), (lambda x: stride(x, 2), "has no axis 2")],
)
def test_only_an_axis_of_an_argument_has_a_stride(function, message):
    with pytest.raises(ValueError, match=message):
        traced(function)
