"""The ops that name a size for all that follows them."""

from __future__ import annotations

import numpy as np

from .. import dtypes
from ..definition import NewSize, Trait
from ..dtypes import BOOL, I64
from ..expr import MAX_SIZE, Size, Symbol, bounds, symbol
from ..shapes import Require
from ..types import TensorType
from .registry import define

_LEAST, _MOST = dtypes.integer_range(I64)


@define(
    1,
    Trait.READS_DATA,
    symbol="symbol",
    new_size=NewSize("count", lambda name, *_, **__: symbol(name, 0, MAX_SIZE)),
    reference=lambda mask: (np.count_nonzero(mask), *np.nonzero(mask)),
)
def _nonzero(require: Require, mask: TensorType, *, symbol: Symbol) -> list[TensorType]:
    """The positions of the true elements, one result for each axis. `symbol` is their number."""
    if mask.dtype != BOOL or not mask.shape:
        raise TypeError(f"nonzero needs a bool tensor with at least one axis, got {mask}")
    return [TensorType(I64, (symbol,))] * mask.rank


@define(
    1,
    Trait.READS_DATA,
    symbol="symbol",
    new_size=NewSize("value", lambda name, x, **_: symbol(name, *dtypes.integer_range(x.dtype))),
    reference=lambda x: (x,),
)
def _read(require: Require, x: TensorType, *, symbol: Symbol) -> list[TensorType]:
    """Names the value of a 0-d integer `symbol`, for use in sizes."""
    if x.shape or x.dtype.kind not in "biu" or x.dtype == dtypes.U64:
        raise TypeError(f"read needs a 0-d integer that fits i64, got {x}")
    return []


@define(
    1,
    Trait.INSPECTS_ARGUMENT,
    since=2,
    axis="int",
    symbol="symbol",
    new_size=NewSize("stride", lambda name, *_, **__: symbol(name, _LEAST, _MOST)),
    reference=lambda x, axis: (x.strides[axis],),
)
def _stride(require: Require, x: TensorType, *, axis: int, symbol: Symbol) -> list[TensorType]:
    """Names the stride in bytes of an axis of an argument, as the caller passed it."""
    if not 0 <= axis < x.rank:
        raise ValueError(f"stride: {x} has no axis {axis}")
    return []


def _abbreviation(name: str, *, value: Size, **_: object) -> Symbol:
    """The host refuses a value beyond 64 bits."""
    return symbol(name, *(min(max(end, _LEAST), _MOST) for end in bounds(value)))


@define(
    0,
    Trait.OUTERMOST,
    since=2,
    name="symbol",
    value="size",
    new_size=NewSize("size", _abbreviation),
    reference=lambda value: (value,),
)
def _let(require: Require, *, name: Symbol, value: Size) -> list[TensorType]:
    """Gives a size a short name."""
    return []
