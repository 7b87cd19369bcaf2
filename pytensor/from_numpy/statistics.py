"""NumPy's reductions and statistics."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import BOOL, DType
from ...ir.expr import product
from ...ir.scalar import REDUCTIONS
from ...ir.sizes import eq
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import as_axes, as_number, common_dtype, converted, promoted, tensor
from ..core.predication import require_all
from ..functions import elementwise as e
from ..functions import reductions
from ..functions.creation import asarray
from ..functions.manipulation import broadcast_to, concat, expand_dims, moveaxis, reshape, squeeze
from .table import FUNCTIONS, implements, require_rank, unsupported, widened


def mask_for(x: Array, where: Any) -> Array:
    """A `where=` argument, in the shape of `x`."""
    if (mask := tensor(where)).dtype != BOOL:
        raise TypeError(f"where= takes booleans, got {dtypes.name(mask.dtype)}")
    return broadcast_to(mask, x._shape)


def _masked(a: Any, where: Any, elsewhere: Any) -> Array:
    x = tensor(a)
    return x if where is True else e.where(mask_for(x, where), x, asarray(elsewhere, x.dtype))


def _without_nan(a: Any, instead: Any) -> Array:
    return _masked(a, ~e.isnan(a), instead)


def _sum_dtype(a: Any, dtype: Any, out: Array | None) -> Any:
    """The dtype of a sum or a product, or None for the usual one."""
    return widened(a, out).dtype if dtype is None and out is not None else dtype


def _widened_floats(a: Any, out: Array | None) -> Array:
    """Integers are averaged in f64, whatever `out` is."""
    return tensor(a) if tensor(a).dtype.kind in "biu" else widened(a, out)


def as_rows(x: Array, axis: Any) -> Array:
    """With the axes of `axis` as one last axis. Reduced axes stay before it, as 1."""
    axes = sorted(as_axes(axis, x.ndim))
    kept = [1 if n in axes else size for n, size in enumerate(x._shape)]
    rows = moveaxis(x, axes, range(-len(axes), 0))
    return reshape(rows, (*kept, product(x._shape[n] for n in axes)))


def _starts_from_initial(fn: str, dtype: DType) -> bool:
    """Whether the total of the elements alone might overflow, where one from `initial` does not."""
    return dtypes.is_half(dtype) or (fn == "prod" and dtype.kind in "fc")


def _total(fn: str, combine: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    identity = int(fn == "prod")

    @implements(fn)
    def function(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        out: Array | None = None,
    ) -> Array:
        reduce, dtype = reductions.prod if identity else reductions.sum, _sum_dtype(a, dtype, out)
        x = _masked(a, where, identity)
        working = x.dtype if dtype is None else dtypes.supported(dtype)
        if initial is not None and _starts_from_initial(fn, working):
            rows = as_rows(converted(x, working), axis)
            first = broadcast_to(asarray(initial, working), (*rows._shape[:-1], 1))
            total = reduce(concat([first, rows], -1), -1)
            return total if keepdims else squeeze(total, as_axes(axis, x.ndim))
        total = reduce(x, axis, dtype=dtype, keepdims=keepdims)
        return total if initial is None else combine(total, asarray(initial, total.dtype))

    @implements(f"nan{fn}")
    def of_numbers(
        a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, out: Any = None
    ) -> Array:
        return function(_without_nan(a, identity), axis, dtype, keepdims, out=out)

    return function


def _running_total(fn: str, cumulative: Callable[..., Array]) -> Callable[..., Array]:
    @implements(f"cumulative_{fn}")
    def function(
        x: Any, axis: Any = None, dtype: Any = None, include_initial: bool = False, out: Any = None
    ) -> Array:
        return cumulative(x, axis, dtype=_sum_dtype(x, dtype, out), include_initial=include_initial)

    @implements(f"cum{fn}")
    def flattening(a: Any, axis: Any = None, dtype: Any = None, out: Any = None) -> Array:
        return function(reshape(a, -1) if axis is None else a, axis, dtype, out=out)

    return flattening


sum, prod = _total("sum", e.add), _total("prod", e.multiply)
_cumsum = _running_total("sum", reductions.cumulative_sum)
_running_total("prod", reductions.cumulative_prod)


@implements("nancumsum")
def _nancumsum(a: Any, axis: Any = None, dtype: Any = None, out: Array | None = None) -> Array:
    return _cumsum(_without_nan(a, 0), axis, dtype, out)


def _extreme(fn: str) -> Callable[..., Array]:
    @implements(fn, f"a{fn}")
    def function(
        a: Any,
        axis: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
        out: Array | None = None,
    ) -> Array:
        if initial is None:
            if where is not True:
                raise ValueError(f"{fn} has no identity, so where= needs initial=")
            return (reductions.max if fn == "max" else reductions.min)(a, axis, keepdims=keepdims)
        x = widened(a, out)
        found = reductions.reduce(fn, _masked(x, where, initial), axis, keepdims)
        return (e.maximum if fn == "max" else e.minimum)(found, asarray(initial, x.dtype))

    return function


def _extreme_of_numbers(fn: str) -> Callable[..., Array]:
    @implements(f"nan{fn}")
    def function(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
        x = tensor(a)
        found = FUNCTIONS[fn](_without_nan(x, REDUCTIONS[fn].identity(x.dtype)), axis, keepdims)
        if x.dtype.kind in "biu":
            return tensor(found)
        return e.where(all(e.isnan(x), axis, keepdims), math.nan, found)

    return function


def _place_among_numbers(fn: str, place: Callable[..., Array]) -> None:
    @implements(f"nanarg{fn}")
    def function(a: Any, axis: Any = None, keepdims: bool = False) -> Array:
        x = tensor(a)
        found = place(_without_nan(x, REDUCTIONS[fn].identity(x.dtype)), axis, keepdims=keepdims)
        require_all(any(~e.isnan(x), axis), f"np.nanarg{fn}: a slice holds only NaN")
        return found


_place_among_numbers("max", reductions.argmax)
_place_among_numbers("min", reductions.argmin)
max, min = _extreme("max"), _extreme("min")
nanmax, nanmin = _extreme_of_numbers("max"), _extreme_of_numbers("min")


@implements("all")
def all(a: Any, axis: Any = None, keepdims: bool = False, where: Any = True) -> Array:
    return reductions.all(_masked(a, where, 1), axis, keepdims=keepdims)


@implements("any")
def any(a: Any, axis: Any = None, keepdims: bool = False, where: Any = True) -> Array:
    return reductions.any(_masked(a, where, 0), axis, keepdims=keepdims)


@implements("ptp")
def _ptp(a: Any, axis: Any = None, keepdims: bool = False, out: Array | None = None) -> Array:
    x = widened(a, out)
    return max(x, axis, keepdims) - min(x, axis, keepdims)


@implements("mean")
def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    keepdims: bool = False,
    where: Any = True,
    out: Array | None = None,
) -> Array:
    x = _widened_floats(a, out) if dtype is None else asarray(a, dtype)
    working, own = reductions.inexact_dtypes(x.dtype)
    if dtype is not None and x.dtype.kind in "biu":  # The sum wraps, and the quotient is cut.
        working, own = x.dtype, x.dtype if out is None else out.dtype
    elif where is True:
        return reductions.mean(x, axis, keepdims=keepdims)
    count = sum(mask_for(x, where), axis, keepdims=keepdims)
    return converted(sum(x, axis, working, keepdims, where=where) / count, own)


@implements("var")
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
    out: Array | None = None,
) -> Array:
    if dtype is not None:
        if dtypes.kind(dtype := dtypes.supported(dtype)) != "f" or tensor(a).dtype.kind == "c":
            raise unsupported(
                f"a variance of {dtypes.name(tensor(a).dtype)} in {dtypes.name(dtype)}"
            )
        # The deviations are never narrower than the elements.
        x = converted(tensor(a), promoted([tensor(a).dtype, dtype]))
        result = var(x, axis, None, ddof, keepdims, where, correction, out)
        return converted(result, dtype) if out is None else result
    x, ddof = _widened_floats(a, out), ddof if correction is None else correction
    if where is True:
        return reductions.var(x, axis, correction=ddof, keepdims=keepdims)
    working, own = reductions.inexact_dtypes(x.dtype)
    x = converted(x, working)
    # A NaN that is masked only later would spoil the gradient.
    deviations = _masked(x - mean(x, axis, keepdims=True, where=where), where, 0)
    squares = (abs(deviations) if x.dtype.kind == "c" else deviations) ** 2
    count = e.maximum(sum(mask_for(x, where), axis, keepdims=keepdims) - ddof, 0)
    return converted(sum(squares, axis, None, keepdims) / count, dtypes.real_part(own))


@implements("std")
def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
    out: Array | None = None,
) -> Array:
    return e.flat_at_zero(e.sqrt, var(a, axis, dtype, ddof, keepdims, where, correction, out))


@implements("nanmean")
def _nanmean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, out: Array | None = None
) -> Array:
    return mean(a, axis, dtype, keepdims, ~e.isnan(a), out)


@implements("nanvar")
def _nanvar(
    a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False, out: Array | None = None
) -> Array:
    if tensor(a).dtype.kind in "biu":
        return var(a, axis, None, ddof, keepdims)
    enough = sum(known := ~e.isnan(a), axis, keepdims=keepdims) > ddof
    return e.where(enough, var(a, axis, None, ddof, keepdims, known, out=out), math.nan)


@implements("nanstd")
def _nanstd(
    a: Any, axis: Any = None, ddof: Any = 0, keepdims: bool = False, out: Array | None = None
) -> Array:
    return e.flat_at_zero(e.sqrt, _nanvar(a, axis, ddof, keepdims, out))


@implements("average")
def _average(a: Any, axis: Any = None, weights: Any = None, keepdims: bool = False) -> Array:
    x = tensor(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    backend, w, axes = backend_of(x, weights), tensor(weights), as_axes(axis, x.ndim)
    if w.ndim != x.ndim and axis is None:
        raise TypeError("np.average needs an axis for weights of another shape")
    own = axes if w.ndim != x.ndim else tuple(range(x.ndim))
    what = "np.average: the shapes of the weights and of the axes that they weigh"
    shapes.same(backend.require, what, [w._shape, tuple(x._shape[n] for n in own)])
    w = moveaxis(reshape(w, w._shape + (1,) * (x.ndim - w.ndim)), range(w.ndim), own)
    dtype = common_dtype([x, w, asarray(0.0) if x.dtype.kind in "biu" else x])
    total = sum(w, axis, dtype, keepdims)
    require_all(total != 0, "np.average: the weights sum to zero", ZeroDivisionError)
    return sum(converted(x, dtype) * converted(w, dtype), axis, None, keepdims) / total


# Covariance


@implements("cov")
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Array:
    parts = [require_rank("cov", tensor(x), 1, 2) for x in (m, y) if x is not None]
    x = concat([expand_dims(x, 0) if x.ndim == 1 else x if rowvar else x.T for x in parts])
    x = converted(x, common_dtype([x, asarray(0.0)]))
    centred = x - mean(x, 1, keepdims=True)
    freedom = as_number(x._shape[1]) - (int(not bias) if ddof is None else ddof)
    result = centred @ e.conj(centred).T / e.maximum(freedom, 0)
    if x._shape[0] == 1:
        return reshape(result, ())
    text = "the covariance of one variable has no axes; pass that variable as a vector"
    backend_of(x).require(1 - eq(x._shape[0], 1), ValueError, text)
    return result


@implements("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Array:
    c = _cov(x, y, rowvar)
    if c.dtype.kind == "c":
        raise unsupported("np.corrcoef of complex numbers")
    if not c.ndim:
        return c / c
    spread = e.sqrt(c.diagonal())
    return e.clip(c / spread[:, None] / spread, -1, 1)


FUNCTIONS.update(
    argmax=reductions.argmax, argmin=reductions.argmin, count_nonzero=reductions.count_nonzero
)
