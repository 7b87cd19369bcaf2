"""The base types of `aot.cuda`'s arrays and memory, and what native code does with them."""

from __future__ import annotations

from ...ir.shapes import MAX_RANK
from ..cuda import driver as cu
from ..cuda.driver import SUCCESS, driver
from ..llvm import BOOL, I32, I64, PTR, U8, U64, VOID, Function, Module, Record, Struct, Value
from . import arrays, heap_types, signals
from .cpython import Python, fastcall

ARRAY = Struct(
    head=(I64, 2),
    device=PTR,
    address=U64,
    dtype=PTR,
    shape=PTR,
    strides=PTR,
    memory=PTR,
    writeable=U8,
)
_MEMORY = Struct(
    head=(I64, 2), device=PTR, address=U64, capture=I64, users=PTR, sharers=PTR, is_settled=U8
)
#: What `Stream.native` holds.
_STREAM = Struct(context=PTR, pool=PTR, handle=PTR, device=I64)
#: The words in which `describe` puts an array's shape and strides.
LAYOUT_WORDS = 2 * MAX_RANK

_ADOPTED = ("array_type", "memory_type", "current", "take", "free")
_STATE = Struct(**dict.fromkeys(_ADOPTED, PTR), native=PTR, forks=I64)
_FINALIZE = 80


def state(b: Function) -> Record:
    return _STATE.static(b, "cuda_state")


def create_types(py: Python) -> dict[str, Value]:
    _finalize(finalize := py.b.module.function("finalize_memory", VOID, [PTR]))
    return {
        "DeviceArrayBase": heap_types.create(py, "DeviceArrayBase", ARRAY, {}),
        "MemoryBase": heap_types.create(py, "MemoryBase", _MEMORY, {_FINALIZE: finalize}),
    }


def define_adopt_cuda(module: Module) -> Function:
    """`adopt_cuda(DeviceArray, Memory, current, take, free)`."""
    py, arguments, _ = fastcall(module, "adopt_cuda")
    b = py.b
    name = py.return_if_null(py("PyUnicode_InternFromString", b.string("native")))
    state(b).set(native=name, forks=signals.forks(b))
    for n, field in enumerate(_ADOPTED):
        state(b)[field] = py.owned(arguments[n])
    b.return_(py.none())
    return b


def native_stream(stream: Value) -> Record:
    """Its address is null if the stream is closed. It lasts while we hold the GIL."""
    b, py = stream.b, Python(stream.b)
    py.release(packed := py("PyObject_GetAttr", stream, state(b)["native"]))
    address = b.variable(0, PTR)
    with b.if_(packed.ne(py.object("_Py_NoneStruct"))):
        address.value = py("PyBytes_AsString", packed)
    return _STREAM.at(address.value)


def storage(object: Value) -> Value:
    """The `DeviceArray` that `object` is or holds, or null."""
    b, array = object.b, arrays.held_by(object)
    return b.select(Python(b).is_a(array, state(b)["array_type"]), array, 0)


def describe(array: Value, tensor: Record, layout: Value) -> None:
    """Fill a tensor descriptor of the C ABI. One of too many axes gets a dtype that fits no op."""
    b, py, fields = array.b, Python(array.b), ARRAY.at(array)
    shape, strides = fields["shape"], fields["strides"]
    whole = py("PyTuple_Size", shape)
    rank = b.min(b.min(whole, py("PyTuple_Size", strides)), MAX_RANK)
    with b.loop(rank) as axis:
        for sizes, words in ((shape, layout), (strides, layout + MAX_RANK)):
            words[axis] = py("PyLong_AsUnsignedLongLongMask", py("PyTuple_GetItem", sizes, axis))
    tensor.set(data=fields["address"].to(PTR), shape=layout, strides=layout + MAX_RANK)
    tensor.set(
        rank=rank.to(I32), dtype=b.select(rank.eq(whole), arrays.code_of(fields["dtype"]), 0)
    )


def is_ready(array: Value, stream: Value, writes: Value) -> Value:
    """Whether `stream` may use it with no wait. See `Memory.is_settled`."""
    py, memory = Python(array.b), _MEMORY.at(ARRAY.at(array)["memory"])
    is_user = py("PySequence_Contains", memory["users"], stream) > 0
    is_alone = py("PyTuple_Size", memory["users"]).eq(1)
    return memory["is_settled"].ne(0) & is_user & (~writes | is_alone)


def new_array(
    b: Function, device: Value, stream: Value, capture: Value, data: Value, *type: Value
) -> Value:
    """A dense array that owns `data`, or null. Its `type` is a dtype's code, a rank and a shape."""
    py, (code, rank, sizes) = Python(b), type
    dtype = arrays.descriptor_of(code)
    users, sharers, shape, strides = (py("PyTuple_New", n) for n in (1, 0, rank, rank))
    memory, array = (
        py("PyType_GenericAlloc", state(b)[x], 0) for x in ("memory_type", "array_type")
    )
    with b.if_(py("PyErr_Occurred").ne(0), rare=True):
        py.release(dtype, users, sharers, shape, strides, memory, array)
        b.return_(0)
    py("PyTuple_SetItem", users, 0, py.owned(stream))
    _MEMORY.at(memory).set(device=py.owned(device), address=data.to(U64), capture=capture)
    _MEMORY.at(memory).set(users=users, sharers=sharers, is_settled=1)
    ARRAY.at(array).set(device=py.owned(device), address=data.to(U64), dtype=dtype, writeable=1)
    ARRAY.at(array).set(shape=shape, strides=strides, memory=memory)
    stride = b.variable(arrays.itemsize(code))
    with b.loop(rank) as n:
        axis = rank - 1 - n
        py("PyTuple_SetItem", shape, axis, py("PyLong_FromLongLong", sizes[axis]))
        py("PyTuple_SetItem", strides, axis, py("PyLong_FromLongLong", stride.value))
        stride.value *= sizes[axis]
    with b.if_(py("PyErr_Occurred").ne(0), rare=True):
        py.release(array)
        b.return_(0)
    return array


def _finalize(b: Function) -> None:
    """Memory with one user is freed on that stream, if it is open and in the memory's capture."""
    py, memory, freed = Python(b), _MEMORY.at(b.arguments[0]), b.variable(False, BOOL)
    with b.if_(memory["users"].eq(0)):
        b.return_()
    error = b.array(PTR, 3)
    py("PyErr_Fetch", error, error + 1, error + 2)
    is_alone = memory["is_settled"].ne(0) & py("PyTuple_Size", memory["users"]).eq(1)
    with b.if_(is_alone & signals.forks(b).eq(state(b)["forks"])):
        stream = native_stream(py("PyTuple_GetItem", memory["users"], 0))
        # This may be any thread, which cannot name another's per-thread stream.
        with (
            b.if_(stream.address.ne(0)),
            b.if_((handle := stream["handle"]).to(I64).ne(cu.PER_THREAD)),
            b.if_(driver(b, "cuCtxPushCurrent_v2", stream["context"]).eq(SUCCESS)),
        ):
            with b.if_(cu.capture(handle).eq(memory["capture"])), cu.beside_captures(b):
                result = driver(b, "cuMemFreeAsync", memory["address"].to(PTR), handle)
                freed.value = result.eq(SUCCESS)
            driver(b, "cuCtxPopCurrent_v2", b.array(PTR, 1))
    with b.if_(~freed.value):
        py.release(py.call(state(b)["free"], memory.address))
    # This drops any error of ours: after a fork, a fault or shutdown, nothing is left to free.
    py("PyErr_Restore", error[0], error[1], error[2])
