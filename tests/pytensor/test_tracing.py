"""What a trace refuses and where it says so, what it captures, and ops inside ops."""

import functools
import math

import numpy as np
import pytest
from modes import assert_same, values

import opkiln.pytensor as pt

MISTAKES = [
    (lambda x: x if x.sum() > 0 else x[0], TypeError, "one dtype and rank"),
    (lambda x: x if x[0] else -x, ValueError, "array of 3 elements is ambiguous"),
    (lambda x: setattr(x, "shape", -1), TypeError, "cannot assign to this tensor's shape"),
    (lambda x: list(x), TypeError, "cannot return a list"),
    (lambda x: {-i for i in range(x.shape[0])}, TypeError, "a for statement"),
    (lambda x: x * math.ulp(x.shape[0]), TypeError, "not known until run time"),
    (lambda x: x.flags, AttributeError, "cannot use `.flags`"),
    (lambda x: np.asfortranarray(x), TypeError, "the same name in pt"),
    (lambda x: x + x[:, :2], ValueError, r"\(n, 3\) and \(n, 2\) cannot be broadcast"),
    (lambda x: x[:, 3], IndexError, "index 3 is out of bounds for axis 1 with size 3"),
    (lambda x: x.sum(2), np.exceptions.AxisError, "axis 2 is out of bounds"),
    (lambda x: x & x, TypeError, "bitwise_and is not defined for f32 and f32"),
]
if np.longdouble().itemsize == 16:  # On Windows it is f64.
    MISTAKES.append((lambda x: x.astype(np.longdouble), TypeError, "f128"))


@pytest.mark.parametrize(("function", "error", "text"), MISTAKES)
def test_a_mistake_is_explained_at_the_users_line(function, error, text):
    with pytest.raises(error, match=text) as caught:
        pt.op("f32[n, 3]")(function).ir()
    assert str(caught.value).startswith(f"{__file__}:{function.__code__.co_firstlineno}:")


def test_an_error_in_a_helper_points_at_the_helper():
    def helper(x):
        return x.reshape(5)

    with pytest.raises(ValueError, match=f":{helper.__code__.co_firstlineno + 1}:.*reshape"):
        pt.op("f32[4]")(lambda x: helper(x) + 1).ir()


def test_an_error_passes_over_the_standard_library():
    def nest(depth, x):
        return pt.fori_loop(0, 1, lambda i, y: nest(depth - 1, y), x) if depth else x + 1

    with pytest.raises(ValueError, match="16 deep") as caught:
        pt.op("f64[n]")(lambda x: nest(17, x)).ir()
    assert str(caught.value).startswith(f"{__file__}:{nest.__code__.co_firstlineno + 1}:")


def test_the_users_own_exception_passes_through():
    def fails(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match=r"^mine$"):
        pt.op("f32[4]")(fails).ir()


@pytest.mark.parametrize("result", ["text", {"a": "text"}, ([1, 2], 3)], ids=repr)
def test_an_op_returns_tensors(result):
    with pytest.raises(TypeError, match="an op returns a tensor, None, or a tuple or a dict"):
        pt.op("f32[4]")(lambda x: result).ir()


def test_a_traced_value_cannot_escape():
    kept = []
    pt.op("f32[4]")(lambda x: kept.append(x) or x).ir()
    with pytest.raises(TypeError, match="escaped"):
        kept[0] + 1
    with pytest.raises(TypeError, match="escaped"):
        pt.op("f32[4]")(lambda x: x + kept[0]).ir()


def test_captured_values_are_copied_at_the_first_trace():
    weights, x = values("f32", 4), values("f32", 4, seed=1)
    op = pt.op("f32[4]")(
        functools.partial(lambda x, bias, scale=2: x * weights * scale + bias, bias=1)
    )
    wanted = x * weights * 2 + 1
    assert_same(op(x), wanted)
    weights[:] = 0
    assert_same(op(x), wanted)


@pt.op("f32[n], f32[n], f32", "i32[n], i32[n], u8")
def axpy(x, y, a):
    return a * x + y


@pytest.mark.parametrize("dtype", ["f32", "i32"])
def test_an_op_inside_an_op_is_inlined(compiled_mode, dtype):
    x = values(dtype, 9)
    got = compiled_mode.run(lambda x: axpy(axpy(x, x, 2), a=x.shape[0], y=x), x)
    assert_same(got, 28 * x)


def test_an_inlined_op_checks_its_signature():
    with pytest.raises(TypeError, match=r"axpy: x must be f32\[n\], got f64\[n\]"):
        pt.op("f64[n]")(lambda x: axpy(x, x, 1)).ir()
    outer = pt.op("i32[n], i32[m], i64")(lambda x, y, a: axpy(x, y, a))
    with pytest.raises(ValueError, match=r"axpy: y must be i32\[n\], got shape \(1,\)"):
        outer(values("i32", 3), values("i32", 1), 1)
    with pytest.raises(OverflowError, match="256"):
        outer(values("i32", 3), values("i32", 3), 256)


def test_an_inlined_scalar_travels_as_it_does_in_a_call():
    inner, x = pt.op("f64[n], f32")(lambda x, a: x * a), values("f64", 5)
    assert_same(pt.op("f64[n]")(lambda x: inner(x, 0.1))(x), inner(x, 0.1))
