"""NumPy arrays and `Tensor`s as native code sees them, through NumPy's C API."""

from __future__ import annotations

import numpy as np

from ...ir import dtypes
from ..llvm import BOOL, I32, I64, PTR, U8, U16, VOID, Function, Record, Struct, Value, pointer
from . import allocator
from .cpython import OBJECT, Python

ARRAY = Struct(
    head=(I64, 2),
    data=PTR,
    rank=I32,
    shape=pointer(I64),
    strides=pointer(I64),
    base=PTR,
    dtype=PTR,
    flags=I32,
)
_DTYPE = Struct(
    head=(I64, 3), kind=U8, char=U8, byte_order=U8, flags=U8, number=I32, more_flags=I64, size=I64
)
#: A `Tensor` is a Python object that holds its storage, which on the CPU is an ndarray.
TENSOR_OBJECT = Struct(head=(I64, 2), storage=PTR, is_scalar=U8)
CONTIGUOUS_AND_ALIGNED, WRITEABLE = 0x101, 0x400

STATE = Struct(
    numpy=pointer(PTR),
    array_type=PTR,
    tensor_type=PTR,
    memory_handler=PTR,
    pool=PTR,
    cpu_level=I32,
    # The eager calls that are being recorded, and the buffers that tensors have exported.
    recordings=I64,
    exports=I64,
)
_HANDLER = Struct(
    name=(U8, 127), version=U8, context=PTR, malloc=PTR, calloc=PTR, realloc=PTR, free=PTR
)
# Places in NumPy's table of functions.
_ARRAY_TYPE, _DESCR_FROM_TYPE, _NEW_FROM_DESCR, _DESCR_CONVERTER, _SET_HANDLER = 2, 45, 94, 174, 304
_DESCR_TYPE, _SCALAR_AS_CTYPE, _SET_BASE = 3, 62, 282
_SCALAR_TYPES = {"number": 11, "integer": 12}

#: NumPy's built-in dtypes have numbers below this.
TYPE_NUMBERS = 24


def state(b: Function) -> Record:
    return STATE.static(b, "state")


def import_numpy(py: Python, capsule: Value) -> None:
    b, table = py.b, py.return_if_null(py("PyCapsule_GetPointer", capsule, 0)).pointing_to(PTR)
    handler = py.return_if_null(py("PyCapsule_New", _memory_handler(b), b.string("mem_handler"), 0))
    state(b).set(numpy=table, array_type=table[_ARRAY_TYPE], memory_handler=handler)


def storage(object: Value) -> Value:
    """The ndarray that `object` is or holds, or null. Subclasses of ndarray do not count."""
    b, array = object.b, held_by(object)
    return b.select(Python(b).is_a(array, state(b)["array_type"]), array, 0)


def held_by(object: Value) -> Value:
    """A `Tensor`'s storage, and any other object itself."""
    b, array = object.b, object.b.variable(object)
    with b.if_(Python(b).is_a(object, state(b)["tensor_type"])):
        held = TENSOR_OBJECT.at(object)["storage"]
        array.value = b.select(held.eq(0), object, held)
    return array.value


def is_writable(object: Value, array: Value) -> Value:
    """Whether an op may write to `object`, whose storage is `array`. A scalar is a value."""
    return (ARRAY.at(array)["flags"] & WRITEABLE).ne(0) & ~is_scalar(object, array)


def is_scalar(object: Value, storage: Value) -> Value:
    found = object.b.variable(False, BOOL)
    with object.b.if_(storage.ne(object)):
        found.value = TENSOR_OBJECT.at(object)["is_scalar"].ne(0)
    return found.value


def is_dtype(object: Value) -> Value:
    return _is_instance(object, _DESCR_TYPE)


def is_numpy_scalar(object: Value, kind: str) -> Value:
    return _is_instance(object, _SCALAR_TYPES[kind])


def _is_instance(object: Value, place: int) -> Value:
    type = state(object.b)["numpy"][place]
    return Python(object.b)("PyType_IsSubtype", OBJECT.at(object)["type"], type).ne(0)


