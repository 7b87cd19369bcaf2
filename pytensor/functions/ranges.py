"""Tensors that are made from positions: ranges, grids and triangles."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...ir import dtypes, shapes
from ...ir.dtypes import F32, F64, I64, DType
from ...ir.expr import Size
from ...ir.sizes import all_of, any_of, eq, floordiv, le, lt, maximum, select
from ..core.array import Array
from ..core.backend import Backend, backend_of, is_unfused, on_device
from ..core.operands import (
    as_dtype,
    as_number,
    as_size,
    common_dtype,
    converted,
    operand,
    tensor,
)
from ..core.promotion import apply_as
from ..core.replaying import replay_exports
from .creation import astype
from .elementwise import floor, isfinite, where
from .manipulation import broadcast_arrays, broadcast_to, expand_dims, reshape

__all__ = ["arange", "eye", "linspace", "meshgrid", "tril", "triu"]


def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Array:
    """From `start` up to `stop`, in steps of `step`. Integers may be symbolic."""
    start, stop = (0, start) if stop is None else (start, stop)
    backend = on_device(device)
    has_floats = any(isinstance(x, float | np.floating) for x in (start, stop, step))
    wanted = (F64 if has_floats else I64) if dtype is None else dtypes.supported(dtype)
    step = step if has_floats else as_size(step)
    is_zero = int(step == 0) if has_floats else eq(step, 0)
    backend.require(1 - is_zero, ZeroDivisionError, "arange: the step cannot be zero")
    if not has_floats:
        first, sign = as_size(start), select(lt(0, step), 1, -1)
        stride = maximum(step, -step, 1)
        count = maximum(floordiv((as_size(stop) - first) * sign + stride - 1, stride), 0)
        if dtype is None:
            _require_fit(backend, first + step * (count - 1), I64, lt(0, count))
        return _progression(backend, count, first, first + step, wanted)
    # NumPy's scalars keep their precision, which can decide the count.
    start, stop, step = (x if isinstance(x, np.floating) else float(x) for x in (start, stop, step))
    if not (steps := float((stop - start) / step)) < 2**62:
        raise ValueError(f"arange: cannot count from {start} to {stop} in steps of {step}")
    count = max(math.ceil(max(steps, -1)), int(steps == 0 and (stop - start) * step > 0))
    kind = int if wanted.kind in "iu" else float
    return _progression(
        backend, count, kind(start), kind(start + step if count > 1 else start), wanted
    )


def _progression(backend: Backend, count: Size, first: Any, second: Any, dtype: DType) -> Array:
    """As in NumPy, the first two elements are converted to `dtype`, and the rest follow them."""
    backend.require(
        le(count, 2**60) if isinstance(count, int) else 1, ValueError, "arange: too long"
    )
    positions = backend.iota(count)
    if dtype.kind in "iu":
        for n, element in enumerate((first, second)):
            _require_fit(backend, element, dtype, lt(n, count))
        # Later elements wrap, so the low 64 bits of each number are enough.
        start, step = (
            (x + 2**63) % 2**64 - 2**63 if isinstance(x, int) else x
            for x in (first, second - first)
        )
        values = positions if step == 1 else positions * as_number(step)
        return converted(values if start == 0 else values + as_number(start), dtype)
    if (first, second) == (0, 1):
        return converted(positions, dtype)
    stored = F64 if dtype.kind == "b" else dtype
    working = F32 if dtypes.is_half(stored) else stored
    start, after = (
        converted(as_dtype(operand(x), stored, backend), working) for x in (first, second)
    )
    values = converted(positions, working) * (after - start) + start
    return converted(where(positions == 0, start, values), dtype)


def _require_fit(backend: Backend, element: Size, dtype: DType, is_used: Size) -> None:
    lo, hi = dtypes.integer_range(dtype)
    if isinstance(element, int):
        fits: Size = int(lo <= element <= hi)
        text, holes = f"arange: {element} is out of bounds for {dtype}", []
    else:  # The host finds any size that is beyond 64 bits.
        fits = all_of(
            le(lo, element) if lo > -(2**63) else 1, le(element, hi) if hi < 2**63 - 1 else 1
        )
        text, holes = f"arange: {{}} is out of bounds for {dtype}", [element]
    backend.require(any_of(fits, 1 - is_used), OverflowError, text, *holes)


def linspace(
    start: Any,
    stop: Any,
    /,
    num: Any,
    *,
    dtype: Any = None,
    device: Any = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`, which `endpoint=False` leaves out."""
    backend, count, ends = on_device(device), as_size(num), [operand(start), operand(stop)]
    wide = common_dtype([*ends, 0.0])
    first, last = (converted(as_dtype(x, wide, backend), wide) for x in ends)
    backend.require(le(0, count), ValueError, "linspace: num cannot be negative, got {}", count)
    step = (last - first) / as_number(maximum(count - int(endpoint), 1))

    def at(places: Array) -> Array:
        places, are_finite = astype(places, wide), isfinite(first) & isfinite(last)
        # This `where` also keeps the product from being fused, so a histogram's bins are NumPy's.
        found = where((places == 0) & are_finite, 0, places * step) + first
        return where(places == as_number(maximum(count - 1, 1)), last, found) if endpoint else found

    if is_unfused(backend) and le(2, count) and not step.ndim:  # Only the ends need the selects.
        values = apply_as("multiply", [backend.iota(count), step], [wide] * 2) + first
        values[:: count - 1] = at(backend.iota(2) * (count - 1))
    else:
        values = at(backend.iota(count))
    wanted = wide if dtype is None else dtypes.supported(dtype)
    return converted(floor(values) if wanted.kind in "iu" else values, wanted)


