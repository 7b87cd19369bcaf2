"""NumPy's functions on numbers that are not ufuncs, and its calculus."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ...ir import dtypes, shapes
from ...ir.dtypes import F16, F64
from ...ir.sizes import all_of, eq, le, lt, minimum
from ..core.array import Array
from ..core.backend import backend_of
from ..core.number import Number
from ..core.operands import as_axes, as_axis, as_number, converted, operand, promotes_as, tensor
from ..functions import elementwise as e
from ..functions import rearranging, sorting
from ..functions.creation import asarray, ones_like, zeros_like
from ..functions.inspection import finfo
from ..functions.manipulation import concat, expand_dims, moveaxis, slice_axis
from .table import FUNCTIONS, as_float64, implements, require_rank, unsupported


@implements("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, min: Any = None, max: Any = None) -> Array:
    return e.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


@implements("round", "around")
def round(a: Any, decimals: int = 0, out: Array | None = None) -> Array:
    x = tensor(a)
    if not decimals or (decimals > 0 and x.dtype.kind in "iu"):
        return e.round(converted(x, F16) if x.dtype.kind == "b" else x)
    if x.dtype.kind in "bc":
        raise unsupported(f"rounding {dtypes.name(x.dtype)} to decimals")
    scale = math.prod([10.0] * min(abs(decimals), 309))  # NumPy's power, which may be infinite.
    scaled = x * scale if decimals > 0 else x / scale
    dtype = out.dtype if out is not None and out.dtype.kind == "f" else x.dtype
    whole = e.round(scaled if x.dtype.kind in "iu" else converted(scaled, dtype))
    return converted(whole / scale if decimals > 0 else whole * scale, dtype)


@implements("angle")
def _angle(z: Any, deg: bool = False) -> Array:
    x = tensor(z)
    radians = e.atan2(e.imag(x), e.real(x)) if x.dtype.kind == "c" else e.atan2(0, x)
    return radians * (180 / math.pi) if deg else radians


@implements("sinc")
def _sinc(x: Any) -> Array:
    angle = tensor(x) * math.pi
    ratio = e.flat_at_zero(lambda z: e.sin(z) / z, angle)
    peak = backend_of(angle).with_gradient(ones_like(angle), lambda: angle * angle / -6)
    return e.where(angle == 0, peak, ratio)


@implements("nan_to_num")
def _nan_to_num(x: Any, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Array:
    result = tensor(x)
    if result.dtype.kind in "biu":
        return result.copy()
    if result.dtype.kind == "c":
        raise unsupported("np.nan_to_num of complex numbers")
    greatest, original = finfo(result).max, result
    for found, value in (
        (e.isnan(original), nan),
        (original == math.inf, greatest if posinf is None else posinf),
        (original == -math.inf, -greatest if neginf is None else neginf),
    ):
        result = e.where(found, asarray(value, result.dtype), result)
    return result


@implements("isclose")
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Array:
    x, y, rtol, atol = map(operand, (a, b, rtol, atol))
    y = y * 1.0 if np.dtype(promotes_as(y)).kind in "biu" else y
    close = e.less_equal(abs(x - y), atol + rtol * abs(y)) & e.isfinite(y) | e.equal(x, y)
    return close | (e.isnan(x) & e.isnan(y)) if equal_nan else close


@implements("array_equal")
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = tensor(a1), tensor(a2)
    if x.ndim != y.ndim:
        return False
    common = tuple(slice(as_number(n)) for n in map(minimum, x._shape, y._shape))
    fits = as_number(all_of(*map(eq, x._shape, y._shape))) != 0
    x, y = x[common], y[common]
    same = (x == y) | (e.isnan(x) & e.isnan(y)) if equal_nan else x == y
    return Number(backend_of(x, y), bool, same.all() & fits)


@implements("polyval")
def _polyval(p: Any, x: Any) -> Array:
    result = zeros_like(x)
    for coefficient in tensor(p):
        result = result * tensor(x) + coefficient
    return result


@implements("interp")
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Array:
    at, xs, ys = (as_float64("interp", z) for z in (x, xp, fp))
    backend = backend_of(at, require_rank("interp", xs, 1, 1), ys)
    (count,) = shapes.same(backend.require, "the shapes of xp and fp", [xs._shape, ys._shape])
    backend.require(lt(0, count), ValueError, "np.interp needs at least one point")
    after = sorting.searchsorted(xs, at, "right")
    places = [e.clip(i, 0, xs.shape[0] - 1) for i in (after - 1, after)]
    (x0, x1), (y0, y1) = ([backend.gather(z, [i], 0) for i in places] for z in (xs, ys))
    slope = (y1 - y0) / (x1 - x0)
    result = slope * (at - x0) + y0
    # An infinity may spoil the line from one end, and not from the other.
    result = e.where(e.isnan(result), e.where(y0 == y1, y0, slope * (at - x1) + y1), result)
    result = e.where(at == x0, y0, e.where(e.isnan(at) & (xs.shape[0] > 1), at, result))
    result = backend.with_gradient(
        result, lambda: (y1 - y0) / e.where(x0 == x1, 1, x1 - x0) * (at - x0) + y0
    )
    result = e.where(at < xs[0], ys[0] if left is None else left, result)
    return e.where(at > xs[-1], ys[-1] if right is None else right, result)


@implements("gradient")
def _gradient(f: Any, *spacings: Any, axis: Any = None) -> Any:
    y = tensor(f)
    y, axes = converted(y, F64 if y.dtype.kind in "iu" else y.dtype), as_axes(axis, y.ndim)
    if len(spacings) not in (0, 1, len(axes)):
        raise TypeError(f"np.gradient got {len(spacings)} spacings for {len(axes)} axes")
    if any(tensor(step).ndim for step in spacings):
        raise unsupported("np.gradient with coordinates", "give each axis one spacing")
    results = []
    for along, step in zip(axes, (spacings or (1.0,)) * len(axes), strict=False):
        rows = moveaxis(y, along, 0)
        text = "np.gradient needs at least 2 elements along each axis, got {}"
        backend_of(y).require(le(2, rows._shape[0]), ValueError, text, rows._shape[0])
        inner = (rows[2:] - rows[:-2]) / (2.0 * step)
        pieces = [(rows[1] - rows[0])[None] / step, inner, (rows[-1] - rows[-2])[None] / step]
        results.append(converted(concat([moveaxis(x, 0, along) for x in pieces], along), y.dtype))
    return results[0] if len(results) == 1 else tuple(results)


@implements("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    heights = tensor(y)
    along = as_axis(axis, heights.ndim)
    if x is None:
        widths = operand(dx)
    elif tensor(x).ndim == 1:
        widths = expand_dims(rearranging.diff(x), [n for n in range(heights.ndim) if n != along])
    else:
        widths = rearranging.diff(x, axis=axis)
    sides = slice_axis(heights, along, 1, None, 1) + slice_axis(heights, along, None, -1, 1)
    return (sides * widths / 2.0).sum(axis)


FUNCTIONS.update(
    allclose=lambda a, b, rtol=1e-5, atol=1e-8, equal_nan=False: _isclose(
        a, b, rtol, atol, equal_nan
    ).all(),
    diff=rearranging.diff,
    fix=e.trunc,
    imag=lambda val: tensor(val).imag,
    isneginf=lambda x: e.isinf(x) & e.signbit(x),
    isposinf=lambda x: e.isinf(x) & ~e.signbit(x),
    real=lambda val: tensor(val).real,
)
