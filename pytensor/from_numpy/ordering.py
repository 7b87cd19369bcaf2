"""NumPy's functions that sort and search, and those of sets."""

from __future__ import annotations

from typing import Any

from ...ir import shapes
from ...ir.dtypes import BOOL
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import tensor
from ..functions import sets, sorting
from ..functions.creation import ones
from ..functions.manipulation import concat, reshape
from .membership import isin
from .table import FUNCTIONS, implements, require_rank

FUNCTIONS.update(
    argpartition=lambda a, kth, axis=-1: sorting.argpartition(a, kth, axis),
    argsort=lambda a, axis=-1, kind=None, stable=None: sorting.argsort(a, axis),
    partition=lambda a, kth, axis=-1: sorting.partition(a, kth, axis),
    searchsorted=sorting.searchsorted,
    sort=lambda a, axis=-1, kind=None, stable=None: sorting.sort(a, axis),
    unique_all=sets.unique_all,
    unique_counts=sets.unique_counts,
    unique_inverse=sets.unique_inverse,
    unique_values=sets.unique_values,
)


@implements("lexsort")
def _lexsort(keys: Any) -> Array:
    first, *later = (require_rank("lexsort", tensor(key), 1, 1) for key in keys)
    order = sorting.argsort(first)
    for key in later:
        shapes.same(backend_of(key, order).require, "the keys' shapes", [key._shape, order._shape])
        order = order[sorting.argsort(key[order])]
    return order


@implements("unique")
def _unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    found = sets.Runs(ar, equal_nan=True, positions=return_index or return_inverse)
    wanted = [
        (return_index, found.indices),
        (return_inverse, found.inverse),
        (return_counts, found.counts),
    ]
    more = [make() for flag, make in wanted if flag]
    return (found.values, *more) if more else found.values


@implements("union1d")
def _union1d(ar1: Any, ar2: Any) -> Any:
    return _unique(concat([ar1, ar2], None))


@implements("intersect1d")
def _intersect1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    both = _merged(ar1, ar2, assume_unique)
    return both[:-1][both[:-1] == both[1:]]


@implements("setxor1d")
def _setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    both = _merged(ar1, ar2, assume_unique)
    end, differs = ones(both[:1].shape, BOOL), both[:-1] != both[1:]
    return both[concat([end, differs]) & concat([differs, end])]


@implements("setdiff1d")
def _setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    x = reshape(ar1, -1) if assume_unique else tensor(_unique(ar1))
    return x[isin(x, ar2, invert=True)]


def _merged(x: Any, y: Any, are_unique: bool) -> Array:
    return sorting.sort(concat([z if are_unique else _unique(z) for z in (x, y)], None))
