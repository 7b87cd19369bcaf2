"""Defaults, choices, dtype variables, batch axes, structured results, and no signature at all."""

import collections
import inspect
import os
import pickle
import pydoc
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from modes import assert_same

import opkiln.pytensor as pt

Span = collections.namedtuple("Span", "low high")


def numbers(*shape, dtype=np.float64):
    return np.random.default_rng(len(shape)).integers(-9, 10, shape).astype(dtype)


def python_frames(call):
    """In a process that has not imported `torch.compile`, as other tests may have."""
    frames = []
    with mock.patch.dict(sys.modules):
        sys.modules.pop("torch._dynamo", None)
        sys.setprofile(lambda x, event, _: event == "call" and frames.append(x.f_code.co_name))
        try:
            call()
        finally:
            sys.setprofile(None)
    return frames[1:]


@pytest.fixture(params=["op", "pickled"])
def shipped(request):
    return lambda op: pickle.loads(pickle.dumps(op)) if request.param == "pickled" else op


def scale(x, factor=2.0, *, cap=np.inf, bias=np.array([1.0, 2.0])):  # noqa: B008
    """Scales."""
    return np.minimum(x * factor, cap) + bias


def test_defaults(shipped):
    op, x = shipped(pt.op("f64[2], f64, f64, f64[2]")(scale)), np.array([1.0, 5.0])
    for args, kwargs in 2 * [((), {}), ((3,), {}), ((), {"cap": 4.0}), ((), {"bias": x})]:
        assert_same(op(x, *args, **kwargs), scale(x, *args, **kwargs))
    assert op(x=x, out=(out := np.empty(2))) is out
    assert python_frames(lambda: op(x)) == python_frames(lambda: op(x, cap=4.0)) == ["call"]
    assert python_frames(lambda: op(x, 1.0, 2.0, x)) == []
    with pytest.raises(TypeError, match="but x is missing"):
        op()


def test_an_op_shows_its_parameters():
    op = pt.op("f64[2], f64, f64")(scale)
    assert "scale(x, factor=2.0, *, cap=inf" in pydoc.plain(pydoc.render_doc(op))
    op = pickle.loads(pickle.dumps(op))
    assert str(inspect.signature(op)) == "(x, factor=2.0, cap=inf, *, out=None)"
    assert re.search(r"(?s)scale\(x, factor=2.0, .*Scales", pydoc.plain(pydoc.render_doc(op)))


def total(heights, edges=None, how="sum"):
    areas = heights if edges is None else heights * np.diff(edges)
    return {"value": getattr(np, how)(areas)}


def test_choices_and_size_expressions(shipped):
    op = shipped(pt.op("f64[n], f64[n + 1] | None, 'sum' | 'max'")(total))
    heights, edges = np.array([1.0, 2.0]), np.array([0.0, 5.0, 6.0])
    for args in 2 * [(), (edges,), (edges, "max"), (None, np.str_("max"))]:
        assert op(heights, *args) == total(heights, *args)
    assert python_frames(lambda: op(heights, edges, "max")) == ["call", "<lambda>"]
    assert op.signatures[::3] == ["f64[n], f64[n + 1], 'sum'", "f64[n], None, 'max'"]
    for args, cause in [
        ((heights,), r"edges must be f64\[n \+ 1\], got shape \(2,\); n is 2"),
        ((None, "mean"), "how must be 'sum' or 'max', got 'mean'"),
        (("all",), r"edges must be f64\[n \+ 1\] or None, got 'all'"),
    ]:
        with pytest.raises(ValueError, match=cause):
            op(heights, *args)


def test_a_number_is_a_choice_only_of_its_own_kind():
    op, x = pt.op("i64[n], True | 1 | f64")(lambda x, k: -x if k is True else x * k), np.arange(3)
    for k in 2 * [2.5, 1, True, 1.0, np.int64(1)]:
        assert_same(op(x, k), op.__wrapped__(x, k))


def test_structured_results(shipped):
    def describe(x):
        return {"span": Span(x.min(), x.max()), "more": (None, (x + 1,), {})}

    op, x = shipped(pt.op("f64[n]")(describe)), np.array([4.0, 2.0])
    for result in op(x), op(x), op(x, out=(np.empty(()), np.empty(()), np.empty(2))):
        assert type(result["span"]) is Span
        assert repr(result["more"]) == "(None, (array([5., 3.]),), {})"
        assert result["span"] == (2, 4)
    with pytest.raises(TypeError, match="keys are strings"):
        pt.op("f64[n]")(lambda x: {1: x})(x)


