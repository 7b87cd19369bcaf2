"""Calling an op: matching, messages, `out=`, and what goes in and comes out."""

import enum
import functools
import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import opkiln.pytensor as pt

X = np.float32([1, 2, 3])
X.flags.writeable = False
ROWS, ROW = np.ones((64, 768), np.float32), np.ones(768, np.float32)


@pt.op("f32[n, 768], f32[768]")
def layer_norm(x, scale):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / pt.sqrt(pt.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * scale


@pt.op("f32[n], f32[n]", "i64[n], i64[n]")
def subtract(x, y):
    return x - y


@pt.op("f32[n]")
def reverse(x):
    return x[::-1]


@pt.op("f32[n]")
def pair(x):
    return x + 1, x[::-1] * 2


@functools.cache
def echo(dtype):
    return pt.op(f"{dtype}[], {dtype}")(lambda zero, number: zero + number)


def raises(error, message):
    return pytest.raises(error, match=f"^{re.escape(message)}$")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ((ROWS.astype("f8"), ROW), TypeError, "x must be f32[n, 768], got f64[64, 768]"),
        ((ROW, ROW), ValueError, "x must be f32[n, 768], got f32[768]"),
        ((ROWS[:, 1:], ROW), ValueError, "x must be f32[n, 768], got f32[64, 767]"),
        ((ROWS, pt.asarray(X)), ValueError, "scale must be f32[768], got f32[3]"),
        ((ROWS, ROW.astype("f2")), TypeError, "scale must be f32[768], got f16[768]"),
        ((None, ROW), TypeError, "x must be f32[n, 768], got None"),
    ],
)
def test_a_mismatch_names_the_op_the_argument_and_both_types(arguments, error, message):
    with raises(error, f"layer_norm: {message}"):
        layer_norm(*arguments)


def test_the_closest_overloads_explain_a_mismatch():
    with raises(TypeError, "subtract: x must be f32[n] or i64[n], got f64[3]"):
        subtract(X.astype("f8"), X)
    with raises(TypeError, "subtract: y must be i64[n], got f32[3]"):
        subtract(np.arange(3), X)
    with raises(ValueError, "subtract: y must be f32[n], got f32[1]; n is 3 in x"):
        subtract(X, X[:1])


@pytest.mark.parametrize(
    "odd",
    [
        "text",
        {},
        [[1], [1, 2]],
        2**100,
        np.ma.array(X),
        *(np.zeros(3, dtype) for dtype in ("U1", "T", "O", "M8[s]", "f4, f4")),
    ],
    ids=repr,
)
def test_anything_else_is_refused_by_name(odd):
    with pytest.raises((TypeError, ValueError), match=r"^reverse: x\b"):
        reverse(odd)


@pytest.mark.parametrize("n", [0, 1, 2, 17, 1000])
def test_one_artifact_serves_every_size(n):
    x = np.arange(n, dtype=np.float32)
    assert_array_equal(reverse(x), x[::-1], strict=True)


def test_an_argument_is_converted_once_however_many_overloads_are_tried():
    conversions = []

    class Lazy:
        def __array__(self, dtype=None, copy=None):
            conversions.append(self)
            return np.arange(3)

    scale = pt.op("f32[n], f32", "i64[n], i64")(lambda x, factor: x * factor)
    assert scale(x := Lazy(), np.array(2)).tolist() == [0, 2, 4]
    with raises(TypeError, "subtract: y must be i64[n], got f32[3]"):
        subtract(y := Lazy(), X)
    assert conversions == [x, y]


def test_the_first_overload_that_matches_wins():
    op = pt.op("f32[3]", "f32[n]", "f32[2]")(lambda x: x * str(x.shape[0]).isdigit())
    assert (op(X).tolist(), op(x=X).tolist(), op(X[:2]).tolist()) == ([1, 2, 3], [1, 2, 3], [0, 0])


def test_a_scalar_out_of_range_goes_to_the_next_overload():
    op = pt.op("i64[], u8", "i64[], i64")(lambda x, k: x + k)
    assert op(np.array(1), 1000) == 1001


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_integer_scalars_keep_to_their_range(dtype):
    zero, limits = np.zeros((), dtype), np.iinfo(dtype)
    for number in (limits.min, limits.max, True, np.int8(7), enum.IntEnum("Level", "LOW").LOW):
        assert echo(dtype)(zero, number).item() == number
    for number in (limits.min - 1, limits.max + 1, 10**5000):
        with pytest.raises(OverflowError, match=r"number must be [iu]\d+, got .*out of its range"):
            echo(dtype)(zero, number)
    for other in (1.0, "1", None, np.arange(2)):
        with pytest.raises(TypeError, match="it takes a Python number"):
            echo(dtype)(zero, other)


def test_float_and_bool_scalars():
    zero = np.zeros((), np.float32)
    for number in (0.1, 3, True, np.float64(0.1), np.float32(0.1), np.inf, np.nan):
        assert_array_equal(echo("f32")(zero, number), np.array(number, np.float32), strict=True)
    with pytest.raises(OverflowError):
        echo("f32")(zero, 10**400)
    assert echo("bool")(np.array(False), np.True_).item() is True
    with pytest.raises(TypeError, match="number must be bool, got 1"):
        echo("bool")(np.array(False), 1)


def test_arguments_go_by_position_or_name():
    assert subtract(y=X, x=X * 3).tolist() == subtract(X * 3, y=X).tolist() == [2, 4, 6]
    for args, kwargs, problem in [
        ((X,), {}, "but y is missing"),
        ((X, X, X), {}, "got 3"),
        ((X,), {"x": X}, "got two values for x"),
        ((X, X), {"self": X}, "got unknown self"),
    ]:
        with raises(TypeError, f"subtract takes 2 arguments (x, y), {problem}"):
            subtract(*args, **kwargs)


