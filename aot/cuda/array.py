"""Arrays in GPU memory. Their views work as NumPy's do, so eager code can treat both alike."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from ...ir.dtypes import DType, real_part
from .driver import Device


class Allocation:
    """Memory from a device's pool. It goes back in stream order, so nothing waits for it."""

    def __init__(self, device: Device, address: int) -> None:
        self.device, self.address = device, address

    def __del__(self) -> None:
        # After a fork, a fault or the driver's shutdown, there is nothing left to free.
        with contextlib.suppress(Exception):
            self.device.free(self.address)


@dataclass(frozen=True, eq=False)
class DeviceArray:
    device: Device
    address: int
    dtype: DType
    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    #: What keeps the memory alive.
    owner: object
    writeable: bool = True

    @staticmethod
    def dense(memory: Allocation, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
        strides = dense_strides(shape, dtype.itemsize)
        return DeviceArray(memory.device, memory.address, dtype, shape, strides, memory)

    @staticmethod
    def empty(device: Device, dtype: DType, shape: tuple[int, ...]) -> DeviceArray:
        if (size := prod(shape) * dtype.itemsize) >= 2**63:
            raise ValueError(f"a tensor of shape {shape} is too big")
        return DeviceArray.dense(Allocation(device, device.allocate(size)), dtype, shape)

    @staticmethod
    def upload(device: Device, dense: Any) -> DeviceArray:
        array = DeviceArray.empty(device, dense.dtype, dense.shape)
        device.copy("HtoD", array.address, dense.ctypes.data, dense.nbytes)
        return array

    def download(self) -> Any:
        """The elements of a dense array, once the work queued before has finished."""
        assert self.is_dense
        array = np.empty(self.shape, self.dtype)
        self.device.copy("DtoH", array.ctypes.data, self.address, array.nbytes)
        return array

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
