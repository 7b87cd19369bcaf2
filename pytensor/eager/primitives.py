"""Runs each primitive at once: as a view, or in a canonical form that `library` has."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any, cast

import numpy as np

from ...aot.runtime import native
from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, I64, DType
from ...ir.expr import Size
from ...ir.scalar import REDUCTIONS, sum_dtype
from ...ir.shapes import Shape, inverse, require_now
from ...ir.slices import Span
from ...ir.types import TensorType
from ..core.array import Array
from ..core.backend import EagerBackend, ForBody, WhileBody, tracing
from ..core.memory_order import Order, is_row_major, kept_order, order_of
from ..core.operands import as_axis, tensor
from ..core.predication import predicated
from ..functions.manipulation import stack
from . import tapes
from .shards import IN_PLACE
from .strides import (
    Data,
    along,
    first_along,
    has_dense_columns,
    has_dense_rows,
    is_one_run,
    restored,
    unbroadcast,
)
from .tensor import Tensor

_WORDS = {word.itemsize: word for word in dtypes.WORDS}


class EagerPrimitives(EagerBackend):
    """Each primitive's eager form is its method here."""

    #: The device, as `Tensor.device` shows it.
    name: str

    # What each kind of device supplies

    @abstractmethod
    def _data(self, x: Array) -> Data: ...

    @abstractmethod
    def _empty(self, shape: tuple[int, ...], dtype: DType) -> Data: ...

    @abstractmethod
    def _broadcast(self, data: Data, shape: tuple[int, ...]) -> Data: ...

    @abstractmethod
    def _run(self, shard: str, form: str, dtype: DType, *arguments: Any) -> Any:
        """Call an op of the library."""

    @abstractmethod
    def _map(
        self, fn: str, wanted: Sequence[DType], shape: tuple[int, ...], arrays: Sequence[Data]
    ) -> Data: ...

    @abstractmethod
    def _is_dense(self, data: Data) -> bool:
        """Whether it is C-contiguous."""

    @abstractmethod
    def _restrided(self, data: Data, shape: Sequence[int], strides: Sequence[int]) -> Data: ...

    @abstractmethod
    def _read_only(self, data: Data) -> Data: ...

    def _reduce(self, fn: str, data: Data, axes: tuple[int, ...], dtype: DType) -> Data:
        reduction, left = REDUCTIONS[fn], list(axes)
        if not is_read_as_it_is(fn, data.dtype, dtype):
            data = self._cast(data, dtype)
        while left:  # Each run of neighbouring axes is one reduction, innermost first.
            first = left.pop()
            end = first + 1
            while left and left[-1] == first - 1:
                if not reduction.is_ordered(dtype) and self._ends_run(data, first, end):
                    break
                first = left.pop()
            data = self._reduce_run(fn, data, first, end)
        wanted = reduction.result(dtype)
        return data if axes and data.dtype == wanted else self._cast(data, wanted)

    def _ends_run(self, data: Data, first: int, end: int) -> bool:
        """Whether to reduce the axes from `first` to `end` apart from the one before them."""
        return False

    def _reduce_run(self, fn: str, data: Data, first: int, end: int) -> Data:
        shape = data.shape[:first] + data.shape[end:]
        return self._run_canonical(fn, data, first, end).reshape(shape)

    def _product(self, x: Data, y: Data) -> Data:
        """Of matrices with one batch axis."""
        return self._run_matmul("", x, y)

    def _run_matmul(self, prefix: str, x: Data, y: Data) -> Data:
        if y.shape[-1] == 1 or has_dense_columns(y):
            return self._run("matmul", f"{prefix}transposed", x.dtype, x, y.transpose((0, 2, 1)))
        return self._run("matmul", f"{prefix}plain", x.dtype, x, y)

    def empty(self, shape: Shape, dtype: DType) -> Array:
        return wrap(self._empty(_static(shape), dtype))

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        return self.contiguous(self.expand(self.number(0, dtype), shape), copy=True)

    def wrap(self, storage: Data) -> Array:
        return wrap(storage)

    def _in_kept_order(
        self, shape: tuple[int, ...], arrays: Sequence[Data], compute: Callable[..., Data]
    ) -> Data:
        """`compute(shape, arrays)`, which gives C order, on axes in the order of the operands."""
        if len(shape) < 2 or all(map(self._is_dense, arrays)):
            return compute(shape, arrays)
        orders = [(x.ndim, order_of(x.shape, x.strides)) for x in arrays]
        if all(is_row_major(order) for _, order in orders):
            return compute(shape, arrays)
        axes = kept_order(len(shape), orders)
        moved = [self._broadcast(x, shape).transpose(axes) for x in arrays]
        return compute(moved[0].shape, moved).transpose(inverse(axes))

    def _dense(self, data: Data) -> Data:
        return data if self._is_dense(data) else self._cast(data, data.dtype)

    def _cast(self, data: Data, dtype: DType) -> Data:
        return self.copy(data, self._empty(data.shape, dtype))

    # The primitives

    def require(self, condition: Size, error: type[Exception], text: str, *sizes: Size) -> None:
        require_now(condition, error, text, *sizes)

    def memory_order(self, x: Array) -> Order:
        return order_of(stored(x).shape, stored(x).strides)

    def constant(self, value: Data) -> Array:
        return self.adopt(wrap(value.view()))

    def iota(self, size: Size) -> Array:
        return wrap(self._run("iota", "iota", I64, size))

    def size(self, value: Size) -> Array:
        return self.number(cast(int, value), I64)._as_scalar()

    def read(self, x: Array) -> int:
        return int(cast(Tensor, x).item())

    def map(self, fn: str, operands: Sequence[Array], dtypes: Sequence[DType]) -> Array:
        return self._mapped(operands, partial(self._map, fn, dtypes))

    def _mapped(self, operands: Sequence[Array], compute: Callable[..., Data]) -> Array:
        arrays = [self._data(x) for x in operands]
        shape = shapes.broadcast(require_now, [array.shape for array in arrays])
        return _computed(self._in_kept_order(_static(shape), arrays, compute))

    def cast(self, x: Array, dtype: DType) -> Array:
        data = self._data(x)
        copy = self._in_kept_order(data.shape, [data], lambda _, moved: self._cast(moved[0], dtype))
        return wrap(copy)._as_kind_of(x)

    def bitcast(self, x: Array, *, dtype: DType) -> Array:
        from ...ir.ops import OPS  # Not at start-up.

        OPS["bitcast"].type_rule(self.require, TensorType(x.dtype), dtype=dtype)
        word = _WORDS.get(dtype.itemsize, dtype)  # A copy of floats might quieten a NaN.
        return _computed(self._cast(self._data(x).view(word), word).view(dtype))

    def contiguous(self, x: Array, copy: bool) -> Array:
        data = self._data(x)
        if not copy and self._is_dense(data):
            return x
        return wrap(self._cast(data, data.dtype))._as_kind_of(x)

    def filled_like(self, x: Array, element: Array) -> Array:
        axes = kept_order(x.ndim, [(x.ndim, self.memory_order(x))])
        source = self._data(self.expand(element, x._shape) if axes else element).transpose(axes)
        return wrap(self._cast(source, source.dtype).transpose(inverse(axes)))

    def reduce(self, fn: str, x: Array, axes: tuple[int, ...], dtype: DType) -> Array:
        shapes.reduce(require_now, x._shape, axes, fn, empty=not REDUCTIONS[fn].gives_index)
        return _computed(self._reduce(fn, self._data(x), axes, dtype))

    def cumulative(self, x: Array, *, fn: str, axis: int) -> Array:
        return wrap(
            self._run_canonical(f"cumulative_{fn}", self._data(x), axis, axis + 1).reshape(x._shape)
        )

    def matmul(self, left: Array, right: Array) -> Array:
        return self._batched(self._product, left.dtype, left, right)

    def _batched(
        self, product: Callable[[Data, Data], Data], dtype: DType, left: Array, right: Array
    ) -> Array:
        """An axis along which one operand is broadcast joins the other's rows or columns."""
        *batch, n, m = shape = _static(shapes.matmul(require_now, left._shape, right._shape))
        x, y, last = self._data(left), self._data(right), len(batch)
        if 0 in shape:
            return self.empty(shape, dtype)
        rows = [a for a in range(last) if batch[a] > 1 and not y.strides[a]]
        columns = [a for a in range(last) if batch[a] > 1 and not x.strides[a] and a not in rows]
        if is_one_run(x, range(last)) and is_one_run(y, range(last)):  # That needs no copy.
            rows, columns = rows if is_one_run(x, range(last + 1)) else [], []
        shared = [a for a in range(last) if a not in rows + columns]
        x = first_along(x, columns).transpose((*shared, *columns, *rows, last, last + 1))
        y = first_along(y, rows).transpose((*shared, *rows, last, *columns, last + 1))
        count, down, across = (prod(batch[a] for a in axes) for axes in (shared, rows, columns))
        depth = x.shape[-1]
        result = product(
            self._reshaped(x, (count, down * n, depth)),
            self._reshaped(y, (count, depth, across * m)),
        )
        order = (*shared, *rows, last, *columns, last + 1)
        return wrap(self._dense(restored(result, shape, order)))

    def slice(self, x: Array, axis: int, span: Span) -> Array:
        shape = shapes.slice(require_now, x._shape, axis, *span)
        if 0 in shape:  # A view would keep its parent's memory alive.
            return wrap(self._empty(_static(shape), x.dtype))
        stop = cast(int, span.start + span.size * span.step)
        return wrap(along(self._data(x), axis, span.start, stop if stop >= 0 else None, span.step))

    def permute(self, x: Array, axes: tuple[int, ...]) -> Array:
        shapes.permute(x._shape, axes)
        return wrap(self._data(x).transpose(axes))

    def expand(self, x: Array, shape: Shape) -> Array:
        sizes = _static(shapes.expand(require_now, x._shape, shape))
        require_addressable(sizes, x.dtype)
        return wrap(self._broadcast(self._data(x), sizes))

    def reshape(self, x: Array, shape: Shape, copy: bool | None = None) -> Array:
        sizes = _static(shapes.reshape(require_now, x._shape, shape))
        data = self._data(self.contiguous(x, copy=True) if copy else x)
        return wrap(
            data.reshape(sizes, copy=False) if copy is False else self._reshaped(data, sizes)
        )

    def part(self, fn: str, x: Array) -> Array:
        return wrap(getattr(self._data(x), fn))

    def reinterpreted(self, x: Array, dtype: DType) -> Array:
        return wrap(self._data(x).view(dtype))

    def diagonal(self, x: Array) -> Array:
        *strides, down, across = (data := self._data(x)).strides
        return wrap(self._restrided(data, data.shape[:-1], (*strides, down + across)))

    def windows(self, x: Array, axis: int, width: Size) -> Array:
        shape: list[Any] = [*(data := self._data(x)).shape, width]
        shape[axis] -= width - 1
        return wrap(self._restrided(data, shape, (*data.strides, data.strides[axis])))

    def read_only(self, x: Array) -> Array:
        return wrap(self._read_only(self._data(x)))

    def concat(self, *pieces: Array, axis: int) -> Array:
        shape, start = shapes.concat(require_now, [x._shape for x in pieces], axis), 0
        out = self._empty(_static(shape), pieces[0].dtype)
        for piece in map(self._data, pieces):
            self.copy(piece, along(out, axis, start, start + piece.shape[axis]))
            start += piece.shape[axis]
        return wrap(out)

    def gather(self, x: Array, indices: Sequence[Array], axis: int) -> Array:
        shape = shapes.gather(require_now, x._shape, [i._shape for i in indices], axis)
        if 0 in shape:
            return self.empty(shape, self._data(x).dtype)
        result = self._gather(as_words(self._data(x)), indices, axis, _static(shape))
        return _computed(result.view(x.dtype))

    def _gather(
        self, data: Data, indices: Sequence[Array], axis: int, shape: tuple[int, ...]
    ) -> Data:
        picks = self._flat_indices(indices, data.shape[axis:])
        return self._run_canonical("gather", data, axis, axis + len(indices), picks).reshape(shape)

    def repeat(self, x: Array, ends: Array, *, size: Size) -> Array:
        require_addressable((size,), x.dtype)
        words = as_words(self._data(x))
        runs = self._run("repeat", "repeat", words.dtype, words, self._data(ends), size)
        return wrap(runs.view(x.dtype))

    def sort(self, x: Array) -> Array:
        return self.order(x, descending=0)

    def arrange(self, x: Array, *ranks: Array, descending: int) -> Array:
        return self._sort("arrange", x, ranks, descending)

    def order(self, x: Array, *ranks: Array, descending: int) -> Array:
        return self._sort("order", x, ranks, descending)

    def _sort(self, op: str, x: Array, ranks: Sequence[Array], descending: int) -> Array:
        data, form = self._data(x), f"{op}_{'descending' if descending else 'ascending'}"
        rows = self._reshaped(data, (prod(data.shape[:-1]), data.shape[-1]))
        wanted = self._data(self.adopt(ranks[0])) if ranks else self._empty((0,), I64)
        return wrap(self._run("sort", form, data.dtype, rows, wanted).reshape(data.shape))

    def search(self, table: Array, queries: Array, *, side: str) -> Array:
        flat = self._reshaped(self._data(queries), (queries.size,))
        places = self._run("search", side, table.dtype, self._data(table), flat)
        return _computed(places.reshape(queries._shape))

    def check_writable(self, x: Array) -> None:
        if tracing.get():
            raise TypeError(
                "an op cannot write to a tensor that it captured, or computed from captured ones "
                "alone; start from one such as pt.zeros(shape), or from a copy of an argument"
            )
        data = stored(x)
        if not (data.flags if isinstance(data, np.ndarray) else data).writeable:
            raise ValueError("cannot write to a read-only tensor; write to a copy")

    def assign(self, x: Array, view: Array, values: Array) -> None:
        target, source = stored(view), self._data(values)
        if _overlap(source, target):
            if _layout(source) == _layout(target):
                return
            source = self._cast(source, source.dtype)
        self.copy(source, target)

    def scatter(
        self, fn: str, x: Array, view: Array, values: Array, indices: Sequence[Array], axis: int
    ) -> None:
        shapes.scatter(require_now, view._shape, values._shape, [i._shape for i in indices], axis)
        if not values.size:
            return
        target = stored(view)
        source, *arrays = (
            self._cast(data, data.dtype) if _overlap(data, target) else data
            for data in (self._data(x) for x in (values, *map(self.adopt, indices)))
        )
        if fn == "set":
            target, source = as_words(target), as_words(source)
        self._scatter(fn, target, source, [*map(wrap, arrays)], axis)

    def _scatter(
        self, fn: str, target: Data, source: Data, indices: Sequence[Array], axis: int
    ) -> None:
        picks = self._flat_indices(indices, target.shape[axis:])
        form, shape = _canonical_form(target.shape, axis, axis + len(indices))
        work = self._reshaped(target, shape)
        if isinstance(work, np.ndarray) and not has_dense_rows(work):
            work = self._cast(work, work.dtype)  # Or the kernel would write to a copy of its own.
        source = self._with_dense_rows(source, (shape[0], picks.size, *shape[2:]))
        self._run(IN_PLACE, f"{fn}_{form}", work.dtype, work, source, picks)
        if not _overlap(work, target):
            self.copy(work.reshape(target.shape), target)

    def nonzero(self, mask: Array) -> tuple[Array, ...]:
        data, rank = self._data(mask), min(mask.ndim, 3)
        merged = data.shape[: data.ndim - rank + 1]
        data = self._reshaped(data, (prod(merged), *data.shape[len(merged) :]))
        positions = list(map(wrap, self._run("nonzero", f"rank{rank}", BOOL, data)))
        for size in reversed(merged[1:]):
            positions[:1] = positions[0] // size, positions[0] % size
        return tuple(positions)

    def select(self, x: Array, mask: Array, axis: int) -> Array:
        if x.ndim > mask.ndim and not is_one_run(self._data(x), range(axis, axis + mask.ndim)):
            return super().select(x, mask, axis)
        flat_mask = self.reshape(self.adopt(mask), (mask.size,))
        flat = self.reshape(x, (*x._shape[:axis], mask.size, *x._shape[axis + mask.ndim :]))
        if (chosen := self._select(as_words(stored(flat)), stored(flat_mask), axis)) is None:
            return super().select(flat, flat_mask, axis)
        return wrap(tapes.follow(type(chosen).view, chosen, x.dtype))

    def _select(self, words: Data, mask: Data, axis: int) -> Data | None:
        """None if no one kernel does it."""
        return self._run("select", "select", words.dtype, words, mask) if words.ndim == 1 else None

    def for_loop(
        self, count: Size, body: ForBody, states: list[Array], axis: int | None
    ) -> tuple[list[Array], list[Array]]:
        states, rows = [x.copy() for x in states], []  # The body may write to what it is given.
        for i in range(cast(int, count)):
            new, ys = body(i, states)
            rows.append([y.copy() for y in ys])
            # A state that is its own tensor again has at most been written in place.
            states = [x if x is old else x.copy() for x, old in zip(new, states, strict=True)]
        if rows or axis is None:
            columns = zip(*rows, strict=True)
            return states, [stack(ys, as_axis(axis, ys[0].ndim + 1)) for ys in columns]
        # An empty stack has the shape of an iteration's values, so one runs, with nothing active.
        with predicated(tensor(False)):
            ys = body(0, [x.copy() for x in states])[1]
        axes = [as_axis(axis, y.ndim + 1) for y in ys]
        return states, [
            stack([y], n)[(np.s_[:],) * n + (np.s_[:0],)] for y, n in zip(ys, axes, strict=True)
        ]

    def while_loop(self, active: Array, body: WhileBody, states: list[Array]) -> list[Array]:
        while active.any():
            again, _, states = body(active, states)
            active = active & again
        return [x.copy() for x in states]

    def _flat_indices(self, indices: Sequence[Array], sizes: Shape) -> Data:
        """Indices into neighbouring axes of `sizes`, as one 1-D index into those axes merged."""
        flat, *others = map(self.adopt, indices)
        for index, size in zip(others, sizes[1:], strict=False):
            # A negative index borrows from the axis before it, which `+ (index < 0)` undoes.
            flat = (flat + (index < 0)) * size + index
        return self._reshaped(self._data(flat), (flat.size,))

    def _reshaped(self, data: Data, shape: tuple[int, ...]) -> Data:
        try:
            return data.reshape(shape, copy=False)
        except ValueError:
            return self._cast(data, data.dtype).reshape(shape)

    def _with_dense_rows(self, data: Data, shape: tuple[int, ...]) -> Data:
        """Reshaped. If its rows are broadcast, each distinct one is stored just once."""
        data = self._reshaped(data, shape)
        if data.strides[-1]:
            return data
        few = unbroadcast(data)
        return self._broadcast(
            self._dense(self._broadcast(few, (*few.shape[:-1], shape[-1]))), shape
        )

    def _run_canonical(self, shard: str, data: Data, first: int, end: int, *more: Data) -> Data:
        """Run a kernel on `data` as (outer, axes `first` to `end`, inner), or with no inner."""
        form, shape = _canonical_form(data.shape, first, end)
        return self._run(shard, form, data.dtype, self._reshaped(data, shape), *more)


