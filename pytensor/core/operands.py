"""Turns what users pass into tensors, sizes and axes."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ...aot.arguments import any_array
from ...ir import dtypes
from ...ir.dtypes import BOOL, C128, F16, F32, F64, I64, DType
from ...ir.expr import Expr, Size
from ...ir.shapes import Shape
from .array import Array
from .backend import Backend, backend_of, current, eager_on_gpu, spelled, tracing
from .number import Number, SymbolicList, unknown_value

#: A Python number, perhaps one that is known only at run time. It adopts a tensor's dtype.
Weak: TypeAlias = bool | int | float | complex | Number
Operand: TypeAlias = Array | Weak

_DEFAULT_DTYPES: dict[type, DType] = {bool: BOOL, int: I64, float: F64, complex: C128}


def is_operand(x: object) -> bool:
    return isinstance(x, Array | Weak | np.ndarray | np.generic | list | tuple | SymbolicList)


def operand(x: Any) -> Operand:
    if isinstance(x, Array | Number) or type(x) in _DEFAULT_DTYPES:
        return x  # type: ignore[no-any-return]
    return as_number(x) if isinstance(x, Expr) else tensor(x)


def tensor(x: Any) -> Array:
    """A tensor as it is, and anything else as NumPy would read it."""
    if isinstance(x, Array):
        return x
    if isinstance(x, Number):
        return x.to(x.own_dtype)._as_scalar()
    if isinstance(x, SymbolicList):
        return x._as_tensor()
    if isinstance(x, list | tuple) and holds_traced(x):
        return _from_rows([tensor(item) for item in x])
    array = any_array(x)
    dtypes.supported(array.dtype)
    if isinstance(array, np.ndarray):
        result = current().constant(array)
        return result._as_scalar() if isinstance(x, Weak | np.generic) else result
    return eager_on_gpu(array.device.number).constant(array)


def _from_rows(items: Sequence[Array]) -> Array:
    trace, dtype = current(), common_dtype(items)
    items = [x if x.ndim else trace.adopt(x)._as_array() for x in items]
    rows = [x._backend.reshape(x, (1, *x._shape)) for x in items]
    return trace.apply("concat", *(converted(x, dtype) for x in rows), axis=0)


def holds_traced(x: Any) -> bool:
    if isinstance(x, list | tuple):
        return tracing.get() is not None and any(map(holds_traced, x))
    return isinstance(x, Array | Number | SymbolicList) and x._backend is tracing.get()


def as_dtype(x: Operand, dtype: DType, backend: Backend) -> Array:
    """A weak number as a 0-d tensor of `dtype`, which it must fit. A tensor stays as it is."""
    if isinstance(x, Array):
        return x
    return x.to(dtype) if isinstance(x, Number) else backend.number(x, dtype)


def promotes_as(x: Operand) -> DType | type:
    """A tensor's dtype, or the Python type of a weak number."""
    kind = x.dtype if isinstance(x, Array) else x.kind if isinstance(x, Number) else type(x)
    return BOOL if kind is bool else kind


def common_dtype(operands: Iterable[Operand]) -> DType:
    return promoted([promotes_as(x) for x in operands])


def _result_type(kinds: Sequence[DType | type]) -> DType:
    return np.result_type(*(kind() if isinstance(kind, type) else kind for kind in kinds))


def promoted(
    kinds: Sequence[DType | type], rule: Callable[[Sequence[DType | type]], DType] = _result_type
) -> DType:
    """What one of NumPy's rules gives for dtypes, and for the Python types of weak numbers.

    bf16 promotes as f16 does, and the two together give f32.
    """
    is_bfloat16 = [not isinstance(kind, type) and dtypes.is_bfloat16(kind) for kind in kinds]
    if not any(is_bfloat16):
        return dtypes.supported(rule(kinds), "the result's dtype")
    proxy = F32 if F16 in kinds else F16
    found = rule([proxy if swap else kind for kind, swap in zip(kinds, is_bfloat16, strict=True)])
    return dtypes.bfloat16() if found == F16 else dtypes.supported(found)


def converted(x: Array, dtype: DType) -> Array:
    return x if x.dtype == dtype else backend_of(x).cast(x, dtype)


# Sizes and axes


def as_number(size: Size) -> Any:
    """A size as users see it."""
    return size if isinstance(size, int) else Number(current(), int, size)


def as_size(x: Any) -> Size:
    """An integer of any kind, be it in a 0-d tensor."""
    if isinstance(x, Expr):
        return x
    if isinstance(x, Number):
        return x.as_size()
    if isinstance(x, Array) and not x.ndim and x.dtype.kind in "iu":
        return backend_of(x).read(x)
    return operator.index(x)


def as_sizes(x: Any) -> Shape:
    """One size or a sequence of them, be it in a 1-D tensor."""
    if isinstance(x, Array | np.ndarray) and x.ndim:
        if x.ndim > 1 or (x.dtype.kind not in "iu" and len(x)):
            raise TypeError(f"sizes must be a 1-D tensor of integers, got {x.dtype}{x.shape}")
    elif not isinstance(x, list | tuple | range):
        return (as_size(x),)
    return tuple(map(as_size, x))


def static(size: Size, use: str, instead: str) -> int:
    if isinstance(size, int):
        return size
    raise unknown_value(spelled(size, "a size"), use, instead)


def as_axis(axis: Any, rank: int) -> int:
    number = operator.index(axis)
    if not -rank <= number < rank:
        raise np.exceptions.AxisError(
            f"axis {number} is out of bounds for a tensor with {rank} axes"
        )
    return number % rank


def as_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """One axis or several, in the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    listed = axes if isinstance(axes, Iterable) and getattr(axes, "ndim", None) != 0 else [axes]
    numbers = tuple(as_axis(axis, rank) for axis in listed)
    if len(set(numbers)) < len(numbers):
        raise ValueError(f"an axis is repeated in {axes}")
    return numbers
