"""What a Tensor's DLPack capsules and buffers say about its memory."""

import ctypes

import numpy as np
import pytest
from processes import python

import opkiln.pytensor as pt
from opkiln.aot.cuda.exchange import _struct_in

IS_COPIED = 2


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def x(request):
    if request.param == "cuda":
        request.getfixturevalue("cuda")
    return pt.asarray(np.arange(6.0).reshape(2, 3)).to(request.param)


def exported(x, **options):
    """Whether it is flagged as a copy, whether a stride is negative, and its address."""
    managed = _struct_in(capsule := x.__dlpack__(max_version=(1, 0), **options))
    tensor = managed.tensor
    strides = tensor.strides[: tensor.rank] if tensor.strides else []
    found = bool(managed.flags & IS_COPIED), min(strides, default=0) < 0, tensor.data
    del capsule
    return found


def test_a_copy_is_flagged(x):
    *flags, address = exported(x)
    assert flags == [False, False]
    *flags, other = exported(x, copy=True)
    assert (flags, other != address) == ([True, False], True)
    assert exported(x, dl_device=(1, 0))[0] == (x.device != "cpu")


def test_a_negative_stride_is_copied_unless_that_is_forbidden(x):
    assert exported(pt.flip(x))[:2] == (True, False)
    assert exported(pt.flip(x), copy=False)[:2] == (False, True)
    assert np.from_dlpack(pt.flip(x), device="cpu").tolist() == [[5, 4, 3], [2, 1, 0]]
    pt.from_dlpack(pt.flip(x))[0, 0] = 9
    assert float(x[1, 2]) == 9


def test_pytorch_survives_a_negative_stride():
    pytest.importorskip("torch")
    code = """
import torch
print(torch.from_dlpack(t := pt.flip(pt.arange(3.0))).tolist())
try:
    torch.from_dlpack(t, copy=False)
except BufferError as error:
    print(error)
"""
    refusal = "PyTorch cannot share a tensor that has a negative stride"
    assert python(code).splitlines() == ["[2.0, 1.0, 0.0]", refusal]


def test_a_refused_buffer_has_no_owner(x):
    get_buffer = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p, ctypes.c_int)
    view, simple = (ctypes.c_void_p * 10)(*[1] * 10), 0
    with pytest.raises((BufferError, ValueError)):
        get_buffer(("PyObject_GetBuffer", ctypes.pythonapi))(x.T, view, simple)
    assert view[1] is None