def wrap(data: Data) -> Array:
    return cast(Tensor, native.wrap(data))


def _computed(data: Data) -> Array:
    return cast(Tensor, native.wrap(data, not data.ndim))


def stored(x: Array) -> Data:
    return cast(Tensor, x)._storage


def require_addressable(shape: Shape, dtype: DType) -> None:
    if prod(filter(None, _static(shape))) * dtype.itemsize >= 2**63:
        raise ValueError(f"a tensor of shape {shape} is too big: its size overflows")


def as_words(data: Data) -> Data:
    return data.view(_WORDS[data.itemsize])


def is_read_as_it_is(fn: str, own: DType, wanted: DType) -> bool:
    """Whether a reduction in the dtype `wanted` needs no cast first."""
    return wanted == own or (fn in ("sum", "prod") and wanted == sum_dtype(own))


def _canonical_form(shape: tuple[int, ...], first: int, end: int) -> tuple[str, tuple[int, ...]]:
    outer, middle, inner = map(prod, (shape[:first], shape[first:end], shape[end:]))
    return ("rows", (outer, middle)) if inner == 1 else ("columns", (outer, middle, inner))


def _overlap(x: Data, y: Data) -> bool:
    return bool(np.may_share_memory(x, y) if isinstance(x, np.ndarray) else x.may_overlap(y))


def _layout(data: Data) -> tuple[object, ...]:
    return data.ctypes.data if isinstance(data, np.ndarray) else data.address, data.strides


def _static(shape: Shape) -> tuple[int, ...]:
    return cast("tuple[int, ...]", shape)
