"""NumPy's functions that choose, count and put."""

from __future__ import annotations

from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, C128, F64, I64, U8, U64
from ...ir.expr import product
from ...ir.sizes import all_of, le, lt, maximum, select
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import (
    as_axis,
    as_number,
    as_size,
    as_sizes,
    common_dtype,
    converted,
    operand,
    tensor,
)
from ..core.predication import require_all
from ..functions import assignment, indexing, ranges, rearranging, reductions, sorting
from ..functions import elementwise as e
from ..functions.creation import asarray, bitcast, zeros
from ..functions.manipulation import broadcast_to, concat, flip, moveaxis, reshape, slice_axis
from .statistics import mask_for
from .table import FUNCTIONS, as_float64, implements, require_rank, unsupported, writable

FUNCTIONS.update(
    argwhere=lambda a: indexing.nonzero(a, as_tuple=False),
    compress=lambda condition, a, axis=None: indexing.take(
        a, indexing.nonzero(require_rank("compress", tensor(condition), 1, 1))[0], axis
    ),
    flatnonzero=lambda a: indexing.nonzero(reshape(a, -1))[0],
    nonzero=indexing.nonzero,
)


@implements("where")
def _where(condition: Any, *choices: Any) -> Any:
    if len(choices) == 1:
        raise ValueError("np.where takes both x and y, or neither")
    return e.where(condition, *choices) if choices else indexing.nonzero(condition)


@implements("select")
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs as many choices as conditions, and at least one")
    dtype = common_dtype(map(operand, [*choicelist, default]))
    result = asarray(default, dtype)
    for condition, choice in reversed(list(zip(map(tensor, condlist), choicelist, strict=True))):
        if condition.dtype != BOOL:
            raise TypeError(f"np.select takes boolean conditions, got {condition.dtype}")
        result = e.where(condition, asarray(choice, dtype), result)
    return result


@implements("take")
def take(a: Any, indices: Any, axis: int | None = None, mode: str = "raise") -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f'take: mode is "raise", "wrap" or "clip", got {mode!r}')
    if mode != "raise":
        size, picks = FUNCTIONS["size"](a, axis), converted(indexing.index_tensor(indices), I64)
        indices = picks % size if mode == "wrap" else e.clip(picks, 0, size - 1)
    return indexing.take(a, indices, axis)


@implements("take_along_axis")
def _take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Array:
    return rearranging.take_along_axis(
        reshape(arr, -1) if axis is None else arr, indices, axis or 0
    )


@implements("unravel_index")
def _unravel_index(indices: Any, shape: Any) -> tuple[Array, ...]:
    flat, digits = converted(indexing.index_tensor(indices), I64), []
    sizes = as_sizes(shape)
    inside = (flat >= 0) & (flat < as_number(product(sizes)))
    require_all(inside, "np.unravel_index: an index is out of bounds for the shape")
    for size in reversed(sizes):
        flat, digit = divmod(flat, as_number(size))
        digits.append(digit)
    return tuple(reversed(digits))


@implements("ravel_multi_index")
def _ravel_multi_index(multi_index: Any, dims: Any) -> Array:
    digits, sizes = [tensor(x) for x in multi_index], as_sizes(dims)
    if len(digits) != len(sizes) or not sizes:
        raise ValueError(f"np.ravel_multi_index got {len(digits)} indices for {len(sizes)} axes")
    flat = asarray(0, I64)
    fits = le(product(sizes), 2**63 - 1)
    backend_of(*digits, *sizes).require(fits, ValueError, "np.ravel_multi_index: too many elements")
    for digit, size in zip(digits, map(as_number, sizes), strict=True):
        assignment.check_cast("an index", digit.dtype, flat)
        require_all(
            (digit >= 0) & (digit < size), "np.ravel_multi_index: an index is out of bounds"
        )
        flat = flat * size + converted(digit, I64)
    return flat


@implements("copyto")
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target, source = writable("np.copyto", dst), operand(src)
    dtype = source.dtype if isinstance(source, Array) else common_dtype([target, source])
    assignment.check_cast("np.copyto", dtype, target, casting)
    values = asarray(source, target.dtype)
    target[...] = values if where is True else e.where(mask_for(target, where), values, target)


