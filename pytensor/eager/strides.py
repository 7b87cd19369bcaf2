"""How a tensor's storage lies in memory, and views of it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeAlias

from ...ir.shapes import inverse
from ..core.memory_order import Order

#: A Tensor's storage: an ndarray, or a DeviceArray, whose views work in the same way.
Data: TypeAlias = Any


def runs(data: Data, axes: Iterable[int]) -> list[int]:
    """The sizes of `axes`, where neighbours that one stride walks have become one axis."""
    sizes: list[int] = []
    last = None
    for size, stride in ((data.shape[axis], data.strides[axis]) for axis in axes):
        if size != 1:
            sizes.append(sizes.pop() * size if last == size * stride else size)
            last = stride
    return sizes


def is_one_run(data: Data, axes: Iterable[int]) -> bool:
    return len(runs(data, axes)) <= 1


def outermost_first(data: Data, axes: Iterable[int]) -> list[int]:
    """A broadcast axis goes outermost."""
    return sorted(axes, key=lambda axis: (data.strides[axis] != 0, -abs(data.strides[axis])))


def overlaps_itself(data: Data) -> bool:
    """Whether it may, as some stride falls within the extent of the smaller ones."""
    extent = data.itemsize
    for stride, size in sorted(zip(map(abs, data.strides), data.shape, strict=True)):
        if size > 1 and stride < extent:
            return True
        extent += stride * (size - 1)
    return False


def is_aligned(array: Data) -> bool:
    return not any(n % array.itemsize for n in (array.ctypes.data, *array.strides))


def has_dense_rows(array: Data) -> bool:
    return is_aligned(array) and (array.shape[-1] == 1 or array.strides[-1] == array.itemsize)


def has_dense_columns(data: Data) -> bool:
    return bool(data.strides[-2] == data.itemsize != data.strides[-1])


def along(data: Data, axis: int, *bounds: Any) -> Data:
    return data[(slice(None),) * axis + (slice(*bounds),)]


def first_along(data: Data, axes: Iterable[int]) -> Data:
    for axis in axes:
        data = along(data, axis, 1)
    return data


def unbroadcast(data: Data) -> Data:
    return first_along(data, (axis for axis, stride in enumerate(data.strides) if not stride))


def ascending(data: Data, axes: Iterable[int]) -> Data:
    """With those of `axes` reversed that go down in memory."""
    for axis in axes:
        data = along(data, axis, None, None, -1) if data.strides[axis] < 0 else data
    return data


def restored(dense: Data, shape: tuple[int, ...], order: Order) -> Data:
    """A view with `shape`, of elements that were computed with its axes in `order`."""
    return dense.reshape(tuple(shape[axis] for axis in order)).transpose(inverse(order))
