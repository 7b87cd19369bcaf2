"""Vectors whose length changes from step to step, or from path to path, such as Python's lists.

A loop's state has one type, and so has a branch's result. `T[?]` is that type for a vector of any
length. Nothing computes with one: `measure` names its length first.
"""

from __future__ import annotations

import numpy as np

from ..definition import NewSize, Trait
from ..expr import Size, Symbol, symbol
from ..patches import Patch
from ..shapes import Require
from ..sizes import all_of, le
from ..slices import span
from ..terms import Term
from ..types import UNSIZED, TensorType
from .registry import define, one_dtype


def _prefix(g: Term, length: Size) -> Patch:
    return Patch(g.slice(0, part := span(0, 1, length)).value, (part,))


@define(
    1,
    Trait.RESIZES,
    since=3,
    reference=lambda x: x,
    gradient=lambda g, y, x: [_prefix(g, *g.shape)],
)
def _unsize(require: Require, x: TensorType) -> TensorType:
    """The same elements, without their number in the type."""
    _check_vector("unsize", x)
    return TensorType(x.dtype, (UNSIZED,))


@define(
    1,
    Trait.RESIZES | Trait.READS_DATA,
    since=3,
    symbol="symbol",
    new_size=NewSize("length", lambda name, *_, **__: symbol(name)),
    reference=lambda x: (len(x), x),
    gradient=lambda g, y, x, symbol: [g],
)
def _measure(require: Require, x: TensorType, *, symbol: Symbol) -> TensorType:
    """The same elements, whose number is `symbol`."""
    if not x.is_unsized:
        raise TypeError(f"measure needs a vector of size ?, got {x}")
    return TensorType(x.dtype, (symbol,))


@define(
    2,
    Trait.RESIZES,
    since=3,
    keep="size",
    reference=lambda x, tail, keep: np.concatenate([x[:keep], tail]),
    gradient=lambda g, y, x, tail, keep: [_prefix(g, keep), g.slice(0, span(keep, 1, *tail.shape))],
)
def _splice(require: Require, x: TensorType, tail: TensorType, *, keep: Size) -> TensorType:
    """The first `keep` elements of `x`, and then `tail`. If `x` is dead, only `tail` costs time."""
    _check_vector("splice", x)
    _check_vector("splice", tail)
    (length,) = x.shape
    fits = all_of(le(0, keep), le(keep, length))
    require(fits, IndexError, "cannot keep {} of {} elements", keep, length)
    return TensorType(one_dtype("the operands of splice", x, tail), (keep + tail.shape[0],))


def _check_vector(name: str, x: TensorType) -> None:
    if x.rank != 1:
        raise TypeError(f"{name} needs a tensor with one axis, got {x}")
