"""The NVIDIA driver, and what it says of devices."""

from __future__ import annotations

import ctypes
import os
import sys
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

from ...ir.errors import DeviceError
from ...ir.systems import SYSTEMS
from .. import settings

#: Kernels are compiled by CUDA 13, which needs a driver of its own generation, and Turing or later.
OLDEST_DRIVER, OLDEST_CAPABILITY = 13000, (7, 5)

_OUT_OF_MEMORY, _NO_DEVICE = 2, 100
_MAJOR, _MINOR, _POINTER_DEVICE = 75, 76, 9

#: Whether this is the child of a process that had started the driver.
has_forked = False


@cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(SYSTEMS[settings.system()].cuda_driver)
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
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=_note_fork)
    return library


def _note_fork() -> None:
    global has_forked
    has_forked = True


def fork_error() -> DeviceError:
    return DeviceError("CUDA cannot be used after a fork; start the process with `spawn`")


def call(name: str, *arguments: Any, unless: int = 0) -> bool:
    """Whether it succeeds. Any failure but `unless` is raised."""
    if has_forked:
        raise fork_error()
    if (result := getattr(_library(), name)(*arguments)) != unless:
        _check(_library(), name, result)
    return not result


def _check(library: ctypes.CDLL, name: str, result: int) -> None:
    if result:
        library.cuGetErrorName(result, byref(text := ctypes.c_char_p()))
        cause = text.value.decode() if text.value else f"error {result}"
        if result == _OUT_OF_MEMORY:
            raise MemoryError(f"the GPU is out of memory ({name}: {cause})")
        raise DeviceError(f"the CUDA driver failed: {name}: {cause}")


def get(kind: Any, name: str, *arguments: Any) -> int:
    """Call a function whose first parameter receives its answer."""
    call(name, byref(answer := kind()), *arguments)
    return int(answer.value or 0)


def _version(library: ctypes.CDLL) -> int:
    library.cuDriverGetVersion(byref(version := c_int()))
    return version.value


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def driver_version() -> str:
    return _dotted(_version(_library()))


def device_count() -> int:
    return get(c_int, "cuDeviceGetCount")


def describe(number: int) -> tuple[str, tuple[int, int], int]:
    """A device's name, compute capability and bytes of memory. This makes no context."""
    handle, name = get(c_int, "cuDeviceGet", number), ctypes.create_string_buffer(256)
    call("cuDeviceGetName", name, len(name), handle)
    major, minor = (get(c_int, "cuDeviceGetAttribute", n, handle) for n in (_MAJOR, _MINOR))
    return name.value.decode(), (major, minor), get(c_size_t, "cuDeviceTotalMem_v2", handle)


def device_holding(address: int) -> int:
    return get(c_int, "cuPointerGetAttribute", _POINTER_DEVICE, c_void_p(address))