def read_numpy_scalar(scalar: Value, into: Value) -> None:
    scalar.b.call_pointer(state(scalar.b)["numpy"][_SCALAR_AS_CTYPE], VOID, scalar, into)


def type_number(array: Value) -> Value:
    return _DTYPE.at(ARRAY.at(array)["dtype"])["number"]


def dtype_code(array: Value) -> Value:
    return code_of(ARRAY.at(array)["dtype"])


def _numeric(b: Function) -> dict[int, dtypes.DType]:
    """The dtype that each number stands for on the target, whose `long` need not be ours."""
    size = b.module.system.long_bits // 8
    longs = {"l": f"i{size}", "L": f"u{size}"}
    return {np.dtype(char).num: np.dtype(longs.get(char, char)) for char in "qQ?bBhHiIlLefdFD"}


def code_of(descriptor: Value) -> Value:
    """The C ABI's code, or 0 for a dtype that has none or is byte-swapped."""
    b, dtype = descriptor.b, _DTYPE.at(descriptor)
    number = dtype["number"]
    codes, numeric = np.zeros(TYPE_NUMBERS + 1, np.uint16), _numeric(b)
    codes[list(numeric)] = list(map(dtypes.code, numeric.values()))
    swapped = dtype["byte_order"].eq(ord(">"))
    usable = ~swapped & (number >= 0) & (number < TYPE_NUMBERS)
    code = b.address(b.module.constant(codes.tobytes()), U16)[
        b.select(usable, number, TYPE_NUMBERS)
    ]
    # ml_dtypes gets its type numbers when it is imported, so bf16 is known by its character.
    is_bfloat16 = ~swapped & dtype["char"].eq(ord("E")) & dtype["size"].eq(2)
    return b.select(is_bfloat16, dtypes.BF16_CODE, code.to(I32))


def itemsize(code: Value) -> Value:
    return (code >> 11).to(I64)


def dense_stride(code: Value) -> Value:
    """A pointer to the strides of a dense 1-D tensor of the dtype `code`."""
    sizes = code.b.module.constant(np.arange(17, dtype=np.int64).tobytes())
    return code.b.address(sizes, I64) + itemsize(code)


def describe(array: Value, tensor: Record) -> Record:
    """Fill a tensor descriptor of the C ABI."""
    fields = ARRAY.at(array)
    tensor.set(**{name: fields[name] for name in ("data", "shape", "strides", "rank")})
    return tensor.set(dtype=dtype_code(array))


def has_shape(array: Value, rank: Value, shape: Value) -> Value:
    b, fields = array.b, ARRAY.at(array)
    equal = b.variable(fields["rank"].eq(rank))
    with b.loop(b.select(equal.value, rank.to(I64), 0)) as axis:
        equal.value &= fields["shape"][axis].eq(shape[axis])
    return equal.value


def element_count(rank: Value, shape: Value) -> Value:
    count = rank.b.variable(1)
    with rank.b.loop(rank.to(I64)) as axis:
        count.value *= shape[axis]
    return count.value


def new_array(code: Value, rank: Value, shape: Value) -> Value:
    """An uninitialised ndarray that owns its memory, or null with an exception set."""
    return code.b.helper("new_array", PTR, _new_array, code, rank, shape)


def descriptor_of(code: Value) -> Value:
    """A new reference to the dtype. On failure, `b` returns null."""
    b = code.b
    py, numpy, numbers = Python(b), state(b)["numpy"], bytearray(256)
    for n, dtype in _numeric(b).items():  # By type code and item size. As in NumPy, `long` wins.
        numbers[dtypes.code(dtype) % 8 + 8 * dtype.itemsize] = n
    number = b.address(b.module.constant(bytes(numbers)), U8)[(code & 7) + (code >> 8)].to(I32)

    found = b.array(PTR, 1)
    with b.if_(code.eq(dtypes.BF16_CODE), rare=True):
        name = py.return_if_null(py("PyUnicode_FromString", b.string("bfloat16")))
        found[0] = 0
        b.call_pointer(numpy[_DESCR_CONVERTER], I32, name, found)
        py("Py_DecRef", name)
    with b.else_():
        found[0] = b.call_pointer(numpy[_DESCR_FROM_TYPE], PTR, number)
    return py.return_if_null(found[0])


