"""Reductions over any axes, and what is built from them. `axis=None` means all axes."""

from __future__ import annotations

from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, F32, F64, DType
from ...ir.expr import product
from ...ir.scalar import REDUCTIONS, sum_dtype
from ..core.array import Array
from ..core.backend import backend_of
from ..core.number import Number
from ..core.operands import as_axes, as_axis, as_dtype, as_number, converted, tensor
from ..core.replaying import replay_exports
from .elementwise import divide, flat_at_zero, maximum, sqrt
from .manipulation import reshape

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def sum(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Array:
    """The sum. Integers widen to 64 bits, and floats are at least as accurate as in NumPy."""
    x = tensor(x)
    return reduce("sum", x, axis, keepdims, sum_dtype(x.dtype) if dtype is None else dtype)


def prod(x: Any, /, axis: Any = None, *, dtype: Any = None, keepdims: bool = False) -> Array:
    """The product. Integers widen to 64 bits, and floats are multiplied in order."""
    x = tensor(x)
    return reduce("prod", x, axis, keepdims, sum_dtype(x.dtype) if dtype is None else dtype)


def max(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The greatest element, or NaN if there is one."""
    return reduce("max", _not_empty("max", x, axis), axis, keepdims)


def min(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The least element, or NaN if there is one."""
    return reduce("min", _not_empty("min", x, axis), axis, keepdims)


def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first greatest element, or of the first NaN."""
    return _position("argmax", tensor(x), axis, keepdims)


def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """The position of the first least element, or of the first NaN."""
    return _position("argmin", tensor(x), axis, keepdims)


def all(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether no element is zero."""
    return reduce("min", tensor(x), axis, keepdims, BOOL)


def any(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """Whether some element is not zero."""
    return reduce("max", tensor(x), axis, keepdims, BOOL)


def count_nonzero(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """How many elements are not zero."""
    return sum(converted(tensor(x), BOOL), axis, keepdims=keepdims)


def mean(x: Any, /, axis: Any = None, *, keepdims: bool = False) -> Array:
    """The mean, in float64 for integers, and NaN for no elements."""
    x = tensor(x)
    working, dtype = inexact_dtypes(x.dtype)
    return converted(divide(sum(x, axis, dtype=working, keepdims=keepdims), _count(x, axis)), dtype)


def var(x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Array:
    """The variance, with the number of elements less `correction` as its divisor."""
    working, dtype = inexact_dtypes(tensor(x).dtype)
    x = converted(tensor(x), working)
    deviation = x - mean(x, axis, keepdims=True)
    deviation = abs(deviation) if dtype.kind == "c" else deviation
    squares, divisor = sum(deviation * deviation, axis, keepdims=keepdims), _count(x, axis)
    if isinstance(correction, Number) or correction:
        divisor = converted(maximum(divisor - correction, 0), squares.dtype)
    return converted(divide(squares, divisor), squares.dtype if dtype.kind == "c" else dtype)


def std(x: Any, /, axis: Any = None, *, correction: float = 0, keepdims: bool = False) -> Array:
    """The square root of `var`."""
    return flat_at_zero(sqrt, var(x, axis, correction=correction, keepdims=keepdims))


def cumulative_sum(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running sum along `axis`, which only a 1-D tensor may omit. Integers widen to 64 bits."""
    return _cumulative("sum", tensor(x), axis, dtype, include_initial)


def cumulative_prod(
    x: Any, /, axis: int | None = None, *, dtype: Any = None, include_initial: bool = False
) -> Array:
    """The running product along `axis`, as in `cumulative_sum`."""
    return _cumulative("prod", tensor(x), axis, dtype, include_initial)


def _cumulative(fn: str, x: Array, axis: int | None, dtype: Any, include_initial: bool) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError(f"cumulative_{fn} needs an axis for a tensor with {x.ndim} axes")
    x = converted(
        x if x.ndim else reshape(x, 1),
        sum_dtype(x.dtype) if dtype is None else dtypes.supported(dtype),
    )
    along, backend = as_axis(axis or 0, x.ndim), backend_of(x)
    result = backend.apply("cumulative", x, fn=fn, axis=along)
    if not include_initial:
        return result
    initial = as_dtype(int(fn == "prod"), x.dtype, backend)
    first = backend.expand(initial, (*x._shape[:along], 1, *x._shape[along + 1 :]))
    return backend.apply("concat", first, result, axis=along)


def reduce(fn: str, x: Array, axis: Any, keepdims: bool, dtype: Any = None) -> Array:
    axes = tuple(sorted(as_axes(axis, x.ndim)))
    dtype = x.dtype if dtype is None else dtypes.supported(dtype)
    # Eagerly, each run of neighbouring axes is reduced in turn. That would reorder a product, and
    # could leave a huge tensor on the way from an empty one.
    at_once = len(axes) > 1 and (REDUCTIONS[fn].is_ordered(dtype) or 0 in x._shape)
    result = backend_of(x).reduce(fn, *(_as_one_run(x, axes) if at_once else (x, axes)), dtype)
    if keepdims:
        return reshape(result, [1 if n in axes else size for n, size in enumerate(x._shape)])
    return result


def _as_one_run(x: Array, axes: tuple[int, ...]) -> tuple[Array, tuple[int, ...]]:
    """With `axes` side by side, in the order of memory, which is that of NumPy's product."""
    order = backend_of(x).memory_order(x)
    stepping = (axis for axis in order if axis in axes)
    run = [next(stepping) if axis in order else axis for axis in axes]
    before = [axis for axis in range(axes[-1]) if axis not in axes]
    moved = backend_of(x).permute(x, (*before, *run, *range(axes[-1] + 1, x.ndim)))
    return moved, tuple(range(len(before), axes[-1] + 1))


def _position(fn: str, x: Array, axis: int | None, keepdims: bool) -> Array:
    if axis is not None:
        return reduce(fn, x, as_axis(axis, x.ndim), keepdims)
    position = reduce(fn, reshape(x, -1), 0, keepdims=False)
    return reshape(position, [1] * x.ndim) if keepdims else position


def _not_empty(name: str, x: Any, axis: Any) -> Array:
    checked = tensor(x)
    axes = sorted(as_axes(axis, checked.ndim))
    shapes.reduce(backend_of(checked).require, checked._shape, axes, name, empty=False)
    return checked


def _count(x: Array, axis: Any) -> Any:
    return as_number(product(x._shape[n] for n in as_axes(axis, x.ndim)))


def inexact_dtypes(dtype: DType) -> tuple[DType, DType]:
    """The dtype to average in, and that of the result. 16-bit floats work in float32."""
    if dtype.kind in "biu":
        return F64, F64
    return F32 if dtype.itemsize == 2 else dtype, dtype


replay_exports(globals())
