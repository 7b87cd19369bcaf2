"""GPU memory in and out of other libraries with no copy: DLPack and `__cuda_array_interface__`."""

from __future__ import annotations

import ctypes
from ctypes import (
    POINTER,
    c_char_p,
    c_int32,
    c_int64,
    c_uint8,
    c_uint16,
    c_uint64,
    c_void_p,
    py_object,
)
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...ir import dtypes
from . import devices, driver, streams
from .array import DeviceArray, dense_strides
from .devices import Device
from .memory import Borrowed, Loan, Sharer, using
from .streams import LEGACY, Stream

DLPACK_CUDA = 2
_READ_ONLY, _IS_COPIED = 1, 2
#: As DLPack's `stream`: the consumer will see to the order.
_UNORDERED = -1
_Deleter = ctypes.PYFUNCTYPE(None, c_void_p)


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device_type", c_int32),
        ("device", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("offset", c_uint64),
    )


class _Managed(ctypes.Structure):
    _fields_ = (("tensor", _Tensor), ("context", c_void_p), ("deleter", _Deleter))


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("context", c_void_p),
        ("deleter", _Deleter),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


class _ExchangeApi(ctypes.Structure):
    _fields_ = (
        ("version", c_int32 * 2),
        ("older", c_void_p),
        ("allocator", c_void_p),
        ("managed_tensor_from", ctypes.PYFUNCTYPE(c_int32, py_object, POINTER(c_void_p))),
        ("conversions", c_void_p * 2),
        ("current_work_stream", ctypes.PYFUNCTYPE(c_int32, c_int32, c_int32, POINTER(c_void_p))),
    )


