"""The Array API's questions about dtypes, options that the big table lacks, and protocols."""

import copy
import pickle

import numpy as np
import pytest
from modes import assert_same, values

import opkiln.pytensor as pt

INFO = pt.__array_namespace_info__()


def test_the_namespace():
    assert pt.zeros(1).__array_namespace__(api_version=pt.__array_api_version__) is pt
    with pytest.raises(ValueError, match=r"1999\.12"):
        pt.zeros(1).__array_namespace__(api_version="1999.12")
    assert not hasattr(pt, "linalg"), "libraries take that name to mean the extension"
    theirs = np.__array_namespace_info__()
    assert (INFO.dtypes(), INFO.default_dtypes()) == (theirs.dtypes(), theirs.default_dtypes())
    assert INFO.dtypes(kind=("bool", "real floating")) == theirs.dtypes(
        kind=("bool", "real floating")
    )
    assert INFO.default_device() == INFO.devices()[0] == pt.zeros(1).device


@pytest.mark.parametrize("dtype", INFO.dtypes().values(), ids=str)
def test_questions_about_dtypes(dtype):
    x = pt.zeros(1, dtype)
    for other in INFO.dtypes().values():
        assert pt.can_cast(x, other) == np.can_cast(dtype, other)
        assert pt.result_type(x, other, 1.0) == np.result_type(dtype, other, 1.0)
    for kind in ("bool", "integral", "numeric", ("complex floating", pt.uint8)):
        assert pt.isdtype(dtype, kind) == np.isdtype(dtype, kind)
    for name, kinds in (("finfo", "fc"), ("iinfo", "iu")):
        if dtype.kind in kinds:
            ours, theirs = getattr(pt, name)(x), getattr(np, name)(dtype)
            assert ours == tuple(getattr(theirs, field) for field in ours._fields)
            assert type(ours.max) in (int, float)


def test_ranges(mode):
    table = ["xp.arange(0.5, 4, 0.7)", "xp.arange(0.5, 4, 1.7, dtype=xp.int32)", "xp.arange(5, 1)"]
    table += ["xp.arange(2**64 - 3, 2**64 - 1, dtype=xp.uint64)", "xp.arange(9, -x.size, -4)"]
    table += ["xp.linspace(2, 3, 4, endpoint=False)", "xp.linspace(-9, 9, 5, dtype=xp.int32)"]
    table += ["xp.linspace(0, 1, -1)", "xp.arange(1, 2, 0)", "xp.eye(-1)", "xp.tril(x[0, 0])"]
    table += [
        "xp.meshgrid(x[0], x[:, 0], x[1], indexing='ij')",
        "xp.asarray([x.size, 300], xp.uint8)",
    ]
    mode.check(table, ulps=1, x=values("f32", 2, 3))


def test_rearranging_refuses_what_numpy_does(mode):
    table = [
        "xp.pad(x, -1)",
        "xp.pad(x[:0], 1, 'edge')",
        "xp.pad(x, (1, 2, 3))",
        "xp.pad(x, 1, 'x')",
    ]
    table += ["xp.repeat(x, -1)", "xp.repeat(x, i - 9, axis=0)", "xp.repeat(x, i, axis=1)"]
    table += ["xp.take_along_axis(x, i[:, None] + 3, axis=1)", "xp.take_along_axis(x, i, axis=1)"]
    table += [
        "xp.tensordot(x, x, axes=1)",
        "xp.vecdot(x, x[:, :2])",
        "xp.diff(x, -1)",
        "xp.tile(x, -1)",
    ]
    mode.check(table, x=values("f32", 2, 3), i=np.array([2, 0]))


def test_sizes_and_bounds_may_be_tensors(mode):
    def resize(x, sizes):
        return pt.expand(x[:1], sizes), pt.slice(x, [1], sizes[:1], sizes[1:]), pt.pad(x, sizes[0])

    x, sizes = values("f32", 4, 5), np.array([2, 5])
    got = mode.run(resize, x, sizes, signature="f32[n, m], i64[2]")
    assert_same(got, (x[[0, 0]], x[:, 2:5], np.pad(x, 2)))


def test_methods(mode):
    table = ["x.real", "x.imag", "x.conj()", "x.flatten()", "x.swapaxes(0, -1)", "x.cumsum()"]
    mode.check([*table, "x.cumprod(0)", "x.nbytes"], zero_signs=False, x=values("c64", 2, 3))


def test_logsumexp_and_layer_norm(mode):
    x = np.array([[1e30, 0], [-np.inf, -np.inf], [np.inf, 0], [np.nan, 0]], np.float32)
    mode.check(["xp.logsumexp(x, 1)", "xp.logsumexp(x[:, :0], 1, keepdims=True)"], x=x)
    x, weight = values("f64", 3, 40), values("f64", 40)
    wanted = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 0.5) * weight + 30
    assert_same(mode.run(lambda x, w: pt.layer_norm(x, w, 30, 0.5), x, weight), wanted, ulps=16)


def test_copies_and_pickles_own_their_memory():
    x = values("i32", 3, 4)
    t = pt.asarray(x)[::-1]
    for made in (copy.copy(t), copy.deepcopy([t])[0], pickle.loads(pickle.dumps(t)), t.flatten()):
        assert type(made) is pt.Tensor
        assert made.ravel().tolist() == x[::-1].ravel().tolist()
        assert not np.shares_memory(made, x)


def test_the_buffer_protocol_and_iteration():
    x = values("f32", 3, 4)
    view = memoryview(pt.asarray(x)[:, ::2])
    assert (view.format, view.shape, view.strides) == ("f", (3, 2), (16, 8))
    view[0, 1] = 99
    assert x[0, 2] == 99
    assert [row.tolist() for row in pt.from_dlpack(x)] == x.tolist()
    assert pt.asarray(bytearray(b"ab")).tolist() == [97, 98]
    assert [complex(z) for z in pt.asarray([1, 2j])] == [1, 2j]
    with pytest.raises(TypeError, match="mask"):
        pt.asarray(np.ma.array(x))


def test_dlpack_with_pytorch():
    torch = pytest.importorskip("torch")
    theirs = torch.arange(6.0).reshape(2, 3)
    back = torch.from_dlpack(pt.from_dlpack(theirs.T))
    assert (back.data_ptr(), back.tolist()) == (theirs.data_ptr(), theirs.T.tolist())
