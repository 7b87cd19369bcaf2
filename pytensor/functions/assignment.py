"""Writing: `x[key] = value`, the in-place operators, and `scatter_add`."""

from __future__ import annotations

from math import prod
from typing import Any

import numpy as np

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, I64
from ...ir.shapes import Shape
from ...ir.sizes import all_of, eq
from ..core.array import Array
from ..core.backend import backend_of, current, is_unfused
from ..core.number import Number, SymbolicList
from ..core.operands import (
    Operand,
    as_axis,
    as_dtype,
    common_dtype,
    converted,
    operand,
    promotes_as,
    tensor,
)
from ..core.promotion import operand_dtype
from ..core.replaying import replay_exports
from . import indexing
from .manipulation import broadcast_to, reshape, stack

__all__ = ["scatter_add"]

#: With rows and a tensor this big, to find the rows of a mask costs less than a blend.
_LONG_ROW, _MANY = 64, 1 << 19


def scatter_add(x: Any, indices: Any, values: Any, axis: int = 0) -> Array:
    """A copy of `x` with `values` added at `indices` along `axis`, as `np.add.at` adds them.

    `values` broadcasts to the shape of `take(x, indices, axis)`, and is first cast to the dtype of
    `x`, whose kind must hold it. An index that repeats is added to each time, in order.
    """
    x, picks = tensor(x), converted(indexing.index_tensor(indices), I64)
    along = as_axis(axis, x.ndim)
    values = operand(values)
    backend = backend_of(x, picks, values)
    result = backend.adopt(x).copy()._as_array()
    _check_addend("scatter_add", x, values)
    parsed = indexing.ParsedIndex(result, [(picks, along, along)])
    _scatter("add", result, result, _value_for(result, values), parsed, along)
    return result


def add_at(x: Array, key: Any, values: Any) -> None:
    """`np.add.at`."""
    _check_addend("np.add.at", x, values := operand(values))
    parsed = indexing.parse_index(x := x._as_array(), key)
    if parsed.tensors:
        view, axis = indexing.with_indexed_axes_adjacent(x._backend, parsed)
        _scatter("add", x, view, _value_for(x, values), parsed, axis)
    else:
        setitem(x, key, parsed.view + _value_for(x, values))


def setitem(x: Array, key: Any, value: Any) -> None:
    backend, x = x._backend, x._as_array()
    backend.check_writable(x)
    parsed = indexing.parse_index(x, key)
    values = _value_for(x, value)
    if parsed.is_basic:
        view = indexing.basic_view(parsed)
        backend.assign(x, view, _spread(values, view._shape))
        return
    (view, axis), mask = indexing.with_indexed_axes_adjacent(backend, parsed), parsed.mask
    if mask is not None and values.ndim > 1 and mask.ndim == x.ndim == view.ndim:
        raise TypeError(f"a mask of every axis takes 0-d or 1-D values, got {values.ndim} axes")
    # A blend passes over all the rows, and a scatter over only those that are chosen.
    is_of_rows = mask is not None and is_unfused(backend) and _has_long_rows(view, axis + mask.ndim)
    if mask is not None and all(size == 1 for size in values._shape) and not is_of_rows:
        mask = reshape(backend.adopt(mask), mask._shape + (1,) * (view.ndim - axis - mask.ndim))
        choices, wanted = [mask, reshape(values, ()), view], [BOOL, x.dtype, x.dtype]
        if not backend.map_into(view, "where", choices, wanted):
            backend.assign(x, view, backend.map("where", choices, wanted))
    else:
        _scatter("set", x, view, values, parsed, axis)


def _has_long_rows(x: Array, axis: int) -> bool:
    return prod(x.shape[axis:]) >= _LONG_ROW and x.size >= _MANY


def update_at_once(x: Array, name: str, other: Any) -> bool:
    """An in-place operator with no temporary. False if it has done nothing."""
    backend = backend_of(x, other)
    if not is_unfused(backend) or name in ("pow", "matmul") or isinstance(other, list | tuple):
        return False
    y = operand(other)
    if operand_dtype(name, x.dtype, promotes_as(y)) != x.dtype:
        return False
    return backend.map_into(x, name, [x, as_dtype(y, x.dtype, backend)], [x.dtype] * 2)


def update(x: Array, name: str, result: Array) -> Array:
    """The second half of an in-place operator, whose ordinary form has given `result`."""
    backend = x._backend
    check_cast(f"in-place {name}", result.dtype, x)
    what = f"the shapes of an in-place {name} and of its target"
    shapes.same(backend.require, what, [result._shape, x._shape])
    backend.assign(x, x, broadcast_to(_value_for(x, result), x._shape))
    return x


def _scatter(
    fn: str, x: Array, view: Array, values: Array, parsed: indexing.ParsedIndex, axis: int
) -> None:
    backend = x._backend
    indices = indexing.checked_indices(backend, parsed)
    shape = shapes.gather(backend.require, view._shape, [i._shape for i in indices], axis)
    backend.scatter(fn, x, view, _spread(values, shape), indices, axis)


def _check_addend(what: str, x: Array, values: Operand) -> None:
    if (dtype := common_dtype([x, values])).kind not in "iu" or x.dtype.kind == "b":
        check_cast(what, dtype, x)


def is_castable(source: dtypes.DType, goal: dtypes.DType, rule: Any = "same_kind") -> bool:
    # NumPy does not know what kind of number bf16 is.
    source, goal = (dtypes.F32 if dtypes.is_bfloat16(d) else d for d in (source, goal))
    return np.can_cast(source, goal, rule)


def check_cast(what: str, dtype: dtypes.DType, target: Array, rule: Any = "same_kind") -> None:
    if not is_castable(dtype, target.dtype, rule):
        raise TypeError(
            f"{what} gives {dtypes.name(dtype)}, which the {rule.replace('_', '-')} rule does not "
            f"cast to the target's {dtypes.name(target.dtype)}; use astype"
        )


def _value_for(x: Array, value: Any) -> Array:
    """With the dtype and the device of `x`. A Python integer must fit, and anything else casts."""
    if isinstance(value, Number):
        value = value.to(x.dtype)
    elif isinstance(value, SymbolicList):
        value = value._as_tensor(x.dtype)
    elif isinstance(value, list | tuple) and _holds_tensors(value):
        value = stack([_value_for(x, item) for item in value])
    elif isinstance(value, int | float | complex):
        value = current().number(value, x.dtype)
    elif isinstance(value, list | tuple):
        value = np.array(value, x.dtype)
    return converted(x._backend.adopt(tensor(value)), x.dtype)._as_array()


def _holds_tensors(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return any(map(_holds_tensors, x))
    return isinstance(x, Array | Number)


def _spread(values: Array, shape: Shape) -> Array:
    """Broadcast to `shape`, after dropping any leading axes of size 1 that it has no room for."""
    if (extra := values.ndim - len(shape)) > 0:
        own = values._shape
        text = f"cannot assign shape {shapes.holes(own)} to shape {shapes.holes(shape)}"
        ones = all_of(*(eq(size, 1) for size in own[:extra]))
        values._backend.require(ones, ValueError, text, *own, *shape)
        values = reshape(values, own[extra:])
    return broadcast_to(values, shape)


replay_exports(globals())
