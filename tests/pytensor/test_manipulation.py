"""Making tensors and rearranging them, and the members of `Tensor`."""

import pickle

import numpy as np
import pytest
from modes import assert_same, values

import opkiln.pytensor as pt

VIEWS = """x.reshape(-1) | x.reshape(4, 6) | x.reshape((2, -1, 2)) | xp.reshape(x.T, (6, 4))
    | x.ravel() | x.reshape(5, -1) | x.reshape(-1, -1) | x.reshape(25) | x[:0].reshape(0, -1)
    | x.reshape(2.0, 12) | x.T | x.mT | x.transpose() | x.transpose(1, 0, 2)
    | x.transpose((2, 0, 1)) | x.transpose(None) | x[0, 0].transpose(np.int64(0))
    | xp.permute_dims(x, (-1, 0, 1))
    | xp.permute_dims(x, (0, 1)) | xp.permute_dims(x, (0, 0, 1)) | xp.matrix_transpose(x)
    | x[0, 0].mT | xp.moveaxis(x, 0, -1) | xp.moveaxis(x, (0, 1), (2, 0)) | xp.moveaxis(x, 3, 0)
    | xp.expand_dims(x, axis=-1) | xp.expand_dims(x, (0, 4)) | xp.expand_dims(x, 5)
    | xp.squeeze(x[:1], 0) | x[:, :1, None].squeeze((1, 2)) | x.squeeze(0) | xp.flip(x)
    | xp.flip(x, axis=(0, -1)) | xp.broadcast_to(x[:1], (5, 2, 3, 4)) | xp.broadcast_to(x, (3, 4))
    | xp.broadcast_to(x, (-1, 3, 4)) | xp.broadcast_to(x, ()) | xp.broadcast_arrays(x[:, :1], x[0])
    | xp.slice(x, [-1, 0], [1, 0], [3, 99]) | xp.slice(x, [1], [-1], [-9], [-2]) | x.copy()
    | xp.slice(x, [0], [0, 1], [1])"""
JOINS = """xp.concat([x, x]) | xp.concat((x, x[:, :1] > 0, x[:, :0]), axis=1) | xp.concat([x])
    | xp.concat([x, x[0]], axis=None) | xp.concat([x[:0], x[:0]], axis=-1) | xp.concat([])
    | xp.concat([x, x[0]]) | xp.concat([x, x[:, 1:]]) | xp.concat([x.sum(), x.sum()])
    | xp.concat([x, x], axis=3) | xp.stack([x, -x]) | xp.stack([x, x, x], axis=-1) | xp.stack([])
    | xp.stack([x.sum(), x.max()]) | xp.stack([x, x[1:]]) | xp.concat([x[0, 0], [1, 2]])
    | xp.concat([xp.concat([x, x + 1], axis=2), xp.concat([x, x], axis=2)]).T"""
CREATIONS = """xp.zeros(3) | xp.ones((2, 0), xp.int32) | xp.zeros(()) | xp.zeros(-1) | xp.zeros(1.5)
    | xp.full((2, 3), 7) | xp.full(2, 0.5) | xp.full(2, True) | xp.full(x.shape, -0.0, xp.float32)
    | xp.full((2, 4), x[0, 0]) | xp.full((), x[0, 0]) | xp.full(2, 300, xp.uint8)
    | xp.full(2, 2.7, xp.int32) | xp.full(3, x.shape[0]) | xp.zeros_like(x)
    | xp.ones_like(x, dtype=xp.bool) | xp.full_like(x, 2.5) | xp.full_like(x > 0, 3)
    | xp.arange(5) | xp.arange(2, 9, 3) | xp.arange(5, -5, -3) | xp.arange(3, 1)
    | xp.arange(0, 1, 0)
    | xp.arange(x.shape[1], x.size, 5) | xp.arange(0, 1, 0.25) | xp.arange(4, dtype=xp.float32)
    | xp.arange(2.5) | xp.arange(0, xp.inf) | xp.asarray([[1, 2], [3, 4]]) | xp.asarray(2.5)
    | xp.asarray([]) | xp.asarray(x, dtype=xp.int64) | xp.asarray([1, 300], dtype=xp.uint8)
    | xp.asarray(x.shape) | xp.asarray([x[0, 0, 0], x[1, 1, 1]]) | xp.asarray([[1], [2, 3]])
    | xp.asarray(x.shape, dtype=xp.float32) | xp.asarray(1j) | x.ndim | x.size"""


@pytest.mark.parametrize("table", [VIEWS, JOINS, CREATIONS], ids=["views", "joins", "creations"])
def test_functions(mode, table):
    mode.check([e.strip() for e in table.split("|")], x=values("f32", 2, 3, 4))


def test_asarray_shares_memory_unless_it_must_not():
    x = values("f32", 3, 4)
    for shared in (pt.asarray(x), pt.from_dlpack(x), pt.asarray(x).astype("f4", copy=False)):
        for view in (np.asarray(shared), shared.numpy(), np.from_dlpack(shared)):
            assert np.shares_memory(view, x)
    for copy in (pt.asarray(x, copy=True), pt.asarray(x).copy(), +pt.asarray(x)):
        assert not np.shares_memory(copy.numpy(), x)
    with pytest.raises(ValueError, match="needs a copy"):
        pt.asarray(x, pt.float64, copy=False)


def test_a_tensor_converts_to_python_values():
    x = pt.asarray([[1, 2], [3, 4]])
    assert isinstance(x, pt.Tensor)
    assert (x.shape, x.ndim, x.size, len(x), x.dtype, x.device) == ((2, 2), 2, 4, 2, "i8", "cpu")
    assert [row.tolist() for row in x] == x.tolist() == [[1, 2], [3, 4]]
    two = x[0, 1]
    assert (two.item(), int(two), float(two), bool(two), "abc"[two]) == (2, 2, 2.0, True, "c")
    assert (f"{two:03}", repr(x[0])) == ("002", "Tensor([1, 2], dtype=int64)")
    assert_same(pickle.loads(pickle.dumps(x)), x.numpy())
    with pytest.raises(ValueError, match="ambiguous"):
        bool(x)
    with pytest.raises(TypeError, match="no length"):
        len(two)