def test_any_callable_is_an_op():
    def affine(x, scale=2, *, shift=1):
        return x * scale + shift

    class Doubler:
        def __call__(self, x):
            return x * 2

    assert pt.op("f32[n]")(affine)(X).tolist() == [3, 5, 7]
    assert pt.op("f32[n], f32, f32")(affine)(X, 3, shift=0).tolist() == [3, 6, 9]
    assert pt.op("f32[n]")(functools.partial(affine, scale=3))(X).tolist() == [4, 7, 10]
    assert pt.op("f32[n]")(Doubler())(X).tolist() == [2, 4, 6]
    assert pt.op("f32[n], f32[n]")(lambda *xs: xs[0] * xs[1])(X, X).tolist() == [1, 4, 9]
    assert pt.op("f32[n]")(lambda out: -out)(out=X).tolist() == [-1, -2, -3]
    assert pt.op("")(lambda: pt.arange(3))().tolist() == [0, 1, 2]
    with raises(TypeError, "affine takes 1 argument (x), got 2"):
        pt.op("f32[n]")(affine)(X, 3)


def test_captured_values_are_copied_at_the_first_trace():
    weights = X.copy()
    op = pt.op("f32[3]")(lambda x: x * weights)
    op.ir()
    weights[:] = 0
    assert op(X).tolist() == [1, 4, 9]


def test_results_are_fresh_and_contiguous():
    x = np.ones((2, 3), np.float32).T
    first, second, total = pt.op("f32[n, m]")(lambda x: (x, x, x.sum()))(x)
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(first, second)
    assert (first.flags.c_contiguous, first.flags.writeable) == (True, True)
    assert (type(total), total.shape) == (np.ndarray, ())


def misaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype)
    copy[:] = x
    return copy


LAYOUTS = {
    "plain": np.copy,
    "strided": lambda x: np.repeat(x, 2)[::2],
    "backwards": lambda x: x[::-1].copy()[::-1],
    "misaligned": misaligned,
    "byte-swapped": lambda x: x.astype(">f4"),
    "unpickled": lambda x: pickle.loads(pickle.dumps(x.copy())),
    "subclass": lambda x: x.copy().view(np.recarray),
    "Tensor": lambda x: pt.asarray(x.copy()),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_serves_as_argument_and_as_out(layout):
    x, out = LAYOUTS[layout](X), LAYOUTS[layout](X * 0)
    assert reverse(x).tolist() == [3, 2, 1]
    assert reverse(X, out=out) is out
    assert out.tolist() == [3, 2, 1]


@pytest.mark.parametrize("shift", [0, 1, 500])
def test_out_may_overlap_an_argument(shift):
    memory = np.arange(1500, dtype=np.float32)
    expected = memory[:1000][::-1].copy()
    assert_array_equal(reverse(memory[:1000], out=memory[shift : shift + 1000]), expected)


def test_out_for_several_results():
    x, other = X.copy(), np.empty_like(X)
    first, second = pair(x, out=(x, other))
    assert (first is x, second is other) == (True, True)
    assert (x.tolist(), other.tolist()) == ([2, 3, 4], [6, 4, 2])
    with raises(ValueError, "pair: out= needs 2 arrays, got 1"):
        pair(X, out=other)


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.zeros(3), TypeError, "out must be f32[3], got f64[3]"),
        (np.zeros(2, "f4"), ValueError, "out must be f32[3], got f32[2]"),
        (np.zeros((1, 3), "f4"), ValueError, "out must be f32[3], got f32[1, 3]"),
        (X, ValueError, "out is read-only"),
        ([0, 0, 0], TypeError, "out must be an ndarray or a Tensor, got a value of type list"),
    ],
)
def test_an_unfit_out_is_refused(out, error, message):
    with raises(error, f"reverse: {message}"):
        reverse(X, out=out)


def test_out_is_refused_only_where_the_size_depends_on_the_data():
    with pytest.raises(ValueError, match="the result's size depends on the data"):
        pt.op("f32[n]")(lambda x: x[x > 0])(X, out=np.empty_like(X))
    assert pt.op("f32[n]")(lambda x: x[x > 1].sum())(X, out=np.empty((), "f4")) == 5
    assert pt.op("f32[n], i64")(lambda x, k: x[:k])(X, 1, out=np.empty(1, "f4")) == 1


def test_one_tensor_argument_makes_every_result_a_tensor():
    t = pt.asarray(X)
    assert type(subtract(X, X)) is np.ndarray
    assert {type(y) for y in (subtract(X, t), subtract(x=t, y=X), *pair(t))} == {pt.Tensor}


class OnlyDLPack:
    def __init__(self, x):
        self.__dlpack__, self.__dlpack_device__ = x.__dlpack__, x.__dlpack_device__


def test_memory_is_shared_with_numpy_and_through_dlpack():
    x = np.arange(6, dtype=np.float32)[::2]
    t = pt.asarray(x)
    for view in (np.asarray(t), t.numpy(), np.from_dlpack(t), pt.from_dlpack(x).numpy()):
        assert (view.ctypes.data, view.strides) == (x.ctypes.data, x.strides)
    assert not np.shares_memory(np.array(t), x)
    assert not np.asarray(pt.asarray(X)).flags.writeable
    assert reverse(OnlyDLPack(x)).tolist() == [4, 2, 0]
