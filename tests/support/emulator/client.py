"""Just enough of a driver client to run PTX on the emulator without opkiln's runtime."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

from . import load, reports

Shape = int | tuple[int, ...]


class DriverError(Exception):
    """The message starts with the error's name, and includes the emulator's last report."""


def call(name: str, *arguments) -> None:
    """Calls the driver. An int goes as 64 bits, which suits a narrower parameter as well."""
    values = [ctypes.c_uint64(x) if isinstance(x, int) else x for x in arguments]
    if code := getattr(load(), name)(*values):
        text = ctypes.c_char_p()
        load().cuGetErrorName(code, ctypes.byref(text))
        raise DriverError("\n".join([f"{text.value.decode()} from {name}", *reports()[-1:]]))


def get(name: str, *arguments) -> int:
    """Calls a function whose first parameter receives its result."""
    result = ctypes.c_uint64()
    call(name, ctypes.byref(result), *arguments)
    return result.value


@contextmanager
def context(device: int = 0) -> Iterator[int]:
    call("cuInit", 0)
    handle = get("cuDevicePrimaryCtxRetain", device)
    call("cuCtxPushCurrent_v2", handle)
    try:
        yield handle
    finally:
        get("cuCtxPopCurrent_v2")
        call("cuDevicePrimaryCtxRelease_v2", device)


def function(ptx: str, name: str) -> int:
    return get("cuModuleGetFunction", get("cuModuleLoadData", ptx.encode()), name.encode())


def launch(kernel: int, grid: Shape, block: Shape, *arguments, shared=0, stream=0) -> None:
    """Arguments are NumPy scalars, or ints for pointers and 64-bit integers."""
    values = [np.array(x) for x in arguments]
    pointers = (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values))
    call("cuLaunchKernel", kernel, *_triple(grid), *_triple(block), shared, stream, pointers, None)


def run(kernel: int, grid: Shape, block: Shape, *arguments, shared=0) -> None:
    """Launches and waits. Each array is copied to the device first, and back afterwards."""
    with ExitStack() as stack:
        values = [
            stack.enter_context(_on_device(x)) if isinstance(x, np.ndarray) else x
            for x in arguments
        ]
        launch(kernel, grid, block, *values, shared=shared)
        call("cuCtxSynchronize")


@contextmanager
def _on_device(array: np.ndarray) -> Iterator[int]:
    if not array.flags.c_contiguous:
        raise ValueError("arrays must be contiguous")
    address = get("cuMemAlloc_v2", array.nbytes)
    call("cuMemcpyHtoD_v2", address, array.ctypes.data, array.nbytes)
    yield address
    call("cuMemcpyDtoH_v2", array.ctypes.data, address, array.nbytes)
    call("cuMemFree_v2", address)


def _triple(shape: Shape) -> tuple[int, ...]:
    return (shape, 1, 1) if isinstance(shape, int) else (*shape, 1, 1)[:3]