def test_each_return_may_spell_out_a_dict():
    def first_above(x, limit):
        for i in range(len(x)):
            if x[i] > limit:
                return {"at": i, "value": x[i]}
        return {"at": -1, "value": np.nan}

    op, x = pt.op(first_above), np.arange(5.0)
    assert op(x, 2) == {"at": 3, "value": 3}
    assert op(x, 9)["at"] == -1


def test_with_no_signature_a_flag_specialises():
    op = pt.op(lambda x, wide: x.astype(np.float32) if wide else x.astype(np.int8))
    assert [op(np.ones(2), x).dtype for x in (True, False, True)] == [
        np.float32,
        np.int8,
        np.float32,
    ]


def test_an_overload_is_traced_when_it_is_first_needed():
    seen = []

    @pt.op("T[n], i64", "T[n], f64", T="f32 f64 i16")
    def note(x, k):
        seen.append(x.dtype.name)
        return x * k

    assert note(np.ones(2, np.int16), 0.5).dtype == np.float64
    assert note(np.ones(2, np.int16), 2).dtype == np.int16
    assert seen == ["int16", "int16"]


def spread(row, scale):
    return (row.max() - row.min()) * scale, row.cumsum()


def test_batch_axes(shipped):
    op = shipped(pt.op("T[..., n], T[...]", T="f32 i64")(spread))
    whole = numbers(2, 3, 4, 6, dtype=np.float32)
    for x in whole, whole[0, 0, 0], whole[:, 1:, ::2], whole.T, whole[:, :1], whole[1, 1]:
        for axis in range(-x.ndim, x.ndim):
            batch = np.ptp(x, axis).shape
            for by in 2, *(numbers(*x, dtype=np.float32) for x in (batch[-1:], batch)):
                wanted = np.asarray(np.ptp(x, axis) * by), x.cumsum(axis)
                assert_same(op(x, by, axis=axis), wanted)
    assert [y.shape for y in op(whole[:0], 1.0)] == [(0, 3, 4), (0, 3, 4, 6)]
    assert op(whole[0, 0, 0], np.ones((5, 2), np.float32))[1].shape == (5, 2, 6)
    assert_same(np.asarray(op(pt.asarray(whole), 1, axis=1)[1]), whole.cumsum(1))
    for args, kwargs, error, cause in [
        ((whole, whole), {}, ValueError, r"batch axes \(2, 3, 4\) of row and \(2, 3, 4, 6\) of"),
        ((whole, 1), {"axis": 4}, np.exceptions.AxisError, "has no axis 4"),
        ((whole, 1), {"axis": None}, TypeError, "axis must be an integer"),
        ((np.ones(3), 1), {}, TypeError, r"row must be f32\[..., n\] or i64\[..., n\], got f64"),
    ]:
        with pytest.raises(error, match=cause):
            op(*args, **kwargs)


def test_a_batched_argument_may_be_written():
    @pt.op("f64[..., n], f64[..., n], f64[k]")
    def add(into, x, shared):
        into += x + shared.sum()

    for view in (lambda x: x), (lambda x: x[:, ::2, 1:]), (lambda x: x.T), (lambda x: x[:0]):
        for axis in 0, 1, -1:
            ours, wanted = numbers(3, 4, 5, 6), numbers(3, 4, 5, 6)
            view(wanted)[...] += view(numbers(3, 4, 5, 6)) + 2
            assert add(view(ours), view(numbers(3, 4, 5, 6)), np.ones(2), axis=axis) is None
            assert_same(ours, wanted)
    with pytest.raises(ValueError, match="writes to into, which must have all the batch axes"):
        add(np.ones(3), np.ones((2, 3)), np.ones(1))


def test_whole_arrays_take_the_quick_way():
    op, x = pt.op("f64[..., n], f64")(lambda row, k=2.0: row.cumsum() * k), numbers(2, 3, 4)
    for axis in 2 * [0, 1, -1]:
        assert_same(op(x, axis=axis), x.cumsum(axis) * 2)
        assert "_call" not in python_frames(lambda: op(x, axis=axis))  # noqa: B023


def test_an_element_is_a_scalar():
    @pt.op("T[...], T[...]", T="f32 f64")
    def bump(x, by):
        x += by
        return x

    x = np.ones(3, np.float32)
    assert_same(bump(x, 0.1), x + 0.1)
    assert x.tolist() == [1, 1, 1]
    assert bump(1.0, 0.1) == 1.1


def test_two_core_sizes_take_no_axis():
    op = pt.op("f64[..., m, n], f64[..., n]")(lambda a, v: a @ v)
    a, v = numbers(2, 1, 3, 4), numbers(5, 4)
    assert_same(op(a, v), (a @ v[..., None])[..., 0])
    with pytest.raises(TypeError, match="takes no axis="):
        op(a, v, axis=0)