@implements("put_along_axis")
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    target, picks = writable("np.put_along_axis", arr), tensor(indices)
    if axis is None:
        raise unsupported("np.put_along_axis with axis=None")
    if picks.dtype.kind not in "iu":
        raise IndexError(f"np.put_along_axis takes integer indices, got {picks.dtype}")
    require_rank("put_along_axis", picks, target.ndim, target.ndim)
    key = ranges.grid_lines([ranges.arange(size) for size in target.shape], "ij")
    key[as_axis(axis, target.ndim)] = picks
    target[tuple(key)] = values


@implements("fill_diagonal")
def _fill_diagonal(a: Any, val: Any) -> None:
    target = require_rank("fill_diagonal", writable("np.fill_diagonal", a), 2, 2)
    steps = ranges.arange(target.diagonal().shape[0])
    target[steps, steps] = val


# Bins


def _in_order(x: Array) -> Array:
    """Whether a vector is sorted, with NaN as the greatest."""
    return ((x[:-1] <= x[1:]) | e.isnan(x[1:])).all()


@implements("digitize")
def _digitize(x: Any, bins: Any, right: bool = False) -> Array:
    edges = require_rank("digitize", tensor(bins), 1, 1)
    # NumPy takes edges to fall if its first step between unequal ones is to a NaN.
    before, after = edges[:-1], edges[1:]
    rising = _in_order(edges) & ((before < after).any() | (before == after).all())
    require_all(rising | _in_order(flip(edges)), "np.digitize: bins must rise or fall throughout")
    table = e.where(rising, edges, flip(edges))
    places = sorting.searchsorted(table, tensor(x), "left" if right else "right")
    return e.where(rising, places, edges.shape[0] - places)


@implements("bincount")
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Array:
    numbers, least = require_rank("bincount", tensor(x), 1, 1), as_size(minlength)
    if numbers.dtype.kind not in "biu":
        raise TypeError(f"np.bincount counts integers, got {dtypes.name(numbers.dtype)}")
    backend, bins = backend_of(numbers, least), converted(numbers, I64)
    backend.require(le(0, least), ValueError, "np.bincount: minlength is negative: {}", least)
    # As an unsigned number, a negative one is the greatest, so one pass finds both.
    word = bitcast(bins, U64) if numbers.dtype.kind == "i" else numbers
    greatest = backend.read(converted(backend.reduce("max", word, (0,), word.dtype), I64))
    backend.require(le(0, greatest), ValueError, "np.bincount cannot count negative numbers")
    count = maximum(select(lt(0, bins._shape[0]), greatest, -1), least - 1) + 1
    return _totals(count, bins, None if weights is None else as_float64("bincount", weights))


def _totals(count: Any, bins: Array, weights: Array | None) -> Array:
    """The `bins` are known to lie below `count`, so no pass checks them."""
    backend = backend_of(bins, weights)
    if weights is None:
        weights = broadcast_to(asarray(1, I64), bins._shape)
    what = "the shapes of the values and of their weights"
    shapes.same(backend.require, what, [bins._shape, weights._shape])
    wide = {"f": F64, "c": C128}.get(dtypes.kind(weights.dtype), weights.dtype)
    totals, addends = zeros(count, wide), broadcast_to(converted(weights, wide), bins._shape)
    backend.scatter("add", totals, totals, addends, [bins], 0)
    return converted(totals, weights.dtype)


