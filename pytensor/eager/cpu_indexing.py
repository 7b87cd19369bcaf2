"""Eager gathers, scatters and masks on the CPU, which leave a tensor of any layout where it lies.

The kernels take (outer, indexed, inner) with a dense last axis. Any view has that form once its
indexed axes are one axis that spans their memory, and the indices are offsets in that.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from ...ir.dtypes import I64
from ...ir.expr import Size
from ..core.array import Array
from ..core.memory_order import Order
from . import tapes
from .primitives import EagerPrimitives, stored
from .shards import IN_PLACE
from .strides import (
    Data,
    ascending,
    has_dense_columns,
    has_dense_rows,
    is_aligned,
    is_one_run,
    outermost_first,
    restored,
    unbroadcast,
)

#: For no more picks than these, vectors run down the columns that they pick.
_FEW_PICKS = 16


class _Canonical(NamedTuple):
    view: Data
    picks: Data
    #: The axes of a gather's result that the view's outer axis stands for, and then the others.
    outer: Order
    rest: Order

    @property
    def form(self) -> str:
        return "rows" if self.view.ndim == 2 else "columns"


class CpuIndexing(EagerPrimitives):
    def is_inside(self, index: Array, size: Size) -> bool:
        if not isinstance(size, int) or not size:
            return False
        flat = self._reshaped(data := unbroadcast(stored(index)), (data.size,))
        return bool(tapes.call(bool, self._run("indices", "inside", I64, flat, size)))

    def _gather(
        self, data: Data, indices: Sequence[Array], axis: int, shape: tuple[int, ...]
    ) -> Data:
        """A result in NumPy's own order, with the picks outermost, stays in it."""
        takes_columns = 0 < axis == data.ndim - 1 and indices[0].size <= _FEW_PICKS
        is_usual = not takes_columns and self._is_as_good_dense(data, indices, prod(shape))
        if is_usual or not is_aligned(data):
            return super()._gather(data, indices, axis, shape)
        view, picks, outer, rest = found = self._canonical(data, indices, axis)
        is_across = view.ndim == 2 and picks.size <= _FEW_PICKS < len(view)
        dense = self._run("gather", "across" if is_across else found.form, data.dtype, view, picks)
        result = restored(dense, shape, rest + outer if is_across else outer + rest)
        is_numpys = (is_across or len(view) == 1) and picks.size == indices[0].size
        return result if is_numpys else self._dense(result)

    def _scatter(
        self, fn: str, target: Data, source: Data, indices: Sequence[Array], axis: int
    ) -> None:
        if self._is_as_good_dense(target, indices, source.size) or not is_aligned(target):
            super()._scatter(fn, target, source, indices, axis)
            return
        view, picks, outer, rest = found = self._canonical(target, indices, axis)
        shape = len(view), picks.size, *view.shape[2:]
        source = self._with_dense_rows(source.transpose(outer + rest), shape)
        self._run(IN_PLACE, f"{fn}_{found.form}", view.dtype, view, source, picks)

    def _select(self, words: Data, mask: Data, axis: int) -> Data | None:
        if words.ndim == 2 and has_dense_rows(words):
            return self._run("select", ("rows", "columns")[axis], words.dtype, words, mask)
        if words.ndim == 2 and axis == 1 and has_dense_columns(words):
            return tapes.follow(np.ndarray.transpose, self._select(words.T, mask, 0))
        if words.ndim > 2 and axis == 0 and words.size and self._is_dense(words[0]):
            rows = self._select(words.reshape(len(words), -1), mask, 0)
            return (
                None
                if rows is None
                else tapes.follow(np.ndarray.reshape, rows, (-1, *words.shape[1:]))
            )
        return super()._select(words, mask, axis)

    def _is_as_good_dense(self, data: Data, indices: Sequence[Array], count: int) -> bool:
        """Whether it has the kernels' form already, or `count` elements are worth a copy."""
        return len(indices) == 1 if self._is_dense(data) else bool(count >= data.size)

    def _canonical(self, data: Data, indices: Sequence[Array], axis: int) -> _Canonical:
        picks = dict(enumerate(map(self._data, indices), axis))
        others = outermost_first(data, (n for n in range(data.ndim) if n not in picks))
        inner, outer = _split_off_dense(data, others)
        # One stride walks the innermost of the rest. Any further out are indexed too, in full.
        cut = next(n for n in range(len(outer) + 1) if is_one_run(data, outer[n:]))
        counted, outer, rank = outer[:cut], outer[cut:], picks[axis].ndim
        shape = (*(data.shape[n] for n in counted), *picks[axis].shape)
        for place, n in enumerate(counted):
            line = stored(self.iota(data.shape[n]))
            picks[n] = line.reshape(-1, *[1] * (len(shape) - place - 1))

        start, size = data, data.itemsize
        if len(picks) == 1 and (inner or data.strides[axis] == size):
            length, step, offsets = data.shape[axis], data.strides[axis], picks[axis]
        else:
            length = 1 + sum((data.shape[n] - 1) * abs(data.strides[n]) for n in picks) // size
            start, step, offsets = ascending(data, picks), size, self._offsets(data, picks)
        steps = [data.strides[n] for n in outer if data.shape[n] > 1]
        sizes = prod(data.shape[n] for n in outer), length, prod(data.shape[n] for n in inner)
        strides, used = (steps[-1] if steps else 0, step, size), 3 if inner else 2

        def in_result(axes: list[int]) -> Order:
            return tuple(n if n < axis else n - len(indices) + rank for n in axes)

        return _Canonical(
            self._restrided(start, sizes[:used], strides[:used]),
            self._reshaped(self._broadcast(offsets, shape), (prod(shape),)),
            in_result(outer),
            (*in_result(counted), *range(axis, axis + rank), *in_result(inner)),
        )

    def _offsets(self, data: Data, picks: dict[int, Data]) -> Data:
        """In elements, from the lowest address of the axes that `picks` index."""
        total = None
        for axis, index in picks.items():
            own, stride = unbroadcast(index), data.strides[axis] // data.itemsize
            flat = self._reshaped(own, (own.size,))
            part = self._run("indices", "offsets", I64, flat, data.shape[axis], stride)
            part = part.reshape(own.shape)
            if total is not None:
                shape = np.broadcast_shapes(total.shape, part.shape)
                part = self._map("add", [I64, I64], shape, [total, part])
            total = part
        return total


def _split_off_dense(data: Data, axes: list[int]) -> tuple[list[int], list[int]]:
    """The last of `axes` that together fill a block of memory, and the others."""
    block, dense = data.itemsize, list[int]()
    for axis in reversed(axes):
        if data.shape[axis] > 1 and data.strides[axis] == block:
            block *= data.shape[axis]
            dense.insert(0, axis)
    return dense, [axis for axis in axes if axis not in dense]
