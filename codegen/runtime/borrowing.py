"""Another library's tensor as an ndarray, through DLPack's table of C functions."""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from ..llvm import I32, I64, PTR, U16, Function, Module, Struct, pointer
from . import arrays
from .cpython import fastcall

#: `DLPackExchangeAPI`, up to the function that describes a tensor with no allocation.
_TABLE = Struct(major=I32, minor=I32, others=(PTR, 4), describe=PTR)
#: `DLTensor`. Its type's code and bits together are our code for the dtype.
_TENSOR = Struct(
    data=PTR,
    device=(I32, 2),
    rank=I32,
    dtype=U16,
    lanes=U16,
    shape=pointer(I64),
    strides=pointer(I64),
    offset=I64,
)


def define_borrow(module: Module) -> Function:
    """`borrow(capsule, tensor)`: a view of a tensor on the CPU, which has one of our dtypes."""
    py, arguments, _ = fastcall(module, "borrow")
    b, name = py.b, py.b.string("dlpack_exchange_api")
    table = _TABLE.at(py.return_if_null(py("PyCapsule_GetPointer", arguments[0], name)))
    with b.if_(table["major"].ne(1) | table["describe"].eq(0), rare=True):
        py.raise_(py.exception("TypeError"), b.string("opkiln knows only version 1 of DLPack"))
        b.return_(0)
    tensor, strides = _TENSOR.local(b), b.array(I64, MAX_RANK)
    with b.if_(
        b.call_pointer(table["describe"], I32, arguments[1], tensor.address).ne(0), rare=True
    ):
        b.return_(0)
    with b.if_(tensor["rank"] > MAX_RANK, rare=True):
        py.raise_(py.exception("ValueError"), b.string(f"a tensor has at most {MAX_RANK} axes"))
        b.return_(0)
    with b.if_(tensor["data"].eq(0), rare=True):
        with b.if_(arrays.element_count(tensor["rank"], tensor["shape"]).ne(0)):
            py.raise_(
                py.exception("ValueError"), b.string("a tensor has no memory for its elements")
            )
            b.return_(0)
    code = tensor["dtype"].to(I32)
    with b.loop(tensor["rank"].to(I64)) as axis:
        strides[axis] = tensor["strides"][axis] * arrays.itemsize(code)
    dtype, data = arrays.descriptor_of(code), tensor["data"] + tensor["offset"]
    layout = tensor["rank"], tensor["shape"], strides, data, b.const(I32, arrays.WRITEABLE)
    view = arrays.new_view(arguments[1], dtype, *layout)
    py.release(dtype)
    b.return_(view)
    return b
