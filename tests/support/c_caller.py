"""The C ABI, declared from docs/artifacts.md and not from opkiln's own definitions."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_char, c_char_p, c_int32, c_int64, c_void_p

import numpy as np

F32, I64 = 2 + 256 * 32, 0 + 256 * 64
Task = CFUNCTYPE(None, c_void_p, c_int64, c_int64)
CALLBACKS = {
    "allocate": CFUNCTYPE(c_void_p, c_void_p, c_int64),
    "release": CFUNCTYPE(None, c_void_p, c_void_p),
    "allocate_result": CFUNCTYPE(c_void_p, c_void_p, c_int32, c_int32, c_int32, POINTER(c_int64)),
    "parallel_for": CFUNCTYPE(None, c_void_p, Task, c_void_p, c_int64),
}


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("rank", c_int32),
        ("dtype", c_int32),
    )


class Context(ctypes.Structure):
    _fields_ = (
        ("version", c_int32),
        ("cpu_level", c_int32),
        *CALLBACKS.items(),
        ("message", c_char_p),
        ("text", c_char * 512),
    )


class Caller:
    """What a C program brings: memory, and a loop over tasks, which this one runs backwards."""

    def __init__(self, path, has_memory=True):
        self.library, self.has_memory = ctypes.CDLL(str(path)), has_memory
        self.scratch, self.results, self.allocations, self.tasks = {}, {}, 0, 0
        self.context = Context(1, 0, *(kind(getattr(self, n)) for n, kind in CALLBACKS.items()))

    def allocate(self, _, size):
        block, self.allocations = np.empty(size + 1, np.uint8), self.allocations + 1
        self.scratch[block.ctypes.data] = block
        return block.ctypes.data

    def release(self, _, address):
        del self.scratch[address]

    def allocate_result(self, _, index, dtype, rank, shape):
        self.results[index] = np.empty(shape[:rank], {F32: "f4", I64: "i8"}[dtype])
        return self.results[index].ctypes.data if self.has_memory else None

    def parallel_for(self, _, task, data, count):
        self.tasks += count
        for number in reversed(range(count)):
            task(data, number, count)

    def call(self, symbol, *arrays):
        tensors = (Tensor * len(arrays))()
        for n, x in enumerate(arrays):
            shape, strides = ((c_int64 * x.ndim)(*sizes) for sizes in (x.shape, x.strides))
            tensors[n] = Tensor(
                x.ctypes.data, shape, strides, x.ndim, F32 if x.dtype == "f4" else I64
            )
        return self.library[symbol](ctypes.byref(self.context), tensors)
