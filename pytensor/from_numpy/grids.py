"""NumPy's ranges, grids of coordinates and windows, which are all made from positions."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, F32, F64, I64, U64, DType
from ...ir.expr import Size
from ...ir.sizes import le, maximum
from ..core.array import Array
from ..core.backend import current
from ..core.operands import (
    as_number,
    as_size,
    as_sizes,
    common_dtype,
    converted,
    holds_traced,
    operand,
    tensor,
)
from ..core.predication import require_all
from ..functions import elementwise as e
from ..functions import indexing, ranges
from ..functions.creation import asarray, zeros
from ..functions.manipulation import broadcast_to, concat, reshape, stack
from .table import FUNCTIONS, implements, require_rank, unsupported

# Ranges


@implements("arange")
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    start, stop = (0, start) if stop is None else (start, stop)
    bounds = start, stop, step = start, stop, 1 if step is None else step
    if dtype is None and any(getattr(x, "dtype", I64) == U64 for x in bounds):
        dtype = F64  # What u64 and NumPy's default of i64 promote to.
    kinds = {_kind(x) for x in bounds}
    if "c" in kinds:
        raise unsupported("np.arange of complex numbers")
    if not holds_traced(bounds if "f" in kinds else step):
        return ranges.arange(start, stop, step, dtype)
    if "f" not in kinds:
        start, stop, step = (as_number(as_size(x)) for x in bounds)
    wanted = (F64 if "f" in kinds else I64) if dtype is None else dtypes.supported(dtype)
    return _progression(maximum(_steps(start, stop, step), 0), start, start + step, wanted)


def _kind(x: Any) -> str:
    if isinstance(number := operand(x), Array):
        require_rank("arange", number, 0, 0)
    return dtypes.kind(common_dtype([number]))


def _steps(start: Any, stop: Any, step: Any) -> Size:
    """How many steps reach `stop`, which is negative if they lead away from it."""
    if all(_kind(x) in "biu" for x in (start, stop, step)):
        start, stop, step = (as_number(as_size(x)) for x in (start, stop, step))
        return as_size(-((start - stop) // step))
    require_all(tensor(step) != 0, "a range's step cannot be zero", ZeroDivisionError)
    span = tensor(stop - start)
    steps = converted(tensor((stop - start) / step), F64)
    require_all(abs(steps) < 2**60, "a range's length must be finite, and must fit in memory")
    underflowed = (steps == 0) & (span != 0) & ~e.signbit(steps)
    return as_size(converted(e.ceil(steps), I64) + underflowed)


def _truncated(x: Any) -> Size:
    number = tensor(x)
    require_all(abs(converted(number, F64)) < 2**63, "a float is too big for a size", OverflowError)
    return as_size(converted(number, I64))


def _progression(count: Size, first: Any, second: Any, dtype: DType) -> Array:
    """As in NumPy, the first two elements are converted to `dtype`, and the rest follow them."""
    if dtype == BOOL:
        raise unsupported("np.arange of booleans, with a step or a float that is traced")
    ends = [first, second]
    if dtype.kind in "iu":  # Each must fit, if the range has it.
        used = [x * (as_number(count) > n) for n, x in enumerate(ends)]
        ends = [as_number(_truncated(x)) if _kind(x) == "f" else x for x in used]
    working = F32 if dtypes.is_half(dtype) else dtype
    (start, after), positions = (converted(asarray(x, dtype), working) for x in ends), _iota(count)
    values = converted(positions, working) * (after - start) + start
    if dtype.kind not in "iu":
        values = e.where(positions > 1, values, e.where(positions == 0, start, after))
    return converted(values, dtype)


def _iota(count: Size) -> Array:
    return current().iota(count)


# Grids


def _along(axis: int, rank: int, line: Array) -> Array:
    return reshape(line, [line._shape[0] if n == axis else 1 for n in range(rank)])


def _grid(lines: Sequence[Array], sparse: bool) -> Any:
    """Each line along its own axis. A dense grid broadcasts and stacks those."""
    placed = [_along(axis, len(lines), line) for axis, line in enumerate(lines)]
    if sparse:
        return tuple(line.copy() for line in placed)
    return stack([broadcast_to(x, [line._shape[0] for line in lines]) for x in placed])


@implements("indices")
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    shape = shapes.valid(current().require, as_sizes(tuple(dimensions)))
    if not shape and not sparse:
        return zeros(0, dtype)
    return _grid([arange(as_number(size), dtype=dtype) for size in shape], sparse)


@implements("ix_")
def _ix(*args: Any) -> Any:
    """Its results view its arguments."""
    lines = [
        require_rank("ix_", asarray(x, I64 if _is_empty_list(x) else None), 1, 1) for x in args
    ]
    lines = [indexing.nonzero(x)[0] if x.dtype == BOOL else x for x in lines]
    return tuple(_along(axis, len(lines), line) for axis, line in enumerate(lines))


def _is_empty_list(x: Any) -> bool:
    return isinstance(x, list | tuple | range) and not x


def _bounds(item: Any) -> tuple[Any, Any, Any]:
    """An imaginary step is a number of points, which include the stop."""
    if not isinstance(item, slice) or item.stop is None:
        raise TypeError("a grid takes slices, each with a stop")
    return 0 if item.start is None else item.start, item.stop, 1 if item.step is None else item.step


def _coordinates(key: Any, sparse: bool) -> Any:
    """`np.mgrid`, or if it is `sparse`, `np.ogrid`."""
    axes = [_bounds(item) for item in (key if isinstance(key, tuple) else [key])]
    if not isinstance(key, tuple) and _kind(axes[0][2]) != "c":
        return arange(*axes[0])
    numbers = [abs(x) if _kind(x) == "c" else x for bounds in axes for x in bounds]
    dtype = common_dtype(map(operand, [0, *numbers]))
    lines = [_line(*bounds, dtype, sparse) for bounds in axes]
    return _grid(lines, sparse) if isinstance(key, tuple) else lines[0]


def _line(start: Any, stop: Any, step: Any, dtype: DType, sparse: bool) -> Array:
    if "c" in (_kind(start), _kind(stop)):
        raise unsupported("a grid of complex numbers")
    if _kind(step) == "c":
        count = _points(step)
        gaps = as_number(count - 1)
        step = (stop - start) / (gaps + (gaps == 0))
    else:
        count = _steps(start, stop, step)
    if not sparse:
        current().require(le(0, count), ValueError, "a grid's size cannot be negative: {}", count)
    return converted(converted(_iota(maximum(count, 0)), dtype) * step + start, dtype)


def _points(step: Any) -> Size:
    return _truncated(abs(step)) if holds_traced(step) else int(abs(step))


def _joined(key: Any, columns: bool) -> Array:
    """`np.r_`, or with `columns`, `np.c_`."""
    pieces = [operand(_piece(item)) for item in (key if isinstance(key, tuple) else [key])]
    dtype = common_dtype(pieces)
    arrays = [asarray(x, dtype) for x in pieces]
    shape = (-1, 1) if columns else (-1,)
    return concat([reshape(x, shape) if x.ndim < len(shape) else x for x in arrays], -columns)


def _piece(item: Any) -> Any:
    if isinstance(item, str):
        raise unsupported(f"the directive {item!r} of np.r_ or np.c_", "use np.concatenate")
    if not isinstance(item, slice):
        return item
    start, stop, step = _bounds(item)
    if _kind(step) == "c":
        return ranges.linspace(start, stop, _points(step))
    return arange(start, stop, step)


#: What `np.<name>[key]` gives.
SUBSCRIPTS: dict[str, Callable[[Any], Any]] = {
    "mgrid": partial(_coordinates, sparse=False),
    "ogrid": partial(_coordinates, sparse=True),
    "r_": partial(_joined, columns=False),
    "c_": partial(_joined, columns=True),
}


# Triangles


@implements("tri")
def _tri(N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Array:
    rows, columns = (_iota(maximum(as_size(n), 0)) for n in (N, N if M is None else M))
    return converted(rows[:, None] >= columns - as_number(as_size(k)), dtypes.supported(dtype))


FUNCTIONS.update(
    diag_indices=lambda n, ndim=2: (arange(n),) * ndim,
    tril_indices=lambda n, k=0, m=None: indexing.nonzero(_tri(n, m, k, bool)),
    triu_indices=lambda n, k=0, m=None: indexing.nonzero(~_tri(n, m, k - 1, bool)),
)


# Windows


def _window(name: str, profile: Callable[[Array], Array]) -> None:
    """`profile` is a function of the position, from -1 to 1."""

    @implements(name)
    def window(M: Any) -> Array:
        count = maximum(as_size(M), 0)
        last = as_number(maximum(count - 1, 1))
        values = profile((2 * _iota(count) - last) / last)
        return e.where(as_number(count) == 1, 1.0, values)


_window("bartlett", lambda t: 1 - abs(t))
_window("blackman", lambda t: 0.42 + 0.5 * e.cos(math.pi * t) + 0.08 * e.cos(2 * math.pi * t))
_window("hamming", lambda t: 0.54 + 0.46 * e.cos(math.pi * t))
_window("hanning", lambda t: 0.5 + 0.5 * e.cos(math.pi * t))
