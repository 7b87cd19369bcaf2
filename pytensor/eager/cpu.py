"""Eager use on the CPU. Storage is an ndarray, and elementwise work goes block by block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ...aot.runtime import native
from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.scalar import SCALAR_OPS
from ..core.array import Array
from . import shards
from .forms import NESTED_DTYPES, NESTED_REDUCTIONS
from .halves import EagerWithHalves
from .primitives import Data, stored, wrap

#: As for compiled ops: the work in one task, the most tasks, and results too big for the cache.
_GRAIN, _MAX_TASKS, _STREAMED_BYTES = 1 << 17, 256, 12 << 20


class EagerCpu(EagerWithHalves):
    name = "cpu"

    def adopt(self, x: Array) -> Array:
        data = stored(x)
        if isinstance(data, np.ndarray):
            return x
        return wrap(stored(x._backend.contiguous(x, copy=False)).download())

    def copy(self, source: Data, out: Data) -> Data:
        kernel = 0 if source.dtype == out.dtype else _converter(source.dtype, out.dtype)
        _apply(kernel, 0, out, [source], [source.dtype])
        return out

    _data = staticmethod(stored)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Data:
        return native.empty(dtypes.code(dtype), *shape)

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
        return shards.kernel(shard, form, dtype)(*arguments)

    def _by_form(self, shard: str, data: Data, first: int, end: int, *more: Data) -> Data:
        """The rows of a cropped tensor are reduced where they lie."""
        has_form = shard in NESTED_REDUCTIONS and data.dtype in NESTED_DTYPES
        if has_form and 1 < first == data.ndim - 1 and not data.flags.c_contiguous:
            outer = _merged(data.shape[:first], data.strides[:first])
            if 1 < len(outer) <= 3:
                rows = data.reshape((*[1] * (3 - len(outer)), *outer, data.shape[-1]), copy=False)
                return self._run(shard, "nested", data.dtype, rows)
        return super()._by_form(shard, data, first, end, *more)

    def _map(
        self, fn: str, wanted: Sequence[DType], shape: tuple[int, ...], arrays: Sequence[Data]
    ) -> Data:
        out = self._empty(shape, SCALAR_OPS[fn].result(wanted))
        _apply(shards.address(fn, wanted[-1]), SCALAR_OPS[fn].cost, out, arrays, wanted)
        return out


def _merged(shape: Sequence[int], strides: Sequence[int]) -> list[int]:
    """The shape in which neighbours that one stride walks have become one axis."""
    merged: list[int] = []
    last = None
    for size, stride in zip(shape, strides, strict=True):
        if size != 1:
            merged.append(merged.pop() * size if last == size * stride else size)
            last = stride
    return merged


def _apply(
    kernel: int, cost: int, out: Data, arrays: Sequence[Data], wanted: Sequence[DType]
) -> None:
    operands: list[Any] = []
    for array, dtype in zip(arrays, wanted, strict=True):
        converter = 0 if array.dtype == dtype else _converter(array.dtype, dtype)
        operands += array, converter, dtypes.code(dtype)
    work = out.size * (cost + len(arrays) + 2)
    streams = out.nbytes >= _STREAMED_BYTES
    native.apply(kernel, min(work // _GRAIN, _MAX_TASKS), streams, out, *operands)


def _converter(source: DType, target: DType) -> int:
    return shards.address(shards.op_name("to", target), source)