def _new_array(b: Function, code: Value, rank: Value, shape: Value) -> Value:
    py, numpy = Python(b), state(b)["numpy"]
    descriptor, null = descriptor_of(code), b.const(PTR, 0)

    def create() -> Value:
        arguments = (
            state(b)["array_type"],
            descriptor,
            rank,
            shape,
            null,
            null,
            b.const(I32, 0),
            null,
        )
        return b.call_pointer(numpy[_NEW_FROM_DESCR], PTR, *arguments)

    with b.if_(element_count(rank, shape) * itemsize(code) < allocator.BIG):
        b.return_(create())
    before = py.return_if_null(b.call_pointer(numpy[_SET_HANDLER], PTR, state(b)["memory_handler"]))
    array, error = create(), b.array(PTR, 3)
    py("PyErr_Fetch", error, error + 1, error + 2)
    py("Py_DecRef", b.call_pointer(numpy[_SET_HANDLER], PTR, before))
    py("Py_DecRef", before)
    py("PyErr_Restore", error[0], error[1], error[2])
    return array


def new_view(base: Value, dtype: Value, *layout: Value) -> Value:
    """`layout` is the rank, shape, strides, data and flags. On failure, `b` returns null."""
    b, py = base.b, Python(base.b)
    numpy, arguments = state(b)["numpy"], (state(b)["array_type"], py.owned(dtype), *layout)
    view = py.return_if_null(
        b.call_pointer(numpy[_NEW_FROM_DESCR], PTR, *arguments, b.const(PTR, 0))
    )
    with b.if_(b.call_pointer(numpy[_SET_BASE], I32, view, py.owned(base)) < 0, rare=True):
        py.release(view)
        b.return_(0)
    return view


def wrap(array: Value) -> Value:
    """A `Tensor` that takes over our reference to `array`, or null."""
    b, py = array.b, Python(array.b)
    tensor = py("PyType_GenericAlloc", state(b)["tensor_type"], 0)
    with b.if_(tensor.eq(0), rare=True):
        py("Py_DecRef", array)
    with b.else_():
        TENSOR_OBJECT.at(tensor)["storage"] = array
    return tensor


def _memory_handler(b: Function) -> Value:
    """Our allocator in NumPy's form, so that a big result's memory comes back to be reused."""
    malloc = b.module.function("array_malloc", PTR, [PTR, I64])
    malloc.return_(allocator.acquire(malloc.arguments[1]))

    calloc = b.module.function("array_calloc", PTR, [PTR, I64, I64])
    size = calloc.arguments[1] * calloc.arguments[2]
    block = Python(calloc).return_if_null(allocator.acquire(size))
    calloc.return_(calloc.libc("memset", block, 0, size))

    realloc = b.module.function("array_realloc", PTR, [PTR, PTR, I64])
    _, old, size = realloc.arguments
    block = Python(realloc).return_if_null(allocator.acquire(size))
    with realloc.if_(old.ne(0)):
        realloc.libc("memcpy", block, old, realloc.min(size, allocator.capacity(old)))
        allocator.give_back(old)
    realloc.return_(block)

    free = b.module.function("array_free", VOID, [PTR, PTR, I64])
    allocator.give_back(free.arguments[1])

    functions = {"malloc": malloc, "calloc": calloc, "realloc": realloc, "free": free}
    handler = _HANDLER.static(b, "memory_handler")
    handler.set(version=1, **{name: b.address(function) for name, function in functions.items()})
    b.libc("memcpy", handler.field("name"), b.string("opkiln"), len("opkiln"))
    return handler.address
