"""`np.isin`, by comparisons, a table of flags or a search.

Which of them is best depends on the data. So each takes a slice of the elements, and all the slices
but one are empty.
"""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

from ...ir.dtypes import BOOL, I64, U64
from ...ir.expr import MAX_SIZE, Size
from ...ir.sizes import all_of, le, lt, maximum, minimum, select
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_number, common_dtype, converted, tensor
from ..functions import elementwise as e
from ..functions import sorting
from ..functions.creation import ones, zeros
from ..functions.manipulation import concat, reshape
from .table import implements

#: Each element is compared with up to `_FEW` values, by a shorter kernel if they are `_FEWEST`.
_FEWEST, _FEW = 6, 24
#: A table may have so many flags for each element and value.
_SPARSEST = 8


@implements("isin")
def isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False
) -> Array:
    x, values = reshape(element, -1), reshape(test_elements, -1)
    if {x.dtype.kind, values.dtype.kind} == {*"iu"} and U64 in (x.dtype, values.dtype):
        # No dtype holds both. Equal bits are equal numbers, unless the top one is set.
        x = converted(x, I64)
        found = _is_among(x, converted(values, I64)) & (x >= 0)
    else:
        found = _is_among(*(converted(z, common_dtype([x, values])) for z in (x, values)))
    return reshape(~found if invert else found, tensor(element)._shape)


def _is_among(x: Array, values: Array) -> Array:
    backend, (size,), (count,) = backend_of(x, values), x._shape, values._shape
    if isinstance(count, int) and count <= _FEW:
        return reduce(operator.or_, (x == value for value in values), zeros(size, BOOL))
    x, values = backend.adopt(x), backend.adopt(values)
    is_many: Size = lt(_FEW, count)
    pieces = [
        _by_comparison(_all_if(applies, x), values, most)
        for fewer, most in ((-1, _FEWEST), (_FEWEST, _FEW))
        if (applies := all_of(lt(fewer, count), le(count, most))) != 0
    ]
    if x.dtype.kind in "biu":
        wide = converted(values, I64)
        least, greatest = (backend.reduce(fn, wide, (0,), I64) for fn in ("min", "max"))
        limit = as_number(minimum(size + count, MAX_SIZE // _SPARSEST // 2) * _SPARSEST)
        fits = (greatest - least >= 0) & (greatest - least < limit) & (as_number(is_many) != 0)
        flags = backend.read(e.where(fits, greatest - least + 1, 0))
        tabled = lt(0, flags)
        pieces.append(_by_table(_all_if(tabled, x), _all_if(tabled, values), least, flags))
        is_many = select(tabled, 0, is_many)
    pieces.append(_by_search(_all_if(is_many, x), _all_if(is_many, values)))
    return reshape(concat(pieces), size)


def _all_if(condition: Size, x: Array) -> Array:
    return backend_of(x).slice(x, 0, span(0, 1, select(condition, x._shape[0], 0)))


def _by_comparison(x: Array, values: Array, most: int) -> Array:
    """The last value stands in for those that are missing."""
    backend, count = backend_of(x), values.shape[0]
    padded = concat([values[:most], zeros(1, values.dtype)])
    few = backend.gather(padded, [e.minimum(backend.iota(most), count - 1)], 0)
    return tensor(reduce(operator.or_, (x == value for value in few)) & (count > 0))


def _by_table(x: Array, values: Array, least: Array, count: Size) -> Array:
    """One more flag follows the `count`, for all that lies outside them."""
    backend = backend_of(x)
    last = converted(backend.size(count), U64)
    x, values = (
        converted(e.minimum(converted(converted(z, I64) - least, U64), last), I64)
        for z in (x, values)
    )
    flags = zeros(maximum(count, 0) + 1, BOOL)
    backend.scatter("set", flags, flags, ones(values._shape, BOOL), [values], 0)
    return backend.gather(flags, [x], 0)


def _by_search(x: Array, values: Array) -> Array:
    table = sorting.sort(values)
    return backend_of(x).gather(table, [sorting.searchsorted(table, x)], 0) == x
