"""Matrix products."""

from __future__ import annotations

from typing import Any

from ...ir import dtypes, shapes
from ...ir.expr import product
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, common_dtype, converted, tensor
from ..core.replaying import replay_exports
from .assignment import is_castable
from .elementwise import conj
from .manipulation import broadcast_to, expand_dims, moveaxis, reshape, squeeze

__all__ = ["matmul", "matrix_transpose", "tensordot", "vecdot"]


def matmul(x1: Any, x2: Any, /, *, dtype: Any = None) -> Array:
    """`x1 @ x2`. Leading axes broadcast, and a 1-D operand acts as a row or as a column.

    `dtype` is that of the sums and of the result, such as i32 for u8 by i8.
    """
    x, y = tensor(x1), tensor(x2)
    if not x.ndim or not y.ndim:
        raise ValueError("matmul does not take 0-d tensors; use *")
    backend, dtype = (
        backend_of(x, y),
        common_dtype([x, y]) if dtype is None else dtypes.supported(dtype),
    )
    for z in x, y:
        if not is_castable(z.dtype, dtype):
            raise TypeError(f"matmul cannot sum {dtypes.name(z.dtype)} in {dtypes.name(dtype)}")
    left, right = expand_dims(x, 0) if x.ndim == 1 else x, expand_dims(y, 1) if y.ndim == 1 else y
    batch = shapes.broadcast(backend.require, [left._shape[:-2], right._shape[:-2]])
    if not (multiply := backend.widening_matmul(x.dtype, y.dtype, dtype)):
        multiply, left, right = backend.matmul, converted(left, dtype), converted(right, dtype)
    left, right = (broadcast_to(z, batch + z._shape[-2:]) for z in (left, right))
    added = [axis for axis, z in ((-2, x), (-1, y)) if z.ndim == 1]
    return squeeze(multiply(left, right), added)._as_scalar()


def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Array:
    """Sums products over the last `axes` axes of `x1` and the first of `x2`, or over two lists."""
    x, y = tensor(x1), tensor(x2)
    left, right = axes if isinstance(axes, tuple | list) else (range(-axes, 0), range(axes))
    left, right = as_axes(left, x.ndim), as_axes(right, y.ndim)
    summed = [tuple(z._shape[axis] for axis in own) for z, own in ((x, left), (y, right))]
    inner = product(
        shapes.same(backend_of(x, y).require, "the sizes that tensordot sums over", summed)
    )
    x, y = moveaxis(x, left, range(-len(left), 0)), moveaxis(y, right, range(len(right)))
    rows, columns = x._shape[: x.ndim - len(left)], y._shape[len(right) :]
    matrices = reshape(x, (product(rows), inner)), reshape(y, (inner, product(columns)))
    return reshape(matmul(*matrices), rows + columns)


def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Array:
    """The dot product along `axis`, with `x1` conjugated. The other axes broadcast."""
    x, y = (moveaxis(z, axis, -1) for z in (x1, x2))
    shapes.same(backend_of(x, y).require, "the lengths in vecdot", [x._shape[-1:], y._shape[-1:]])
    x = conj(x) if x.dtype.kind == "c" else x
    return squeeze(matmul(expand_dims(x, -2), expand_dims(y, -1)), (-2, -1))._as_scalar()


def matrix_transpose(x: Any, /) -> Array:
    """Swap the last two axes."""
    x = tensor(x)
    if x.ndim < 2:
        raise ValueError(f"a matrix has at least two axes, got shape {shapes.show(x._shape)}")
    return moveaxis(x, -1, -2)


replay_exports(globals())