@implements("histogram")
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, Array]:
    x = converted(tensor(a), U8) if tensor(a).dtype == BOOL else tensor(a)
    if isinstance(bins, str):
        raise unsupported(f"np.histogram with bins={bins!r}")
    if tensor(bins).ndim:
        edges = require_rank(
            "histogram", bins if isinstance(bins, Array) else asarray(bins, copy=True), 1, 1
        )
        require_all(_in_order(edges), "np.histogram: bins must rise")
        places = _bins_of(x, edges)
    else:
        ends = _extremes(x) if range is None else tuple(map(operand, range))
        edges = _even_edges(x, as_size(bins), *ends)
        places = _even_bins_of(x, edges)
        if range is not None and x.dtype.kind in "iu":  # The edges may have been rounded.
            low, high = ends
            places = e.where((low == high) | ((x >= low) & (x <= high)), places, 0)
    weighed = None if weights is None else tensor(weights)
    counts = _totals(edges.shape[0] + 1, places, weighed)[1:-1]
    return counts / rearranging.diff(edges).astype(F64) / counts.sum() if density else counts, edges


@implements("delete")
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Array:
    x = reshape(arr, -1) if axis is None else tensor(arr)
    along = as_axis(axis or 0, x.ndim)
    size = as_number(x._shape[along])
    if isinstance(obj, slice) or indexing.index_tensor(obj).ndim:
        gone = zeros(size, BOOL)
        gone[obj] = True
        return x[(*[slice(None)] * along, ~gone)]
    places = ranges.arange(size)
    return indexing.take(x, places[:-1] + (places[:-1] >= places[obj]), along)


@implements("insert")
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    x = reshape(arr, -1) if axis is None else tensor(arr)
    along = as_axis(axis or 0, x.ndim)
    if isinstance(obj, slice) or tensor(obj).ndim:
        raise unsupported("np.insert at several places")
    at, size = as_size(obj), x._shape[along]
    text = f"index {{}} is out of bounds for axis {along} with size {{}}"
    backend_of(x, at).require(all_of(le(-size, at), le(at, size)), IndexError, text, at, size)
    new = asarray(values, x.dtype)
    new = moveaxis(reshape(new, (1,) * (x.ndim - new.ndim) + new._shape), 0, along)
    new = broadcast_to(new, (*x._shape[:along], new._shape[along], *x._shape[along + 1 :]))
    return concat(
        [slice_axis(x, along, None, at, 1), new, slice_axis(x, along, at, None, 1)], along
    )


def _bins_of(x: Array, edges: Array) -> Array:
    """Bin 0 is for what lies below the edges, and the last for what lies above."""
    x, last = (converted(z, common_dtype([x, edges])) for z in (x, edges[-1]))
    return sorting.searchsorted(edges, x, "right") - ((x == last) | (e.isnan(x) & e.isnan(last)))


def _even_bins_of(x: Array, edges: Array) -> Array:
    """As in NumPy, arithmetic finds each to within one, and the edges settle it."""
    backend, last = backend_of(x, edges), edges.shape[0] - 2
    low, high = (converted(edges[n], F64) for n in (0, -1))
    guess = converted((converted(x, F64) - low) / (high - low) * (last + 1), I64)
    guess = e.minimum(e.maximum(guess, 0), last)
    left, right = (backend.gather(edges, [guess + n], 0) for n in (0, 1))
    place = guess + 1 - (x < left) + ((x >= right) & (guess != last))
    return e.where((x >= edges[0]) & (x <= edges[-1]), place, 0)


def _extremes(x: Array) -> tuple[Any, ...]:
    """With no elements, they are 0 and 1."""
    return tuple(
        e.where(x.size == 0, asarray(end, x.dtype), reductions.reduce(fn, x, None, keepdims=False))
        for end, fn in enumerate(("min", "max"))
    )


def _even_edges(x: Array, count: Any, *ends: Any) -> Array:
    backend_of(x, count).require(lt(0, count), ValueError, "np.histogram needs at least one bin")
    dtype = common_dtype([x, *ends])
    low, high = (asarray(end, common_dtype([*ends, 0.0])) for end in ends)
    text = "np.histogram: the range must be finite, and must not fall"
    require_all(e.isfinite(low) & e.isfinite(high) & (low <= high), text)
    low, high = e.where(low == high, low - 0.5, low), e.where(low == high, high + 0.5, high)
    edges = ranges.linspace(low, high, count + 1, dtype=F64 if dtype.kind in "biu" else dtype)
    require_all(edges[:-1] < edges[1:], "np.histogram: too many bins for the range of the data")
    return edges
