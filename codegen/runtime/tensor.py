"""`Tensor`'s base type. Its operators run a known kernel at once when the operands are alike."""

from __future__ import annotations

from ...ir import dtypes
from .. import abi
from ..llvm import I32, I64, PTR, U8, U64, Function, Module, Record, Struct, Value
from . import arrays, context, heap_types, signals
from .arrays import ARRAY, TENSOR_OBJECT
from .cpython import Python, fastcall

#: CPython's slot numbers for `+`, `-`, `*` and `/`. Python names an operator by its place here.
_OPERATORS = (7, 36, 29, 37)
_GET_BUFFER = 1

_BUFFER = Struct(data=PTR, owner=PTR)
#: The slow path of an operator, in Python, and the kernel for each NumPy type number once known.
_OPERATOR = Struct(slow_path=PTR, kernels=(PTR, arrays.TYPE_NUMBERS))


def create_type(py: Python) -> Value:
    b = py.b
    functions = {_GET_BUFFER: _define_get_buffer(b.module)}
    for place, number in enumerate(_OPERATORS):
        slot = b.module.function(f"tensor_operator{place}", PTR, [PTR, PTR])
        slot.return_(
            slot.helper("operate", PTR, _operate, _operator(slot, place).address, *slot.arguments)
        )
        functions[number] = slot
    return heap_types.create(py, "TensorBase", TENSOR_OBJECT, functions, prefix="_")


def define_adopt(module: Module) -> Function:
    """`adopt(cls, add, subtract, multiply, divide)`: the subclass that results have."""
    py, arguments, _ = fastcall(module, "adopt")
    arrays.state(py.b)["tensor_type"] = py.owned(arguments[0])
    for place in range(len(_OPERATORS)):
        _operator(py.b, place)["slow_path"] = py.owned(arguments[1 + place])
    py.b.return_(py.none())
    return py.b


def define_learn(module: Module) -> Function:
    """`learn(operator, type_number, kernel)`: registers a kernel for the fast path."""
    py, arguments, _ = fastcall(module, "learn")
    place, number, kernel = (py("PyLong_AsLongLong", arguments[n]) for n in range(3))
    with py.b.if_(number.to(U64) < arrays.TYPE_NUMBERS):
        _operator(py.b, place).field("kernels")[number] = kernel.to(PTR)
    py.b.return_(py.none())
    return py.b


def define_wrap(module: Module) -> Function:
    """`wrap(storage, is_scalar=False)`: a new Tensor."""
    py, arguments, count = fastcall(module, "wrap")
    tensor = py.return_if_null(arrays.wrap(py.owned(arguments[0])))
    with py.b.if_(count > 1):
        TENSOR_OBJECT.at(tensor)["is_scalar"] = arguments[1].eq(py.object("_Py_TrueStruct")).to(U8)
    py.b.return_(tensor)
    return py.b


def _operator(b: Function, place: Value | int) -> Record:
    return _OPERATOR.static(b, "operators", len(_OPERATORS)).sibling(place)


def _define_get_buffer(module: Module) -> Function:
    """The buffer is the ndarray's own. A tensor on a GPU has none."""
    b = module.function("tensor_get_buffer", I32, [PTR, PTR, I32])
    py, (tensor, view, flags) = Python(b), b.arguments
    _BUFFER.at(view)["owner"] = 0  # As a failure must leave it.
    arrays.state(b)["exports"] += 1
    array = arrays.storage(tensor)
    with b.if_(array.eq(0)):
        py.raise_(py.exception("BufferError"), b.string("only a tensor on the CPU has a buffer"))
        b.return_(-1)
    b.return_(py("PyObject_GetBuffer", array, view, flags))
    return b


def _operate(b: Function, address: Value, left: Value, right: Value) -> Value:
    py, operator = Python(b), _OPERATOR.at(address)

    def guard(condition: Value) -> None:
        with b.if_(~condition):
            b.return_(py.call(operator["slow_path"], left, right))

    x, y = arrays.storage(left), arrays.storage(right)
    guard(x.ne(0) & y.ne(0) & arrays.state(b)["recordings"].eq(0))
    first, code, dense = ARRAY.at(x), arrays.dtype_code(x), arrays.CONTIGUOUS_AND_ALIGNED
    rank, shape = first["rank"], first["shape"]
    guard(code.ne(0) & code.eq(arrays.dtype_code(y)) & arrays.has_shape(y, rank, shape))
    guard(code.ne(dtypes.BF16_CODE))  # It has no fixed type number.
    kernel = operator.field("kernels")[arrays.type_number(x)]
    guard(kernel.ne(0) & (first["flags"] & ARRAY.at(y)["flags"] & dense).eq(dense))

    length, tensors = b.array(I64, 1), abi.TENSOR.local(b, 2)
    length.store(arrays.element_count(rank, shape))
    for n, array in enumerate((x, y)):
        flat = tensors.sibling(n).set(shape=length, strides=arrays.dense_stride(code))
        flat.set(data=ARRAY.at(array)["data"], rank=1, dtype=code)
    result = py.return_if_null(arrays.new_array(code, rank, shape))
    ours = context.new_context(b, into_target=True).set(target=ARRAY.at(result)["data"])
    status = b.call_pointer(kernel, I32, ours.address, tensors.address)
    status = signals.finish(ours, status)
    with b.if_(status.ne(abi.OK), rare=True):
        py("Py_DecRef", result)
        context.raise_for(ours, status)
        b.return_(0)
    tensor = py.return_if_null(arrays.wrap(result))
    TENSOR_OBJECT.at(tensor)["is_scalar"] = rank.eq(0).to(U8)
    return tensor