def eye(
    n_rows: Any, n_cols: Any = None, /, k: Any = 0, dtype: Any = None, *, device: Any = None
) -> Array:
    """A matrix with ones on the diagonal `k` places above the main one, and zeros elsewhere."""
    backend = on_device(device)
    shape = shapes.valid(
        backend.require, (as_size(n_rows), as_size(n_rows if n_cols is None else n_cols))
    )
    wanted = F64 if dtype is None else dtypes.supported(dtype)
    ones = _by_diagonal(backend, shape, lambda diagonal: converted(diagonal == k, wanted))
    return backend.contiguous(ones, copy=True)


def tril(x: Any, /, k: Any = 0) -> Array:
    """`x` with zeros above the diagonal `k` of its last two axes."""
    x = _matrices(x)
    return where(_by_diagonal(backend_of(x), x._shape, lambda diagonal: diagonal <= k), x, False)


def triu(x: Any, /, k: Any = 0) -> Array:
    """`x` with zeros below the diagonal `k` of its last two axes."""
    x = _matrices(x)
    return where(_by_diagonal(backend_of(x), x._shape, lambda diagonal: diagonal >= k), x, False)


def meshgrid(*arrays: Any, indexing: str = "xy") -> list[Array]:
    """The coordinates of a grid, one tensor for each vector. "xy" swaps the first two axes."""
    return [grid.copy() for grid in broadcast_arrays(*grid_lines(arrays, indexing))]


def grid_lines(arrays: Sequence[Any], indexing: str) -> list[Array]:
    """Each vector along its own axis."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f'meshgrid: indexing is "xy" or "ij", got {indexing!r}')
    places = list(range(len(arrays)))
    if indexing == "xy" and len(arrays) > 1:
        places[:2] = 1, 0
    return [
        expand_dims(reshape(x, -1), [axis for axis in places if axis != place])
        for x, place in zip(arrays, places, strict=True)
    ]


def _by_diagonal(backend: Backend, shape: shapes.Shape, fn: Callable[[Array], Array]) -> Array:
    """For each element of a matrix, `fn` of its column less its row. It may be a view."""
    rows, columns = shape[-2:]
    if 0 in (rows, columns):  # The other axis may be huge.
        return fn(backend.expand(backend.size(0), (rows, columns)))
    if is_unfused(backend):
        line = fn(backend.iota(rows + columns - 1) - (rows - 1))
        return backend.windows(line, 0, columns)[::-1]
    return fn(backend.iota(columns) - expand_dims(backend.iota(rows), 1))


def _matrices(x: Any) -> Array:
    """As in NumPy, a vector stands for the square matrix that has it in every row."""
    if not (checked := tensor(x)).ndim:
        raise TypeError("a 0-d tensor has no triangles")
    return checked if checked.ndim > 1 else broadcast_to(checked, checked._shape * 2)


replay_exports(globals())
