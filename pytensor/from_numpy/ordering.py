"""NumPy's functions that sort and search, and those of sets."""

from __future__ import annotations

from typing import Any

from ...ir import shapes
from ...ir.dtypes import I64, U64
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import converted, tensor
from ..functions import elementwise as e
from ..functions import sets, sorting
from .table import FUNCTIONS, implements, require_rank

FUNCTIONS.update(
    argsort=lambda a, axis=-1, kind=None, stable=None: sorting.argsort(a, axis),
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
    found = sets.Runs(ar, equal_nan=True)
    wanted = [
        (return_index, found.indices),
        (return_inverse, found.inverse),
        (return_counts, found.counts),
    ]
    more = [make() for flag, make in wanted if flag]
    return (found.values, *more) if more else found.values


@implements("isin")
def _isin(element: Any, test_elements: Any, invert: bool = False) -> Array:
    x, table = tensor(element), tensor(test_elements)
    possible = ~e.isnan(x)
    if {x.dtype.kind, table.dtype.kind} == {*"iu"} and U64 in (x.dtype, table.dtype):
        # No dtype holds both. Equal bits are equal numbers, unless the top one is set.
        x, table = converted(x, I64), converted(table, I64)
        possible = x >= 0
    table = sorting.sort(table, None)
    first, end = (sorting.searchsorted(table, x, side) for side in ("left", "right"))
    return ((first < end) & possible) != bool(invert)
