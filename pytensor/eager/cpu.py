"""Eager use on the CPU. Storage is an ndarray, and elementwise work goes block by block."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from ...aot.runtime import native
from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.expr import Size
from ...ir.scalar import REDUCTIONS, SCALAR_OPS, sum_dtype
from ...ir.shapes import Shape
from ..core.array import Array
from ..core.memory_order import inverse
from . import shards, tapes
from .halves import EagerWithHalves
from .primitives import Data, require_addressable, stored, wrap

#: A view is reduced in place if each call of a kernel gets this many elements, and each pass down
#: columns this many bytes of a row. With fewer, a copy is faster.
_MIN_ELEMENTS, _MIN_ROW_BYTES = 64, 128
#: To copy a smaller view takes less time than to plan how not to.
_MIN_SIZE = 1 << 14
#: The extremes of shorter rows are sooner found down the columns of a copy.
_MIN_SEARCHED = 8


class EagerCpu(EagerWithHalves):
    name = "cpu"

    def adopt(self, x: Array) -> Array:
        data = stored(x)
        if isinstance(data, np.ndarray):
            return x
        return wrap(stored(x._backend.contiguous(x, copy=False)).download())

    def constant(self, value: Data) -> Array:
        if tape := tapes.current.get():
            tape.constant(value)
        return wrap(value.view())

    def number(self, value: complex, dtype: DType) -> Array:
        array = np.array(value, dtype)
        if tape := tapes.current.get():
            tape.number(value, array)
        return wrap(array)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        require_addressable(shape, dtype)
        return wrap(tapes.call(np.zeros, shape, dtype))

    def is_inside(self, index: Array, size: Size) -> bool:
        if not isinstance(size, int) or not size:
            return False
        flat = self._reshaped(data := stored(index), (data.size,))
        return bool(tapes.call(bool, self._run("indices", "inside", dtypes.I64, flat, size)))

    def copy(self, source: Data, out: Data) -> Data:
        kernel = 0 if source.dtype == out.dtype else _converter(source.dtype, out.dtype)
        _apply(kernel, 0, out, [source], [source.dtype])
        return out

    _data = staticmethod(stored)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Data:
        return tapes.call(native.empty, dtypes.code(dtype), *shape)

    def _broadcast(self, data: Data, shape: tuple[int, ...]) -> Data:
        return np.broadcast_to(data, shape)

    def _is_dense(self, data: Data) -> bool:
        return bool(data.flags.c_contiguous)

    def _restrided(self, data: Data, shape: Sequence[int], strides: Sequence[int]) -> Data:
        words = np.lib.stride_tricks.as_strided(data.view(f"V{data.itemsize}"), shape, strides)
        return words.view(data.dtype)  # bf16 would not come through as itself.

    def _read_only(self, data: Data) -> Data:
        view = data.view()
        view.flags.writeable = False
        return view

    def _run(self, shard: str, form: str, dtype: DType, *arguments: Any) -> Any:
        result = tapes.call(shards.kernel(shard, form, dtype), *arguments)
        if (tape := tapes.current.get()) and shards.is_sized_by_data(shard, form, dtype):
            tape.close(result if isinstance(result, tuple) else [result])
        return result

    def _ends_run(self, data: Data, first: int, end: int) -> bool:
        """The rows of a crop are reduced where they lie, and then their results."""
        if not _is_worth_planning(data):
            return False
        run, longer = (_collapsed(*_of_axes(data, range(n, end))) for n in (first, first - 1))
        return len(run) == 1 < len(longer) and run[0] >= _MIN_ELEMENTS

    def _reduce_run(self, fn: str, data: Data, first: int, end: int) -> Data:
        """A view with a dense axis is read in its own memory order, with no copy."""
        reduced = range(first, end)
        if not _is_worth_planning(data) or len(_collapsed(*_of_axes(data, reduced))) != 1:
            return super()._reduce_run(fn, data, first, end)
        others = [*range(first), *range(end, data.ndim)]
        # A broadcast axis goes outermost.
        kept = sorted(others, key=lambda axis: -abs(data.strides[axis] or data.nbytes))
        shape, strides = _of_axes(data, kept)
        runs, length = _collapsed(shape, strides), prod(data.shape[first:end])
        view = data.transpose(*kept, *reduced).reshape(*runs, length, copy=False)
        if (result := self._reduce_last_axis(fn, view)) is None:
            return super()._reduce_run(fn, data, first, end)
        result = result.reshape(shape).transpose(inverse(tuple(map(others.index, kept))))
        return result if self._is_dense(result) else self._cast(result, result.dtype)

    def _reduce_last_axis(self, fn: str, view: Data) -> Data | None:
        """None if a copy would be faster."""
        *runs, length = view.shape
        by_rows = view.strides[-1] == view.itemsize
        if not by_rows and (not runs or view.strides[-2] != view.itemsize):
            return None
        if by_rows and length < _MIN_SEARCHED and fn not in ("sum", "prod"):
            return None
        if by_rows and len(runs) <= 1:
            return self._run(fn, "rows", view.dtype, view.reshape(-1, length))
        if not by_rows and len(runs) <= 2:
            return self._run(fn, "columns", view.dtype, view.reshape(-1, runs[-1], length).mT)
        is_narrow = not by_rows and runs[-1] * view.itemsize < _MIN_ROW_BYTES
        if is_narrow or runs[-1] * length < _MIN_ELEMENTS:
            return None
        dtype = sum_dtype(view.dtype) if fn in ("sum", "prod") else view.dtype
        out = self._empty(tuple(runs), REDUCTIONS[fn].result(dtype))
        kernel = shards.address(fn, view.dtype, "rows" if by_rows else "columns")
        tapes.call(native.reduce, kernel, out, view)
        return out

    def _map(
        self, fn: str, wanted: Sequence[DType], shape: tuple[int, ...], arrays: Sequence[Data]
    ) -> Data:
        out = self._empty(shape, SCALAR_OPS[fn].result(wanted))
        _apply(shards.address(fn, wanted[-1]), SCALAR_OPS[fn].cost, out, arrays, wanted)
        return out


def _is_worth_planning(data: Data) -> bool:
    return data.size >= _MIN_SIZE and not data.flags.c_contiguous and data.itemsize in data.strides


def _of_axes(data: Data, axes: Sequence[int]) -> tuple[list[int], list[int]]:
    return [data.shape[axis] for axis in axes], [data.strides[axis] for axis in axes]


def _collapsed(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The shape in which neighbours that one stride walks have become one axis."""
    sizes: list[int] = []
    last = None
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            sizes.append(sizes.pop() * size if last == size * stride else size)
            last = stride
    return sizes


def _apply(
    kernel: int, cost: int, out: Data, arrays: Sequence[Data], wanted: Sequence[DType]
) -> None:
    operands: list[Any] = []
    for array, dtype in zip(arrays, wanted, strict=True):
        converter = 0 if array.dtype == dtype else _converter(array.dtype, dtype)
        operands += array, converter, dtypes.code(dtype)
    tapes.call(native.apply, kernel, cost, False, out, *operands)


def _converter(source: DType, target: DType) -> int:
    return shards.address(shards.op_name("to", target), source)
