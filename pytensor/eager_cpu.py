"""Eager use on the CPU. Storage is an ndarray, and elementwise work goes block by block."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..aot.runtime import native
from ..ir import dtypes
from ..ir.dtypes import DType
from ..ir.scalar import SCALAR_OPS
from . import shards
from .array import Array
from .backend import backend_of
from .eager import Data, stored, wrap
from .eager_halves import EagerWithHalves

#: The work in one task, in additions, and the most tasks; as for compiled ops.
_GRAIN, _MAX_TASKS = 1 << 17, 256


class EagerCpu(EagerWithHalves):
    name = "cpu"

    def adopt(self, x: Array) -> Array:
        data = stored(x)
        if isinstance(data, np.ndarray):
            return x
        return wrap((data if data.is_dense else stored(backend_of(x).cast(x, x.dtype))).download())

    def copy(self, source: Data, out: Data) -> Data:
        kernel = 0 if source.dtype == out.dtype else _converter(source.dtype, out.dtype)
        _apply(kernel, 0, out, [source], [source.dtype])
        return out

    _data = staticmethod(stored)

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Data:
        return native.empty(dtypes.code(dtype), *shape)

    def _broadcast(self, data: Data, shape: tuple[int, ...]) -> Data:
        return np.broadcast_to(data, shape)

    def _run(self, shard: str, form: str, dtype: DType, *arguments: Any) -> Any:
        return shards.kernel(shard, form, dtype)(*arguments)

    def _map(
        self, fn: str, shape: tuple[int, ...], arrays: Sequence[Data], wanted: Sequence[DType]
    ) -> Data:
        out = self._empty(shape, SCALAR_OPS[fn].result(wanted))
        _apply(shards.address(fn, wanted[-1]), SCALAR_OPS[fn].cost, out, arrays, wanted)
        return out


def _apply(
    kernel: int, cost: int, out: Data, arrays: Sequence[Data], wanted: Sequence[DType]
) -> None:
    operands: list[Any] = []
    for array, dtype in zip(arrays, wanted, strict=True):
        converter = 0 if array.dtype == dtype else _converter(array.dtype, dtype)
        operands += array, converter, dtypes.code(dtype)
    work = out.size * (cost + len(arrays) + 2)
    native.apply(kernel, min(work // _GRAIN, _MAX_TASKS), out, *operands)


def _converter(source: DType, target: DType) -> int:
    return shards.address(shards.op_name("to", target), source)
