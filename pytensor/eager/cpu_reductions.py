"""Eager reductions on the CPU, which read a view where it lies, and copy only pieces of one."""

from __future__ import annotations

from math import prod

from ...aot.runtime import native
from ...ir.dtypes import F64, DType
from ...ir.scalar import REDUCTIONS, sum_dtype
from . import shards, tapes
from .primitives import EagerPrimitives, is_read_as_it_is
from .strides import Data, along, ascending, outermost_first, restored, runs

#: A view is reduced in place if each call of a kernel gets this many elements, and each pass down
#: columns this many bytes of a row. With fewer, a copy is faster.
_MIN_ELEMENTS, _MIN_ROW_BYTES = 64, 128
#: To copy a smaller view takes less time than to plan how not to.
_MIN_SIZE = 1 << 14
#: The extremes of shorter rows are sooner found down the columns of a copy.
_MIN_SEARCHED = 8
#: A tensor that must be cast or gathered first is cut, into so many parts at a time, down to pieces
#: of this many elements.
_PARTS, _PIECE = 16, 1 << 18


class CpuReductions(EagerPrimitives):
    def _reduce(self, fn: str, data: Data, axes: tuple[int, ...], dtype: DType) -> Data:
        if _is_exact_in_64_bits(fn, data, dtype):
            return self._cast(self._reduce(fn, data, axes, sum_dtype(data.dtype)), dtype)
        in_order = REDUCTIONS[fn].gives_index or REDUCTIONS[fn].is_ordered(dtype)
        if not in_order and not self._is_dense(data):
            inward = iter(outermost_first(data, axes))
            order = [next(inward) if axis in axes else axis for axis in range(data.ndim)]
            data = ascending(data, axes).transpose(order)
        long = [axis for axis, size in enumerate(data.shape) if size > 1]
        has_dense_axis = any(data.strides[axis] == data.itemsize for axis in long)
        is_copied = not has_dense_axis or not is_read_as_it_is(fn, data.dtype, dtype)
        divisible = [axis for axis in long if not (in_order and axis in axes)]
        if data.size <= _PIECE or not is_copied or not divisible or not axes:
            return super()._reduce(fn, data, axes, dtype)
        # Along a short axis that is reduced, the partial results would be as big as the parts.
        axis = max(outermost_first(data, divisible), key=lambda n: min(data.shape[n], _PARTS**2))
        return self._reduce_parts(fn, data, axes, dtype, axis)

    def _reduce_parts(
        self, fn: str, data: Data, axes: tuple[int, ...], dtype: DType, axis: int
    ) -> Data:
        size, wanted = data.shape[axis], REDUCTIONS[fn].result(dtype)
        step = -(-size // min(-(-data.size // _PIECE), _PARTS))
        starts, kept = range(0, size, step), [n for n in range(data.ndim) if n not in axes]
        out = self._empty((len(starts),) * (axis in axes) + _sizes(data, kept), wanted)
        for n, start in enumerate(starts):
            result = self._reduce(fn, along(data, axis, start, start + step), axes, dtype)
            if axis in axes:
                self.copy(result, out[n, ...])
            else:
                self.copy(result, along(out, kept.index(axis), start, start + step))
        return self._reduce(fn, out, (0,), dtype) if axis in axes else out

    def _ends_run(self, data: Data, first: int, end: int) -> bool:
        """The rows of a crop are reduced where they lie, and then their results."""
        if not _is_worth_planning(data):
            return False
        run, longer = (runs(data, range(n, end)) for n in (first, first - 1))
        return len(run) == 1 < len(longer) and run[0] >= _MIN_ELEMENTS

    def _reduce_run(self, fn: str, data: Data, first: int, end: int) -> Data:
        """A view with a dense axis is read in its own memory order, with no copy."""
        reduced = range(first, end)
        if REDUCTIONS[fn].gives_index and _has_short_rows(data):
            return super()._reduce_run(fn, self._dense(data.T), 1 - first, 2 - first)
        if not _is_worth_planning(data) or len(runs(data, reduced)) != 1:
            return super()._reduce_run(fn, data, first, end)
        others = [*range(first), *range(end, data.ndim)]
        kept, length = outermost_first(data, others), prod(data.shape[first:end])
        view = data.transpose(*kept, *reduced).reshape(*runs(data, kept), length, copy=False)
        if (result := self._reduce_last_axis(fn, view)) is None:
            return super()._reduce_run(fn, data, first, end)
        return self._dense(restored(result, _sizes(data, others), tuple(map(others.index, kept))))

    def _reduce_last_axis(self, fn: str, view: Data) -> Data | None:
        """None if a copy would be faster."""
        *kept, length = view.shape
        by_rows = view.strides[-1] == view.itemsize
        if not by_rows and (not kept or view.strides[-2] != view.itemsize):
            return None
        if by_rows and length < _MIN_SEARCHED and fn not in ("sum", "prod"):
            return None
        if by_rows and len(kept) <= 1:
            return self._run(fn, "rows", view.dtype, view.reshape(-1, length))
        if not by_rows and len(kept) <= 2:
            return self._run(fn, "columns", view.dtype, view.reshape(-1, kept[-1], length).mT)
        is_narrow = not by_rows and kept[-1] * view.itemsize < _MIN_ROW_BYTES
        if is_narrow or kept[-1] * length < _MIN_ELEMENTS:
            return None
        dtype = sum_dtype(view.dtype) if fn in ("sum", "prod") else view.dtype
        out = self._empty(tuple(kept), REDUCTIONS[fn].result(dtype))
        kernel = shards.address(fn, view.dtype, "rows" if by_rows else "columns")
        tapes.call(native.reduce, kernel, out, view)
        return out


def _is_exact_in_64_bits(fn: str, data: Data, dtype: DType) -> bool:
    """Whether integers that would need a cast may be reduced as they are, and the result cast."""
    if data.dtype.kind not in "biu" or is_read_as_it_is(fn, data.dtype, dtype):
        return False
    if dtype.kind in "iu":
        return fn in ("sum", "prod")
    return fn == "sum" and dtype == F64 and data.size << 8 * data.itemsize < 1 << 63


def _has_short_rows(data: Data) -> bool:
    return (
        len(data.shape) == 2 and data.size >= _MIN_SIZE and data.shape[1] in range(2, _MIN_SEARCHED)
    )


def _is_worth_planning(data: Data) -> bool:
    return data.size >= _MIN_SIZE and not data.flags.c_contiguous and data.itemsize in data.strides


def _sizes(data: Data, axes: list[int]) -> tuple[int, ...]:
    return tuple(data.shape[axis] for axis in axes)
