"""The NVIDIA driver and its devices. All our work goes to a device's legacy default stream."""

from __future__ import annotations

import ctypes
import os
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from ...ir.errors import DeviceError

#: Kernels are compiled by CUDA 13, which needs a driver of its own generation, and Turing or later.
OLDEST_DRIVER, OLDEST_CAPABILITY = 13000, (7, 5)
#: How DLPack and `__cuda_array_interface__` name the legacy default stream.
OUR_STREAM = 1

_OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_MAJOR, _MINOR, _HAS_POOLS = 75, 76, 115
_RELEASE_THRESHOLD, _POINTER_DEVICE, _NO_TIMING = 4, 9, 2


@cache
def _library() -> tuple[ctypes.CDLL, int]:
    """The driver, and the process that started it."""
    try:
        library = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise DeviceError(
            f"CUDA needs the NVIDIA driver, which is not installed: {error}"
        ) from None
    if (found := _version(library)) < OLDEST_DRIVER:
        raise DeviceError(
            f"the NVIDIA driver is too old: it supports CUDA {_dotted(found)}, and opkiln needs "
            f"{_dotted(OLDEST_DRIVER)} (driver 580) or later"
        )
    if (result := library.cuInit(0)) == _NO_DEVICE:
        raise DeviceError("the NVIDIA driver finds no CUDA device; is CUDA_VISIBLE_DEVICES set?")
    _check(library, "cuInit", result)
    return library, os.getpid()


def check_process() -> None:
    if _library()[1] != os.getpid():
        raise DeviceError("CUDA cannot be used after a fork; start the process with `spawn`")


def call(name: str, *arguments: Any) -> None:
    check_process()
    library = _library()[0]
    _check(library, name, getattr(library, name)(*arguments))


def _check(library: ctypes.CDLL, name: str, result: int) -> None:
    if result:
        library.cuGetErrorName(result, byref(text := ctypes.c_char_p()))
        cause = text.value.decode() if text.value else f"error {result}"
        if result == _OUT_OF_MEMORY:
            raise MemoryError(f"the GPU is out of memory ({name}: {cause})")
        raise DeviceError(f"the CUDA driver failed: {name}: {cause}")


def _get(kind: Any, name: str, *arguments: Any) -> int:
    """Call a function whose first parameter receives its answer."""
    call(name, byref(answer := kind()), *arguments)
    return int(answer.value or 0)


def _version(library: ctypes.CDLL) -> int:
    library.cuDriverGetVersion(byref(version := c_int()))
    return version.value


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def driver_version() -> str:
    return _dotted(_version(_library()[0]))


def device_count() -> int:
    return _get(c_int, "cuDeviceGetCount")


def describe(number: int) -> tuple[str, tuple[int, int], int]:
    """A device's name, compute capability and bytes of memory. This makes no context."""
    handle, name = _get(c_int, "cuDeviceGet", number), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), handle)
    major, minor = (_get(c_int, "cuDeviceGetAttribute", n, handle) for n in (_MAJOR, _MINOR))
    return name.value.decode(), (major, minor), _get(c_size_t, "cuDeviceTotalMem_v2", handle)


def device_holding(address: int) -> int:
    return _get(c_int, "cuPointerGetAttribute", _POINTER_DEVICE, c_void_p(address))


class Device:
    """Use `device(number)`. As a context manager, it makes the primary context current."""

    def __init__(self, number: int) -> None:
        if not 0 <= number < (count := device_count()):
            raise DeviceError(f"there is no device cuda:{number}; the driver finds {count}")
        self.number, handle = number, _get(c_int, "cuDeviceGet", number)
        name, capability, memory = describe(number)
        if capability < OLDEST_CAPABILITY or not _get(
            c_int, "cuDeviceGetAttribute", _HAS_POOLS, handle
        ):
            raise DeviceError(
                f"{self} ({name}) is not supported: opkiln needs compute capability 7.5 or later, "
                "and stream-ordered memory pools"
            )
        self.context = _get(c_void_p, "cuDevicePrimaryCtxRetain", handle)
        with self:
            # A CUmemPoolProps for pinned memory on this device. The pool is our own, so its
            # threshold changes nobody else's. It keeps at most a quarter of the GPU when idle.
            self.pool = _get(c_void_p, "cuMemPoolCreate", (c_int * 22)(1, 0, 1, number))
            call(
                "cuMemPoolSetAttribute",
                c_void_p(self.pool),
                _RELEASE_THRESHOLD,
                byref(c_size_t(memory // 4)),
            )

    def __str__(self) -> str:
        return f"cuda:{self.number}"

    def __enter__(self) -> None:
        call("cuCtxPushCurrent_v2", c_void_p(self.context))

    def __exit__(self, *_: object) -> None:
        call("cuCtxPopCurrent_v2", byref(c_void_p()))

    def allocate(self, size: int) -> int:
        with self:
            return _get(
                c_void_p,
                "cuMemAllocFromPoolAsync",
                c_size_t(max(size, 1)),
                c_void_p(self.pool),
                None,
            )

    def free(self, address: int) -> None:
        with self:
            call("cuMemFreeAsync", c_void_p(address), None)

    def copy(self, direction: str, target: int, source: int, size: int) -> None:
        """`direction` is "HtoD" or "DtoH". Host memory is free again as soon as this returns."""
        if size:
            with self:
                call(f"cuMemcpy{direction}_v2", c_void_p(target), c_void_p(source), c_size_t(size))

    def order(self, first: int, then: int) -> None:
        """Make the stream `then` wait for what the stream `first` has been given so far."""
        with self:
            event = c_void_p(_get(c_void_p, "cuEventCreate", _NO_TIMING))
            try:
                call("cuEventRecord", event, c_void_p(first))
                call("cuStreamWaitEvent", c_void_p(then), event, 0)
            finally:
                call("cuEventDestroy_v2", event)


_devices: dict[int, Device] = {}


def device(number: int) -> Device:
    return _devices.get(number) or _devices.setdefault(number, Device(number))
