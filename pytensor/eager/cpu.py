"""Eager use on the CPU. Storage is an ndarray, and elementwise work goes block by block."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, takewhile
from math import prod
from operator import not_
from typing import Any, TypeAlias

import numpy as np

from ...aot.runtime import native
from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.scalar import SCALAR_OPS
from ...ir.shapes import Shape
from ..core.array import Array
from ..core.memory_order import is_row_major, order_of
from . import shards, tapes
from .cpu_indexing import CpuIndexing
from .cpu_reductions import CpuReductions
from .halves import EagerWithHalves
from .primitives import as_words, require_addressable, stored, wrap
from .shards import ANY_LAYOUT, CLAMP
from .strides import (
    Data,
    has_dense_columns,
    has_dense_rows,
    outermost_first,
    overlaps_itself,
    unbroadcast,
)

#: An array, the kernel that casts it or 0, and a dtype's code, as `native.apply` takes them.
_Operand: TypeAlias = tuple[Data, int, int]
#: In place of a code, for an operand that the kernel takes as a scalar.
_SCALAR = 0
#: The fewest elements that are worth a kernel's form for a scalar, and a call of it for each run.
_MANY, _LONG_RUN = 64, 512
_CLAMP_COST = SCALAR_OPS["maximum"].cost + SCALAR_OPS["minimum"].cost


class EagerCpu(EagerWithHalves, CpuIndexing, CpuReductions):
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

    def clamp(self, x: Array, least: Array, greatest: Array, dtype: DType) -> Array:
        def compute(shape: tuple[int, ...], arrays: Sequence[Data]) -> Data:
            working, out = shards.working_dtype(CLAMP, dtype), self._empty(shape, dtype)
            return self._elementwise(CLAMP, _CLAMP_COST, out, working, arrays, [working] * 3)

        return self._mapped([x, least, greatest], compute)

    def map_into(
        self, out: Array, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]
    ) -> bool:
        """A kernel reads each element before it writes that one, so `out` may be an operand."""
        target, arrays = stored(out), [*map(stored, operands)]
        if overlaps_itself(target) or not all(_may_stream(x, target) for x in arrays):
            return False
        target, *arrays = self._in_order_of(target, arrays)
        self._map_to(target, fn, dtypes, arrays)
        return True

    def copy(self, source: Data, out: Data) -> Data:
        target, source = self._in_order_of(out, [source])
        has_runs = self._is_dense(target) or (has_dense_rows(target) and target.shape[-1] >= _MANY)
        if has_runs and _repeats(source, target.shape):
            words, value = as_words(target), as_words(self._scalars(source, out.dtype))
            fill = shards.address("fill", words.dtype)
            _apply(fill, 0, words, words.dtype, _input(words, words.dtype), (value, 0, _SCALAR))
        else:
            _apply(0, 0, target, out.dtype, _input(source, out.dtype))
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

    def _product(self, x: Data, y: Data) -> Data:
        """Dense columns are the rows of the transposed product, which may need less copying."""
        (count, n, depth), m = x.shape, y.shape[-1]
        if count == 1 == min(n, m) < max(n, m) and x.dtype in (dtypes.F32, dtypes.F64):
            matrix, vector = (x[0], y[0, :, 0]) if m == 1 else (y[0].T, x[0, 0])
            return self._run(ANY_LAYOUT, "plain", x.dtype, matrix, vector).reshape(1, n, m)
        if has_dense_columns(x) and n > 1 and (m == 1 or n * depth > 2 * m * (n + depth)):
            return self._dense(super()._product(y.mT, x.mT).mT)
        return super()._product(x, y)

    def _map(
        self, fn: str, wanted: Sequence[DType], shape: tuple[int, ...], arrays: Sequence[Data]
    ) -> Data:
        return self._map_to(self._empty(shape, SCALAR_OPS[fn].result(wanted)), fn, wanted, arrays)

    def _map_to(self, out: Data, fn: str, wanted: Sequence[DType], arrays: Sequence[Data]) -> Data:
        op, working = SCALAR_OPS[fn], [shards.working_dtype(fn, dtype) for dtype in wanted]
        return self._elementwise(fn, op.cost, out, op.result(working), arrays, working)

    def _in_order_of(self, out: Data, arrays: Sequence[Data]) -> list[Data]:
        """`out` and then `arrays`, with their axes in the order of its memory."""
        if is_row_major(order_of(out.shape, out.strides)):
            return [out, *arrays]
        axes = outermost_first(out, range(out.ndim))
        return [
            out.transpose(axes),
            *(self._broadcast(x, out.shape).transpose(axes) for x in arrays),
        ]

    def _elementwise(
        self,
        fn: str,
        cost: int,
        out: Data,
        computed: DType,
        arrays: Sequence[Data],
        wanted: Sequence[DType],
    ) -> Data:
        """`wanted` and `computed` are the dtypes of the kernel's operands and of its result."""
        form = "".join("s" if _repeats(x, out.shape) else "v" for x in arrays)
        has_scalars = form in shards.scalar_forms(fn, wanted[-1])
        inputs = (
            (self._scalars(x, dtype), 0, _SCALAR)
            if has_scalars and letter == "s"
            else _input(x, dtype)
            for x, dtype, letter in zip(arrays, wanted, form, strict=True)
        )
        kernel = shards.address(f"{fn}_{form}" if has_scalars else fn, wanted[-1])
        _apply(kernel, cost, out, computed, *inputs)
        return out

    def _scalars(self, data: Data, dtype: DType) -> Data:
        return data if data.dtype == dtype else self._cast(unbroadcast(data), dtype)


def _may_stream(x: Data, out: Data) -> bool:
    """Whether `x` broadcasts to `out`, and no write to that changes an element yet to be read."""
    if not isinstance(x, np.ndarray) or x.ndim > out.ndim:
        return False
    fits = all(own in (1, size) for own, size in zip(x.shape[::-1], out.shape[::-1], strict=False))
    return fits and (x is out or not np.may_share_memory(x, out))


def _repeats(data: Data, shape: tuple[int, ...]) -> bool:
    """Whether, broadcast to `shape`, it has one value for each long run of elements."""
    steps = [stride * (size > 1) for size, stride in zip(data.shape, data.strides, strict=True)]
    inner = sum(1 for _ in takewhile(not_, reversed([0] * (len(shape) - data.ndim) + steps)))
    return prod(shape[len(shape) - inner :]) >= (_LONG_RUN if any(steps) else _MANY)


def _input(array: Data, dtype: DType) -> _Operand:
    return array, _converter(array.dtype, dtype), dtypes.code(dtype)


def _apply(kernel: int, cost: int, out: Data, computed: DType, *inputs: _Operand) -> None:
    output = out, _converter(computed, out.dtype), dtypes.code(computed)
    tapes.call(native.apply, kernel, cost, False, *chain(output, *inputs))


def _converter(source: DType, target: DType) -> int:
    return 0 if source == target else shards.address(shards.op_name("to", target), source)
