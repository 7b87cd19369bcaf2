"""Eager use on a GPU. Its kernels take any strides, so a broadcast is just a stride of 0."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial, reduce
from itertools import product
from typing import Any

import numpy as np

from ...aot import routing
from ...aot.arguments import Overload
from ...aot.cuda import devices
from ...aot.cuda.array import DeviceArray, merged_axes
from ...aot.runtime import native
from ...ir.dtypes import I64, DType
from ...ir.expr import Size
from ..core.array import Array
from ..core.backend import eager
from . import shards
from .halves import EagerWithHalves
from .primitives import EagerPrimitives, as_words, stored, wrap
from .shards import CUDA_PREFIX, IN_PLACE, op_name
from .strides import Data, unbroadcast

#: The axes of the general elementwise form, and of the copy that feeds it where those are too few.
MAP_RANK, COPY_RANK = 3, 5


class EagerCuda(EagerWithHalves):
    priority = 1

    def __init__(self, number: int) -> None:
        self.device = devices.device(number)
        self.name = str(self.device)

    def adopt(self, x: Array) -> Array:
        if (data := stored(x)).device is self.device:
            return x
        if not isinstance(data, np.ndarray):
            return wrap(stored(x._backend.contiguous(x, copy=False)).copied_to(self.device))
        if not data.ndim:
            word = as_words(data)  # As a kernel's argument, it needs no copy that would wait.
            return wrap(self._run("fill", "fill", word.dtype, word.item()).view(data.dtype))
        return wrap(DeviceArray.upload(self.device, stored(eager().contiguous(x, copy=False))))

    def matmul(self, left: Array, right: Array) -> Array:
        """Tensor cores take half floats as they are."""
        return EagerPrimitives.matmul(self, left, right)

    def widening_matmul(
        self, left: DType, right: DType, sums: DType
    ) -> Callable[[Array, Array], Array] | None:
        if (wide := shards.widened_sums(left, right)) is None or wide != sums:
            return None
        return partial(self._batched, partial(self._run_matmul, op_name("by", right) + "_"), sums)

    def is_inside(self, index: Array, size: Size) -> bool:
        return self.are_inside([(index, size)])

    def are_inside(self, indices: Sequence[tuple[Array, Size]]) -> bool:
        """One wait tells for all."""
        if not indices or any(stored(x).device is not self.device for x, _ in indices):
            return False
        distinct = ((unbroadcast(stored(x)), size) for x, size in indices)
        flat = ((self._reshaped(x, (x.size,)), size) for x, size in distinct)
        flags = (wrap(self._run("indices", "inside", I64, x, size)) for x, size in flat)
        return bool(reduce(operator.and_, flags))

    def copy(self, source: Data, out: Data) -> Data:
        if source.dtype != out.dtype:
            source = self._cast(source, out.dtype)
        target, words = as_words(out), as_words(source.broadcast_to(out.shape))
        runs = merged_axes(out.shape, [target.strides, words.strides])
        if 1 < len(runs) <= 3 and runs[-2][1][1] == out.itemsize != runs[-1][1][1]:
            target, words = _on_axes([target, words], runs, 3)
            self._run("assign", "transposed", words.dtype, target, words.transpose((0, 2, 1)))
        elif out.size:
            outer, rank = runs[:-COPY_RANK], 1 if len(runs) <= 1 else COPY_RANK
            parts = _on_axes([target, words], runs[-COPY_RANK:], rank)
            for point in product(*(range(size) for size, _ in outer)):
                starts = (
                    sum(i * steps[n] for i, (_, steps) in zip(point, outer, strict=True))
                    for n in (0, 1)
                )
                moved = (
                    replace(x, address=x.address + start)
                    for x, start in zip(parts, starts, strict=True)
                )
                self._run("assign", "flat" if rank == 1 else "nested", words.dtype, *moved)
        return out

    def _data(self, x: Array) -> Data:
        """A 0-d tensor on the CPU counts as a number, and may join tensors on a GPU."""
        if (data := stored(x)).device is self.device:
            return data
        if data.ndim or not isinstance(data, np.ndarray):
            places = f"one tensor is on {self.device}, and another is on {data.device}"
            raise ValueError(f"{places}; move one with .to(...)")
        return stored(self.adopt(x))

    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Data:
        return DeviceArray.empty(self.device, dtype, shape)

    def _broadcast(self, data: Data, shape: tuple[int, ...]) -> Data:
        return data.broadcast_to(shape)

    def _is_dense(self, data: Data) -> bool:
        return bool(data.is_dense)

    def _restrided(self, data: Data, shape: Sequence[int], strides: Sequence[int]) -> Data:
        return replace(data, shape=tuple(shape), strides=tuple(strides))

    def _read_only(self, data: Data) -> Data:
        return replace(data, writeable=False)

    def _run(self, shard: str, form: str, dtype: DType, *arguments: Any) -> Any:
        result = native.run_cuda(_table(shard, form, dtype), None, self.device, *arguments)
        if result is NotImplemented:
            raise ValueError(f"{shard}: a size is too large")
        return result

    def _map(
        self, fn: str, wanted: Sequence[DType], shape: tuple[int, ...], arrays: Sequence[Data]
    ) -> Data:
        if (working := shards.working_dtype(fn, wanted[-1])) != wanted[-1]:
            result = self._map(fn, [working] * len(wanted), shape, arrays)
            return self._cast(result, wanted[-1]) if result.dtype == working else result
        cast = [
            x if x.dtype == d else self._cast(x, d) for x, d in zip(arrays, wanted, strict=True)
        ]
        return self._elementwise(fn, wanted[-1], shape, cast)

    def _cast(self, data: Data, dtype: DType) -> Data:
        if data.dtype == dtype:
            return super()._cast(data, dtype)
        return self._elementwise(op_name("to", dtype), data.dtype, data.shape, [data])

    def _elementwise(
        self, shard: str, dtype: DType, shape: tuple[int, ...], arrays: list[Data]
    ) -> Data:
        arrays = [x.broadcast_to(shape) for x in arrays]
        runs = merged_axes(shape, [x.strides for x in arrays])
        if len(runs) > MAP_RANK:
            arrays = [x if x.is_dense else self._cast(x, x.dtype) for x in arrays]
            runs = [(arrays[0].size, [x.itemsize for x in arrays])]
        form, rank = (shard, 1) if len(runs) <= 1 else ("nested", MAP_RANK)
        return self._run(shard, form, dtype, *_on_axes(arrays, runs, rank)).reshape(shape)


def like_operands_kernel(fn: str, left: Data, right: Data) -> int:
    """The one that has just run for these, if it takes any dense pair of their dtype, or else 0."""
    if type(right) is not DeviceArray or (left.dtype, left.shape) != (right.dtype, right.shape):
        return 0
    is_direct = shards.working_dtype(fn, left.dtype) == left.dtype
    are_dense = left.is_dense and right.is_dense
    return _overload(fn, fn, left.dtype).cuda_address if is_direct and are_dense else 0


@cache
def _table(shard: str, form: str, dtype: DType) -> bytes:
    return routing.table_of([_overload(shard, form, dtype)], on_gpu=True)


@cache
def _overload(shard: str, form: str, dtype: DType) -> Overload:
    """Prebuilt if the install asked for that, and otherwise compiled by itself into the cache."""
    name = op_name(form, dtype)
    if shards.is_prebuilt(CUDA_PREFIX + shard):
        loaded = shards.load(CUDA_PREFIX + shard)
    else:
        from ...aot.building.build import Job
        from ...aot.building.targets import these_gpus
        from .library import definitions

        funcs = definitions(cuda=True)[shard][name]().__opkiln_ir__(name)
        loaded = Job(
            f"{shard} ({form}, {dtype})", funcs, these_gpus(), in_place=shard == IN_PLACE
        ).load()
    entry = loaded.manifest["ops"][name]["overloads"][0]
    if shard == IN_PLACE:
        target, *others = entry["arguments"]
        entry = entry | {"arguments": [target | {"written": True}, *others], "results": []}
    return Overload(entry, loaded.address)


def _on_axes(arrays: list[Data], runs: list[tuple[int, list[int]]], rank: int) -> list[Data]:
    """The arrays with the axes of `runs`, after as many of size 1 as make `rank`."""
    runs = [(1, [0] * len(arrays))] * (rank - len(runs)) + runs
    shape = tuple(size for size, _ in runs)
    return [
        replace(x, shape=shape, strides=tuple(steps[n] for _, steps in runs))
        for n, x in enumerate(arrays)
    ]