#: For each capsule name, its struct and the name that marks it as taken. Python keeps only a
#: pointer to a capsule's name, so these must stay alive.
_CAPSULES: dict[bytes, tuple[Any, bytes]] = {
    b"dltensor": (_Managed, b"used_dltensor"),
    b"dltensor_versioned": (_Versioned, b"used_dltensor_versioned"),
}
_name_of = ctypes.PYFUNCTYPE(c_char_p, py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename = ctypes.PYFUNCTYPE(c_int32, py_object, c_char_p)(("PyCapsule_SetName", ctypes.pythonapi))


def import_array(x: Any) -> DeviceArray:
    """Our stream waits for whatever its owner has queued for `x`."""
    return _from_dlpack(x) if hasattr(x, "__dlpack__") else _from_interface(x)


def to_dlpack(array: DeviceArray, stream: int | None, max_version: Any, is_copy: bool) -> Any:
    """The consumer's `stream` shares the memory with us until it calls the deleter."""
    if stream is not None and type(stream) is not int:
        raise TypeError(f"DLPack's stream is an integer or None, got {type(stream).__name__}")
    if stream is not None and not (stream == _UNORDERED or 0 < stream < 2**64):
        raise ValueError(
            f"DLPack does not allow stream {stream} for CUDA; 1 is the legacy default stream"
        )
    # NumPy writes the capsule, and a deleter that is safe in any thread. It never reads the memory.
    typestr = (dtypes.U16 if dtypes.is_bfloat16(array.dtype) else array.dtype).str
    interface = _layout(array) | {"data": (array.address, not array.writeable), "typestr": typestr}
    holder = SimpleNamespace(__array_interface__=interface, array=array)
    capsule = np.asarray(holder).__dlpack__(max_version=max_version)
    array.device.show_to_peers()
    if stream != _UNORDERED:
        holder.loan = Loan(array.memory, stream or LEGACY)
    managed = _struct_in(capsule)
    if is_copy and isinstance(managed, _Versioned):
        managed.flags |= _IS_COPIED
    tensor = managed.tensor
    tensor.device_type, tensor.device = DLPACK_CUDA, array.device.number
    tensor.code = dtypes.code(array.dtype) & 255
    return capsule


def to_interface(array: DeviceArray) -> dict[str, Any]:
    """The stream that it names has waited for all our work on the array."""
    array.device.show_to_peers()
    with using(array.device, written=[array.memory]) as stream:
        return _layout(array) | {"stream": stream.handle}


def _layout(array: DeviceArray) -> dict[str, Any]:
    return {
        "version": 3,
        "shape": array.shape,
        "typestr": array.dtype.str,
        "data": (array.address if array.size else 0, not array.writeable),
        "strides": None if array.is_dense else array.strides,
    }


def _struct_in(capsule: Any) -> Any:
    name = _name_of(capsule)
    if name not in _CAPSULES:
        raise ValueError(f"expected an unused DLPack capsule, got one named {name!r}")
    return _CAPSULES[name][0].from_address(_pointer_of(capsule, name))


class _Owner:
    def __init__(self, managed: Any) -> None:
        self._managed, self._address = managed, ctypes.addressof(managed)

    def __del__(self) -> None:
        if self._managed.deleter:
            self._managed.deleter(self._address)


def _from_dlpack(x: Any) -> DeviceArray:
    for bit in "conj", "neg":  # PyTorch applies these lazily, and DLPack gives only the memory.
        if getattr(x, f"is_{bit}", bool)():
            raise TypeError(f"this tensor has its {bit} bit set; pass `x.resolve_{bit}()`")
    device = devices.device(int(x.__dlpack_device__()[1]))
    table = _exchange_api_of(x)
    managed, sharer = _through_table(x, device, table) if table else _through_capsule(x, device)
    owner = _Owner(managed)
    if getattr(managed, "version", [1])[0] != 1:
        raise BufferError(f"DLPack {managed.version[0]} is newer than this opkiln knows")
    tensor = managed.tensor
    code = tensor.code + 256 * tensor.bits
    known = [dtypes.supported("bfloat16")] if code == dtypes.BF16_CODE else dtypes.SUPPORTED
    dtype = next((d for d in known if dtypes.code(d) == code and tensor.lanes == 1), None)
    if dtype is None:
        raise TypeError(f"DLPack's type {tensor.code} of {tensor.bits} bits is not supported")
    shape = tuple(tensor.shape[: tensor.rank])
    if not tensor.data and all(shape):
        raise ValueError("a tensor has no memory for its elements")
    steps = tensor.strides[: tensor.rank] if tensor.strides else dense_strides(shape, 1)
    address, strides = tensor.data + tensor.offset, tuple(x * dtype.itemsize for x in steps)
    memory, read_only = _borrow(device, owner, sharer), getattr(managed, "flags", 0) & _READ_ONLY
    return DeviceArray(device, address, dtype, shape, strides, memory, not read_only)


def _exchange_api_of(x: Any) -> _ExchangeApi | None:
    """DLPack's table of C functions, which a library keeps for as long as it is loaded."""
    capsule = getattr(type(x), "__dlpack_c_exchange_api__", None)
    address = capsule and _pointer_of(capsule, b"dlpack_exchange_api")
    while address and (table := _ExchangeApi.from_address(address)).version[0] != 1:
        address = table.older
    return table if address else None


def _through_table(x: Any, device: Device, table: _ExchangeApi) -> tuple[Any, Sharer | None]:
    """PyTorch's `__dlpack__` would refuse a tensor that is not on its own current device."""

    def sharer() -> Stream:
        table.current_work_stream(DLPACK_CUDA, device.number, ctypes.byref(handle := c_void_p()))
        return Stream(device, handle.value or LEGACY)

    table.managed_tensor_from(x, ctypes.byref(managed := c_void_p()))
    return ctypes.cast(managed, POINTER(_Versioned)).contents, sharer


def _through_capsule(x: Any, device: Device) -> tuple[Any, Sharer | None]:
    sharer = _by_interface(x, device)
    stream = _UNORDERED if sharer else streams.current(device).handle
    with device:  # A producer takes `stream` for one of the current device.
        try:
            capsule = x.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:
            capsule = x.__dlpack__(stream=stream)
    managed = _struct_in(capsule)
    _rename(capsule, _CAPSULES[_name_of(capsule)][1])
    return managed, sharer


def _from_interface(x: Any) -> DeviceArray:
    interface = x.__cuda_array_interface__
    if interface.get("mask") is not None:
        raise TypeError("a masked array would lose its mask")
    # The protocol has no spelling for bf16. This is the one that ml_dtypes gives it.
    dtype = dtypes.bfloat16() if interface["typestr"] == "<V2" else np.dtype(interface["typestr"])
    if not dtype.isnative:
        raise TypeError(f"GPU data must be little-endian, got {dtype.str}")
    (address, read_only), shape = interface["data"], tuple(map(int, interface["shape"]))
    device = devices.device(driver.device_holding(address) if address else 0)
    strides = tuple(map(int, interface.get("strides") or dense_strides(shape, dtype.itemsize)))
    dtype, memory = dtypes.supported(dtype), _borrow(device, x, _by_interface(x, device))
    return DeviceArray(device, int(address), dtype, shape, strides, memory, not read_only)


def _borrow(device: Device, owner: object, sharer: Sharer | None) -> Borrowed:
    memory = Borrowed(stream := streams.current(device), owner, sharer)
    if sharer:
        stream.wait_for(sharer())
    return memory


def _by_interface(x: Any, device: Device) -> Sharer | None:
    """It is asked afresh each time, as CuPy names whichever stream is current."""
    if getattr(x, "__cuda_array_interface__", {}).get("stream") is None:
        return None
    return lambda: Stream(device, x.__cuda_array_interface__.get("stream") or LEGACY)
