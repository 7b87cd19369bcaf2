"""Operators that read an image between its elements."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import partial, reduce
from typing import Any, NamedTuple

from ....ir import dtypes, shapes
from ....ir.dtypes import F32, F64, I64, DType
from ....ir.expr import Size, product
from ....ir.sizes import floordiv, maximum
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axes, as_number, converted, tensor
from ...functions import elementwise as e
from ...functions.manipulation import broadcast_arrays, moveaxis, reshape
from ...functions.products import matmul
from ...functions.rearranging import repeat
from .. import known
from .axes import along, positions, widened
from .convolution import kernel_of, window_of
from .table import check_choice, chosen, operator


class Filter(NamedTuple):
    """The weight of an element at a distance, which is 0 from the `radius` on."""

    radius: int
    weight: Callable[[Array], Array]


def _cubic(distance: Array, a: float) -> Array:
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    far = (((distance - 5) * distance + 8) * distance - 4) * a
    return e.where(distance <= 1, near, e.where(distance < 2, far, 0))


LINEAR = Filter(1, lambda distance: e.maximum(1 - distance, 0))


def _floor(x: Array) -> Array:
    """As an index. Further out than this, all places are alike."""
    return converted(e.clip(e.floor(x), -(2.0**40), 2.0**40), I64)


def neighbours(places: Sequence[Array], filter: Filter) -> Iterator[tuple[list[Array], Array]]:
    """Each element around a point: its index along each axis, and its weight."""

    def taps(place: Array) -> list[tuple[Array, Array]]:
        fraction, steps = place - e.floor(place), range(1 - filter.radius, 1 + filter.radius)
        return [(_floor(place) + n, filter.weight(abs(fraction - n))) for n in steps]

    for corner in itertools.product(*map(taps, places)):
        yield [index for index, _ in corner], reduce(e.multiply, (weight for _, weight in corner))


def clamped(x: Array, leading: Sequence[Array], indices: Sequence[Array]) -> Array:
    """Elements of `x`. The `indices` of its last axes may be outside, and then take the edge."""
    sizes = x.shape[len(leading) :]
    inside = [e.clip(index, 0, size - 1) for index, size in zip(indices, sizes, strict=True)]
    return x._backend.gather(x, broadcast_arrays(*leading, *inside), 0)


def _zero_padded(x: Array, leading: Sequence[Array], indices: Sequence[Array]) -> Array:
    pairs = zip(indices, x.shape[len(leading) :], strict=True)
    inside = reduce(e.logical_and, ((index >= 0) & (index < size) for index, size in pairs))
    return e.where(inside, clamped(x, leading, indices), 0)


def _reflected(place: Array, low: Any, high: Any) -> Array:
    width = high - low
    return e.where(width > 0, high - abs((place - low) % (2 * width) - width), 0)


@operator("GridSample")
def _grid_sample(
    x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int
) -> Array:
    cubic = Filter(2, partial(_cubic, a=-0.75))
    filters = {
        "nearest": None,
        "linear": LINEAR,
        "bilinear": LINEAR,
        "cubic": cubic,
        "bicubic": cubic,
    }
    filter, margin = chosen("mode", mode, filters), 0 if align_corners else 0.5
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    if x.ndim > 5:
        raise NotImplementedError("opkiln samples images of one to three axes")
    grid, leading = widened(grid), [positions(x._shape[n], n, x.ndim) for n in (0, 1)]
    ends = [converted(tensor(size - 1), grid.dtype) + margin for size in x.shape[2:]]
    places = [
        (grid[:, None, ..., -1 - n] + 1) / 2 * (end + margin) - margin for n, end in enumerate(ends)
    ]

    def element(indices: Sequence[Array]) -> Array:
        if padding_mode == "reflection":
            pairs = zip(indices, ends, strict=True)
            indices = [_floor(_reflected(index, -margin, end) + 0.5) for index, end in pairs]
        return (_zero_padded if padding_mode == "zeros" else clamped)(x, leading, indices)

    if filter is None:
        if padding_mode == "reflection":
            places = [_reflected(at, -margin, end) for at, end in zip(places, ends, strict=True)]
        return element([_floor(e.round(place)) for place in places])
    return reduce(e.add, (element(at) * weight for at, weight in neighbours(places, filter)))


@operator("DeformConv")
def _deform_conv(
    x: Array,
    w: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    group: int,
    offset_group: int,
    kernel_shape: Sequence[int] | None = None,
    **attributes: Any,
) -> Array:
    (batch, channels, *image), rank = x._shape, x.ndim - 2
    window = window_of(tuple(image), kernel_of(w, kernel_shape), **attributes)
    counts = window.counts(tuple(image))
    # Each sample has the axes of the batch, an offset's group, its channels, a tap and a window.
    groups, samples = (batch, offset_group, 1), (*window.kernel, *counts)
    shifts = moveaxis(
        reshape(widened(offsets), (*groups, *window.kernel, rank, *counts)), 3 + rank, 0
    )
    places = [shifts[n] + converted(at, shifts.dtype) for n, at in enumerate(window.taps(counts))]
    x = reshape(x, (batch, offset_group, floordiv(channels, offset_group), *image))
    leading = [positions(x._shape[n], n, 3 + 2 * rank) for n in range(3)]
    terms = (_zero_padded(x, leading, at) * weight for at, weight in neighbours(places, LINEAR))
    patches = reduce(e.add, terms)
    patches = patches if mask is None else patches * reshape(mask, (*groups, *samples))
    depth = product(w._shape[1:])
    matrices = reshape(w, (group, floordiv(w._shape[0], group), depth))
    y = matmul(matrices, reshape(patches, (batch, group, depth, product(counts))))
    y = reshape(y, (batch, w._shape[0], *counts))
    return y if bias is None else y + along(bias, 1, y.ndim)


class _Axis(NamedTuple):
    """One that is resized. The `scale` is f64, and need not be the ratio of the sizes."""

    number: int
    old: Size
    new: Size
    scale: Array
    #: The part of it that is kept, as fractions.
    region: tuple[Any, Any]

    def places(self, mode: str, dtype: DType) -> Any:
        """Where each new element lies among the old."""
        steps, scale = (converted(x, dtype) for x in (current().iota(self.new), self.scale))
        old, new, (start, end) = as_number(self.old), as_number(self.new), self.region
        centres = (steps + 0.5) / scale
        match mode:
            case "asymmetric":
                return steps / scale
            case "half_pixel":
                return centres - 0.5
            case "tf_half_pixel_for_nn":
                return centres
            case "pytorch_half_pixel":
                return e.where(new > 1, centres - 0.5, 0)
            case "half_pixel_symmetric":
                return old / 2 * (1 - new / (scale * old)) + centres - 0.5
            case "align_corners":
                return steps * (old - 1) / e.maximum(new - 1, 1)
            case "tf_crop_and_resize":
                extent = (end - start) * (old - 1)
                covered = e.where(new > 1, steps * extent / e.maximum(new - 1, 1), extent / 2)
                return start * (old - 1) + covered
        raise ValueError(f"there is no coordinate_transformation_mode {mode!r}")

    @property
    def factor(self) -> int | None:
        """The scale, if it is known to be that whole number."""
        scale, ratio = known.constant(self.scale), floordiv(self.new, self.old)
        is_whole = scale is not None and ratio * self.old == self.new
        return ratio if is_whole and isinstance(ratio, int) and scale == ratio else None


_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: e.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: e.floor(x + 0.5),
    "floor": e.floor,
    "ceil": e.ceil,
}
#: With these, the nearest elements at a whole scale are each old one repeated.
_REPEATING = {("asymmetric", "floor")} | {
    (f"{kind}half_pixel", f"round_prefer_{way}")
    for kind in ("", "pytorch_")
    for way in ("floor", "ceil")
}


@operator("Resize", "Upsample")
def _resize(
    x: Array,
    *inputs: Array | None,
    version: int,
    mode: str,
    scales: Any = None,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    coordinate_transformation_mode: str = "asymmetric",
    nearest_mode: str = "floor",
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0,
) -> Array:
    """Before opset 11 it has only scales, and these defaults."""
    listed = as_axes(axes, x.ndim)
    given = [None, *(inputs or [tensor(scales)])] if version < 11 else inputs
    roi, scales, sizes = (
        z if z is not None and z._shape != (0,) else None for z in [*given, None, None][:3]
    )
    filters = {
        "nearest": None,
        "linear": LINEAR,
        "cubic": Filter(2, partial(_cubic, a=cubic_coeff_a)),
    }
    filter, rounding = (
        chosen("mode", mode, filters),
        chosen("nearest_mode", nearest_mode, _ROUNDINGS),
    )
    transform, dtype, old = coordinate_transformation_mode, x.dtype, [x._shape[n] for n in listed]
    crops = transform == "tf_crop_and_resize"
    if (scales is None) == (sizes is None):
        raise ValueError("it needs either scales or sizes")
    if sizes is None:
        new = _by_scales(old, reshape(scales, len(old)))
    else:
        new = _by_sizes(old, known.sizes(sizes), keep_aspect_ratio_policy)
    ends = reshape(converted(roi, F64), (2, len(old))) if crops and roi is not None else None
    outside = tensor(False)
    for n, (size, scale) in enumerate(new):
        region = (0, 1) if ends is None else (ends[0, n], ends[1, n])
        axis = _Axis(listed[n], old[n], size, scale, region)
        if axis.factor == 1 and not crops and transform != "tf_half_pixel_for_nn":
            continue
        # In f32, as in runtimes, 3 / 0.6 is 5. Any more exactly it is less, and picks element 4.
        places = axis.places(transform, F64 if filter else F32)
        if filter:
            x = _filtered(x, axis, places, filter, bool(antialias), bool(exclude_outside))
        elif axis.factor and (transform, nearest_mode) in _REPEATING:
            x = repeat(x, axis.factor, axis.number)
        elif version < 11:  # An axis that shrinks takes the later neighbour.
            x = _taken(x, axis, _floor(e.where(scale < 1, e.ceil(places), places)))
        else:
            x = _taken(x, axis, _floor(rounding(places)))
        outside = outside | along(
            (places < 0) | (places > as_number(axis.old - 1)), axis.number, x.ndim
        )
    x = e.where(outside, extrapolation_value, x) if crops else x
    is_rounded = dtype.kind in "iu" and x.dtype != dtype
    return e.clip(e.round(x), *dtypes.integer_range(dtype)) if is_rounded else x


def _by_scales(old: Sequence[Size], scales: Array) -> Iterator[tuple[Size, Array]]:
    """Each new size, and its scale. A short fraction's product is exact, and stays symbolic."""
    for size, scale in zip(old, scales, strict=True):
        value, is_valid = known.constant(scale), (scale > 0) & (scale < 2**31)
        known.require(is_valid, "the scales must be positive and below 2**31")
        if value is not None and (ratio := Fraction(float(value))).denominator <= 1024:
            new = floordiv(size * ratio.numerator, ratio.denominator)
        else:
            new = known.size(converted(converted(scale, F32) * as_number(size), I64))
        yield maximum(new, 0), converted(scale, F64)


