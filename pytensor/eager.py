"""Runs each primitive at once: as a view, or by bringing it to a form that `library` has."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from ..aot.runtime import native
from ..ir import dtypes, shapes
from ..ir.dtypes import BOOL, I64, DType
from ..ir.expr import Size
from ..ir.scalar import REDUCTIONS, SCALAR_OPS, sum_dtype
from ..ir.shapes import Shape, require_now
from ..ir.slices import Span
from . import shards
from .array import Array
from .backend import Backend
from .tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray

    Data = NDArray[Any]

#: The work in one task, in additions, and the most tasks; as for compiled ops.
_GRAIN, _MAX_TASKS = 1 << 17, 256
_WORDS = {word.itemsize: word for word in dtypes.WORDS}


class Eager(Backend):
    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        require_now(condition, error, text, *sizes)

    def constant(self, value: Data) -> Array:
        return _wrap(value.view())

    def iota(self, size: Size) -> Array:
        return _wrap(shards.kernel("iota", "iota", I64)(size))

    def size(self, value: Size) -> Array:
        return _wrap(np.array(value, I64))

    def read(self, x: Array) -> int:
        return int(_data(x))

    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        scalar, arrays = SCALAR_OPS[fn], [_data(x) for x in operands]
        out = _empty(
            shapes.broadcast(require_now, [a.shape for a in arrays]), scalar.result(dtypes)
        )
        _apply(shards.address(fn, dtypes[-1]), scalar.cost, out, arrays, dtypes)
        return _wrap(out)

    def cast(self, x: Array, dtype: DType) -> Array:
        return _wrap(_copy(_data(x), _empty(x._shape, dtype)))

    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        reduction, widens = REDUCTIONS[fn], fn in ("sum", "prod")
        shape = shapes.reduce(require_now, x._shape, axes, fn, empty=not reduction.gives_index)
        if dtype != x.dtype and not (widens and dtype == sum_dtype(x.dtype)):
            x = self.cast(x, dtype)
        data, left = _data(x), list(axes)
        while left:  # Each run of neighbouring axes is one reduction, innermost first.
            end = first = left.pop() + 1
            first -= 1
            while left and left[-1] == first - 1:
                first = left.pop()
            result = _by_form(fn, data, first, end)
            data = result.reshape(data.shape[:first] + data.shape[end:])
        wanted = reduction.result(dtype)
        return _wrap(data if axes and data.dtype == wanted else _copy(data, _empty(shape, wanted)))

    def matmul(self, left: Array, right: Array) -> Array:
        shape, x, y = (
            shapes.matmul(require_now, left._shape, right._shape),
            _data(left),
            _data(right),
        )
        transposed = y.shape[-1] == 1 or y.strides[-2] == y.itemsize != y.strides[-1]
        batch, y = prod(x.shape[:-2]), y.swapaxes(-1, -2) if transposed else y
        kernel = shards.kernel("matmul", "transposed" if transposed else "plain", x.dtype)
        return _wrap(kernel(*(_reshaped(z, (batch, *z.shape[-2:])) for z in (x, y))).reshape(shape))

    def slice(self, x: Array, axis: int, span: Span) -> Array:
        shape = shapes.slice(require_now, x._shape, axis, *span)
        if 0 in shape:
            return _wrap(_empty(shape, x.dtype))  # A view would keep its parent's memory alive.
        stop = cast(int, span.start + span.size * span.step)
        taken = np.s_[span.start : stop if stop >= 0 else None : span.step]
        return _wrap(_data(x)[(np.s_[:],) * axis + (taken,)])

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        shapes.permute(x._shape, axes)
        return _wrap(_data(x).transpose(axes))

    def expand(self, x: Array, shape: Shape) -> Array:
        return _wrap(np.broadcast_to(_data(x), _known(shapes.expand(require_now, x._shape, shape))))

    def reshape(self, x: Array, shape: Shape, copy: bool | None = None) -> Array:
        data, sizes = (
            _data(self.cast(x, x.dtype) if copy else x),
            shapes.reshape(require_now, x._shape, shape),
        )
        if copy is False:
            return _wrap(data.reshape(_known(sizes), copy=False))
        return _wrap(_reshaped(data, _known(sizes)))

    def concat(self, pieces: Sequence[Array], axis: int) -> Array:
        out = _empty(shapes.concat(require_now, [x._shape for x in pieces], axis), pieces[0].dtype)
        start = 0
        for piece in map(_data, pieces):
            _copy(piece, out[(np.s_[:],) * axis + (np.s_[start : start + piece.shape[axis]],)])
            start += piece.shape[axis]
        return _wrap(out)

    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        shape = shapes.gather(require_now, x._shape, [i._shape for i in indices], axis)
        flat = indices[0]
        for index, size in zip(indices[1:], x._shape[axis + 1 :], strict=False):
            # A negative index borrows from the digit before it, which `+ (index < 0)` pays back.
            flat = (flat + (index < 0)) * size + index
        picks = _reshaped(_data(flat), (flat.size,))
        result = _by_form("gather", _as_words(x), axis, axis + len(indices), picks)
        return _wrap(result.view(x.dtype).reshape(_known(shape)))

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        data, rank = _data(mask), min(mask.ndim, 3)
        merged = data.shape[: data.ndim - rank + 1]
        found = shards.kernel("nonzero", f"rank{rank}", BOOL)(
            _reshaped(data, (prod(merged), *data.shape[len(merged) :]))
        )
        positions = [_wrap(column) for column in found]
        for size in reversed(merged[1:]):
            positions[:1] = positions[0] // size, positions[0] % size
        return tuple(positions)

    def select(self, x: Array, mask: Array, axis: int) -> Array:
        flat_mask = self.reshape(mask, (mask.size,))
        flat = self.reshape(x, (*x._shape[:axis], mask.size, *x._shape[axis + mask.ndim :]))
        if flat.ndim > 1:
            return super().select(flat, flat_mask, axis)
        words = _as_words(flat)
        return _wrap(
            shards.kernel("select", "select", words.dtype)(words, _data(flat_mask)).view(x.dtype)
        )


def _wrap(data: Data) -> Array:
    return cast(Tensor, native.wrap(data))


def _data(x: Array) -> Data:
    return cast(Tensor, x)._storage


def _known(shape: Shape) -> tuple[int, ...]:
    return cast("tuple[int, ...]", shape)


def _as_words(x: Array) -> Data:
    return _data(x).view(_WORDS[x.dtype.itemsize])


def _empty(shape: Shape, dtype: DType) -> Data:
    return native.empty(dtypes.code(dtype), *_known(shape))


def _apply(
    kernel: int, cost: int, out: Data, arrays: Sequence[Data], wanted: Sequence[DType]
) -> None:
    operands: list[Data | int] = []
    for array, dtype in zip(arrays, wanted, strict=True):
        converter = 0 if array.dtype == dtype else _converter(array.dtype, dtype)
        operands += array, converter, dtypes.code(dtype)
    work = out.size * (cost + len(arrays) + 2)
    native.apply(kernel, min(work // _GRAIN, _MAX_TASKS), out, *operands)


def _converter(source: DType, target: DType) -> int:
    return shards.address(shards.op_name("to", target), source)


def _copy(source: Data, out: Data) -> Data:
    kernel = 0 if source.dtype == out.dtype else _converter(source.dtype, out.dtype)
    _apply(kernel, 0, out, [source], [source.dtype])
    return out


def _reshaped(data: Data, shape: tuple[int, ...]) -> Data:
    try:
        return data.reshape(shape, copy=False)
    except ValueError:
        return _copy(data, _empty(data.shape, data.dtype)).reshape(shape)


def _by_form(shard: str, data: Data, first: int, end: int, *more: Data) -> Data:
    """Run a kernel on `data` seen as (outer, axes `first` to `end`, inner), or with no inner."""
    outer, middle, inner = map(prod, (data.shape[:first], data.shape[first:end], data.shape[end:]))
    form, shape = ("rows", (outer, middle)) if inner == 1 else ("columns", (outer, middle, inner))
    result: Data = shards.kernel(shard, form, data.dtype)(_reshaped(data, shape), *more)
    return result