def test_ops_of_each_kind_can_be_called_from_an_op():
    rows = pt.op("T[..., n], T[...]", T="f64")(spread)
    choosing = pt.op("f64[n], f64[n + 1] | None, 'sum' | 'max'")(total)
    bare = pt.op(lambda x, by=3: x * by)

    def outer(x):
        ranges, sums = rows(x, 2, axis=0)
        return bare(sums), ranges, choosing(x[0, 0], how="max")["value"]

    assert_same(pt.op("f64[a, b, c]")(outer)(numbers(2, 3, 4)), outer(numbers(2, 3, 4)))


def centre(x, by=1):
    return x - by * x.max(axis=-1, keepdims=True)


def test_no_signature():
    op = pt.op(centre)
    for x in numbers(6, dtype=np.float32), numbers(2, 4), numbers(3, 5):
        assert_same(op(x), centre(x))
    assert op.signatures == ["f32[n0], i64", "f64[n0, n1], i64"]
    assert python_frames(lambda: op(x, 2)) == []
    assert python_frames(lambda: op(x)) == ["call"]
    assert_same(pickle.loads(pickle.dumps(op))(x), centre(x))
    with pytest.raises(TypeError, match=r"print centre\.signatures"):
        op.__opkiln_ir__("centre")


def test_with_no_signature_a_call_promotes_and_broadcasts_as_numpy():
    op, x = pt.op(lambda x, y: x * y), numbers(2, 3, dtype=np.int8)
    others = [2.5, 2, True, np.float32(2), x, x[:1], x[:, :1], [1, 2, 3]]
    for y in 2 * others:
        assert_same(op(x, y), x * y)
    declared = pt.op(*op.signatures)(op.__wrapped__)
    for y in others[:3] + others[4:]:
        assert_same(declared(x, y), x * y)
    with pytest.raises(TypeError, match="y is or holds a value of type dict"):
        op(x, {})


def test_with_no_signature_a_value_that_tracing_needs_specialises():
    @pt.op
    def fold(x, how, axis=0, plus=1, then=None):
        y = getattr(x, how)(axis) + plus
        return then(y) if then else y

    x = numbers(2, 3)
    calls = [("sum",), ("sum", 1), ("sum", 1, 5), ("max", np.int64(1)), ("max", (0, 1))]
    for args in 2 * [*calls, ("sum", 0, 1, abs), ("sum", 0, 1, lambda y: -y)]:
        assert_same(fold(x, *args), np.asarray(fold.__wrapped__(x, *args)))
    assert fold.signatures == [
        f"f64[n0, n1], {x}, i64, None" for x in ("'sum', 0", "'sum', 1", "'max', 1")
    ]


def test_a_function_argument_may_be_numbas():
    add = pytest.importorskip("numba").njit(lambda a, b: a + b)
    assert pt.op(lambda x, fn: fn(x[0], x[1]))(np.array([1.0, 2.0]), add) == 3


def test_type_checkers_see_the_parameters(tmp_path):
    lines = [
        "import opkiln.pytensor as pt",
        "@pt.op('f64[n], f64')",
        "def scale(x, factor: float = 2.0): return x * factor",
        "scale([1.0]), scale([1.0], factor=3.0), scale([1.0], out=None)",
        "scale('a', 'b', 'c')",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    (tmp_path / "opkiln").mkdir()
    for package in "ir", "aot", "pytensor":
        (tmp_path / "opkiln" / package).symlink_to(Path(pt.__file__).parents[1] / package)
    flags = ["--follow-imports=silent", "--cache-dir", os.devnull]
    done = subprocess.run(
        [sys.executable, "-m", "mypy", *flags, "user.py"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert re.findall(r"user.py:(\d+): error", done.stdout) == ["5"], done.stdout


def test_batch_axes_and_choices_on_cuda(cuda):
    op = pt.op("f32[..., n], f32[...] | None")(lambda row, by=None: row.cumsum() * (by or 1))
    x = numbers(2, 3, 4, dtype=np.float32)
    on_gpu = pt.asarray(x, device="cuda")
    assert_same(np.asarray(op(on_gpu, axis=1).to("cpu")), x.cumsum(1))
    assert_same(np.asarray(op(on_gpu, on_gpu[:, :1, 0].copy() * 0 + 2).to("cpu")), x.cumsum(2) * 2)
    assert_same(np.asarray(pt.op(centre)(on_gpu).to("cpu")), centre(x))