def _by_sizes(
    old: Sequence[Size], new: Sequence[Size], policy: str
) -> Iterator[tuple[Size, Array]]:
    policies = {"stretch": None, "not_larger": e.minimum, "not_smaller": e.maximum}
    pick = chosen("keep_aspect_ratio_policy", policy, policies)
    shapes.valid(current().require, tuple(new))
    scales = [_ratio(after, before) for after, before in zip(new, old, strict=True)]
    if pick:
        scales = [reduce(pick, scales)] * len(old)
        new = [known.size(_floor(scales[0] * as_number(size) + 0.5)) for size in old]
    return zip((maximum(size, 0) for size in new), scales, strict=True)


def _ratio(x: Size, y: Size) -> Array:
    whole = floordiv(x, y)
    is_whole = isinstance(whole, int) and whole * y == x
    return e.divide(*map(as_number, (whole, 1) if is_whole else (x, y)))


def _taken(x: Array, axis: _Axis, indices: Array) -> Array:
    return x._backend.gather(x, [e.clip(indices, 0, as_number(axis.old - 1))], axis.number)


def _filtered(
    x: Array, axis: _Axis, places: Array, filter: Filter, antialias: bool, exclude_outside: bool
) -> Array:
    """To antialias, the filter widens as the axis shrinks."""
    density = e.minimum(axis.scale, 1) if antialias else tensor(1.0)
    radius = maximum(known.size(converted(e.ceil(filter.radius / density), I64)), 0)
    indices = _floor(places) + (current().iota(2 * radius)[:, None] - as_number(radius - 1))
    weights = filter.weight(abs(indices - places) * density)
    if exclude_outside:
        weights = e.where((indices >= 0) & (indices < as_number(axis.old)), weights, 0)
    weights = weights / weights.sum(0) if antialias or exclude_outside else weights
    weights = reshape(weights, (*weights._shape, *[1] * (x.ndim - 1 - axis.number)))
    working = F64 if x.dtype.kind in "iu" else widened(x).dtype
    return (_taken(x, axis, indices) * converted(weights, working)).sum(axis.number)
