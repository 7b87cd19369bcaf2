"""Arrays in GPU memory. Their views work as NumPy's do, so eager code can treat both alike."""

from __future__ import annotations

from ctypes import c_size_t, c_void_p
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ...ir.dtypes import DType, real_part
from ...ir.errors import DeviceError
from ..runtime import native
from . import driver, streams
from .devices import Device
from .memory import Memory, take, using


@dataclass(eq=False)
class DeviceArray(native.DeviceArrayBase):
    """It never changes. The native runtime holds its fields, and makes these too."""

    __slots__ = ()

    device: Device
    address: int
    dtype: DType
    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    memory: Memory
    writeable: bool

    @staticmethod
    def empty(device: Device, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
        if (size := prod(shape) * dtype.itemsize) >= 2**63:
            raise ValueError(f"a tensor of shape {shape} is too big")
        capture = (stream := streams.current(device)).capture()
        memory = Memory(stream, device.allocate(size, stream), capture)
        strides = dense_strides(shape, dtype.itemsize)
        return DeviceArray(device, memory.address, dtype, shape, strides, memory, True)

    @staticmethod
    def upload(device: Device, dense: Any) -> DeviceArray:
        array = DeviceArray.empty(device, dense.dtype, dense.shape)
        array._exchange_with_host("HtoD", array.address, dense.ctypes.data)
        return array

    def download(self) -> Any:
        """The elements of a dense array, once the work queued before has finished."""
        assert self.is_dense
        array = np.empty(self.shape, self.dtype)
        self._exchange_with_host("DtoH", array.ctypes.data, self.address)
        return array

    def _exchange_with_host(self, direction: str, target: int, source: int) -> None:
        if not self.size:
            return
        with using(self.device, [self.memory]) as stream, self.device:
            if stream.capture():
                raise DeviceError("a CUDA graph cannot capture a copy to or from the CPU")
            size, handle = c_size_t(self.size * self.itemsize), c_void_p(stream.handle)
            name = f"cuMemcpy{direction}Async_v2"
            driver.call(name, c_void_p(target), c_void_p(source), size, handle)
            driver.call("cuStreamSynchronize", handle)
        self.device.let_go()

    def copied_to(self, device: Device) -> DeviceArray:
        """A dense array on another GPU. The host does not wait."""
        assert self.is_dense
        copy = DeviceArray.empty(device, self.dtype, self.shape)
        if self.size:
            self.device.show_to_peers()
            ends = copy.address, device.context, self.address, self.device.context
            with using(device, [self.memory]) as stream, device:
                size, handle = c_size_t(self.size * self.itemsize), c_void_p(stream.handle)
                driver.call("cuMemcpyPeerAsync", *map(c_void_p, ends), size, handle)
        return copy

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def is_dense(self) -> bool:
        steps = zip(self.shape, self.strides, dense_strides(self.shape, self.itemsize), strict=True)
        return not self.size or all(size == 1 or own == dense for size, own, dense in steps)

    def may_overlap(self, other: DeviceArray) -> bool:
        (low, high), (other_low, other_high) = self._byte_bounds(), other._byte_bounds()
        return bool(self.size and other.size) and low < other_high and other_low < high

    def _byte_bounds(self) -> tuple[int, int]:
        reaches = [(size - 1) * step for size, step in zip(self.shape, self.strides, strict=True)]
        low, high = (self.address + sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return low, high + self.itemsize

    def __getitem__(self, slices: tuple[slice, ...]) -> DeviceArray:
        address, shape, strides = self.address, list(self.shape), list(self.strides)
        for axis, item in enumerate(slices):
            taken = range(shape[axis])[item]
            address += taken.start * strides[axis] if taken else 0
            shape[axis], strides[axis] = len(taken), strides[axis] * taken.step
        return replace(self, address=address, shape=tuple(shape), strides=tuple(strides))

    def transpose(self, axes: tuple[int, ...]) -> DeviceArray:
        shape, strides = (
            tuple(sizes[axis] for axis in axes) for sizes in (self.shape, self.strides)
        )
        return replace(self, shape=shape, strides=strides)

    def view(self, dtype: DType | None = None) -> DeviceArray:
        return self if dtype is None else replace(self, dtype=dtype)

    @property
    def real(self) -> DeviceArray:
        """Of complex numbers."""
        return self.view(real_part(self.dtype))

    @property
    def imag(self) -> DeviceArray:
        return replace(self.real, address=self.address + self.itemsize // 2)

    def broadcast_to(self, shape: tuple[int, ...]) -> DeviceArray:
        if shape == self.shape:
            return self
        own = [
            0 if size == 1 else step for size, step in zip(self.shape, self.strides, strict=True)
        ]
        return replace(
            self, shape=shape, strides=(*[0] * (len(shape) - self.ndim), *own), writeable=False
        )

    def reshape(self, shape: tuple[int, ...], copy: bool = False) -> DeviceArray:
        """Always a view; a ValueError if there is none."""
        if self.is_dense:
            return replace(self, shape=shape, strides=dense_strides(shape, self.itemsize))
        runs, strides = merged_axes(self.shape, [self.strides]), list[int]()
        left = step = 1
        for size in reversed(shape):
            if left == 1 and size != 1:
                left, (step,) = runs.pop()
            if left % size:
                raise ValueError("this reshape needs a copy")
            strides.append(step)
            left, step = left // size, step * size
        return replace(self, shape=shape, strides=tuple(reversed(strides)))


def dense_strides(shape: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
    return tuple(prod(shape[axis + 1 :]) * itemsize for axis in range(len(shape)))


def merged_axes(
    shape: tuple[int, ...], strides: list[tuple[int, ...]]
) -> list[tuple[int, list[int]]]:
    """The fewest axes that walk several arrays of one shape: each one's size, and its strides."""
    runs: list[tuple[int, list[int]]] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size != 1:
            joins = runs and runs[-1][1] == [step * size for step in steps]
            runs.append((size * runs.pop()[0] if joins else size, steps))
    return runs


native.adopt_cuda(DeviceArray, Memory, streams.current, take, Memory.free)
