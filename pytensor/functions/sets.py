"""The distinct elements of a tensor, in ascending order. Each NaN is one, and the zeros are one."""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple

from ...ir.dtypes import BOOL, I64
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import tensor
from ..core.replaying import replay_exports
from .creation import ones_like
from .elementwise import imag, isnan, real
from .manipulation import concat, reshape
from .sorting import arranged, sort_order

__all__ = ["unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAllResult(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    values: Array
    inverse_indices: Array


def unique_all(x: Any, /) -> UniqueAllResult:
    """The distinct `values` of `x` in ascending order, and three int64 tensors.

    `indices` says where each first occurs in the flattened `x`, and `counts` how often.
    `inverse_indices` has the shape of `x`, and gives each element's place among the values.
    """
    runs = Runs(x, positions=True)
    return UniqueAllResult(runs.values, runs.indices(), runs.inverse(), runs.counts())


def unique_counts(x: Any, /) -> UniqueCountsResult:
    """The distinct `values` of `x` in ascending order, and the `counts` of each."""
    runs = Runs(x)
    return UniqueCountsResult(runs.values, runs.counts())


def unique_inverse(x: Any, /) -> UniqueInverseResult:
    """The distinct `values` of `x` in ascending order, and `inverse_indices` that give `x` back."""
    runs = Runs(x, positions=True)
    return UniqueInverseResult(runs.values, runs.inverse())


def unique_values(x: Any, /) -> Array:
    """The distinct elements of `x`, in ascending order. Each NaN is distinct."""
    return Runs(x).values


def _lexical_order(z: Array) -> Array:
    """By real parts, then by imaginary parts."""
    gather, by_imag = backend_of(z).gather, sort_order(imag(z))
    return gather(by_imag, [sort_order(gather(real(z), [by_imag], 0))], 0)


class Runs:
    """The runs of equal elements in a tensor that has been flattened and sorted."""

    def __init__(self, x: Any, equal_nan: bool = False, positions: bool = False) -> None:
        """`indices` and `inverse` need the `positions`, which take longer to sort than values."""
        self.x = tensor(x)
        self.flat = flat = reshape(self.x, -1)
        self.backend = backend = backend_of(flat)
        if positions or flat.dtype.kind == "c":
            ordered = backend.gather(flat, [self.order], 0)
        else:
            ordered = arranged(flat)
        before, after = ordered[:-1], ordered[1:]
        differs = after != before
        if equal_nan:
            differs = differs & ~(isnan(after) & isnan(before))
        self.is_start = concat([ones_like(ordered[:1], dtype=BOOL), differs])
        self.values = backend.select(ordered, self.is_start, 0)

    @cached_property
    def order(self) -> Array:
        return _lexical_order(self.flat) if self.flat.dtype.kind == "c" else sort_order(self.flat)

    def indices(self) -> Array:
        return self.backend.select(self.order, self.is_start, 0)

    def counts(self) -> Array:
        (starts,) = self.backend.nonzero(self.is_start)
        end = reshape(self.backend.size(self.flat._shape[0]), 1)
        return concat([starts, end])[1:] - starts

    def inverse(self) -> Array:
        numbers = self.backend.apply("cumulative", self.is_start.astype(I64), fn="sum", axis=0) - 1
        result = self.backend.iota(self.order._shape[0])
        self.backend.scatter("set", result, result, numbers, [self.order], 0)
        return reshape(result, self.x._shape)


replay_exports(globals())
