"""Another library on the GPU, which has streams and arrays of its own. It needs only the driver."""

import ctypes
from contextlib import contextmanager
from ctypes import POINTER, byref, c_int32, c_uint64, c_void_p
from functools import cache

import numpy as np

import opkiln.pytensor as pt
from opkiln.aot.cuda import exchange

_NON_BLOCKING, _GLOBAL, _AUTO_FREE_ON_LAUNCH = 1, 0, 1


@cache
def _driver():
    driver = ctypes.CDLL("libcuda.so.1")
    assert driver.cuInit(0) == 0
    return driver


def call(name, *arguments, device=0):
    driver, context = _driver(), c_void_p()
    driver.cuDevicePrimaryCtxRetain(byref(context), device)
    driver.cuCtxPushCurrent_v2(context)
    result = getattr(driver, name)(*(c_uint64(x) if type(x) is int else x for x in arguments))
    driver.cuCtxPopCurrent_v2(byref(context))
    assert result == 0, f"{name} gives {result}"


def get(name, *arguments, device=0):
    call(name, byref(answer := c_uint64()), *arguments, device=device)
    return answer.value


class Stream:
    """As PyTorch's side streams, it does not wait for the default one."""

    def __init__(self, flags=_NON_BLOCKING, device=0):
        self.handle, self.device = get("cuStreamCreate", flags, device=device), device

    def __cuda_stream__(self):
        return 0, self.handle

    def call(self, name, *arguments):
        call(name, *arguments, self.handle, device=self.device)

    def fill(self, address, byte, size):
        self.call("cuMemsetD8Async", address, byte, size)

    def read(self, address, size):
        out = np.empty(size, np.uint8)
        self.call("cuMemcpyDtoHAsync_v2", out.ctypes.data, address, size)
        self.synchronize()
        return out.tolist()

    def synchronize(self):
        self.call("cuStreamSynchronize")

    def destroy(self):
        self.call("cuStreamDestroy_v2")

    @contextmanager
    def capturing(self):
        """Yields what will launch the graph, which is instantiated as PyTorch's are."""
        graph, instances = c_void_p(), []
        call("cuStreamBeginCapture_v2", self.handle, _GLOBAL)
        try:
            yield lambda: self.call("cuGraphLaunch", *instances)
        finally:
            call("cuStreamEndCapture", self.handle, byref(graph))
        instances.append(get("cuGraphInstantiateWithFlags", graph, _AUTO_FREE_ON_LAUNCH))


class Bytes:
    """An array that offers `__cuda_array_interface__`, and is freed on its stream when it dies."""

    def __init__(self, stream, byte, size=4, names_stream=True):
        self.stream, self.size, self._names_stream = stream, size, names_stream
        self.address = get("cuMemAllocAsync", size, stream.handle, device=stream.device)
        self.fill(byte)

    def __del__(self):
        self.stream.call("cuMemFreeAsync", self.address)

    @property
    def __cuda_array_interface__(self):
        layout = {"version": 3, "shape": (self.size,), "typestr": "|u1"}
        stream = self.stream.handle if self._names_stream else None
        return layout | {"data": (self.address, False), "stream": stream}

    def fill(self, byte):
        self.stream.fill(self.address, byte, self.size)

    def read(self):
        return self.stream.read(self.address, self.size)


@ctypes.CFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))
def _current_work_stream(kind, device, out):
    out[0] = TorchLike.current.handle
    return 0


@ctypes.CFUNCTYPE(c_int32, ctypes.py_object, POINTER(c_void_p))
def _managed_tensor_from(x, out):
    capsule = pt.asarray(x.bytes).__dlpack__(stream=-1, max_version=(1, 0))
    out[0] = ctypes.addressof(exchange._struct_in(capsule))
    return exchange._rename(capsule, _USED)


_GIVEN = [ctypes.cast(x, c_void_p).value for x in (_managed_tensor_from, _current_work_stream)]
#: A DLPackExchangeAPI of version 1.2, with only those two functions.
_TABLE = (c_uint64 * 7)(1 | 2 << 32, 0, 0, _GIVEN[0], 0, 0, _GIVEN[1])
_USED = b"used_dltensor_versioned"
_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)


class TorchLike:
    """As a PyTorch tensor that is not on its current device, it speaks only DLPack's C table."""

    __dlpack_c_exchange_api__ = _new_capsule(_TABLE, _NAME, None)
    current: Stream

    def __init__(self, stream, byte):
        TorchLike.current = stream
        self.bytes = Bytes(stream, byte, names_stream=False)
        self.fill, self.read = self.bytes.fill, self.bytes.read

    def __dlpack_device__(self):
        return 2, self.bytes.stream.device

    def __dlpack__(self, **options):
        raise BufferError("Can't export tensors on a different CUDA device index")
