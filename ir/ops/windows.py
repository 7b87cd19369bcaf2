"""The sliding window, which convolutions contract and pools reduce."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import shapes
from ..definition import Trait
from ..expr import MAX_SIZE, Size
from ..shapes import Require
from ..sizes import all_of, le, lt
from ..slices import Slide, slides_of
from ..types import TensorType
from .registry import define, one_dtype


def _windows(x: Any, *fill: Any, **attributes: Any) -> Any:
    slides: list[Any] = slides_of(attributes)
    for each in slides:
        axis, width, step, dilation, before, after = each
        count, padding = each.places(x.shape[axis]), [(0, 0)] * x.ndim
        padding[axis] = before, after
        x = np.pad(x, padding, constant_values=fill[0]) if fill else x
        places = np.arange(count)[:, None] * step + np.arange(width) * dilation
        x = np.moveaxis(x.take(places, axis), axis + 1, -1)
    return x


@define(
    1,
    Trait.PICKS | Trait.COPIES | Trait.GROWS,
    more=True,
    since=4,
    axes="ints",
    widths="sizes",
    steps="ints",
    dilations="ints",
    befores="sizes",
    afters="sizes",
    reference=_windows,
)
def _window(require: Require, x: TensorType, *fill: TensorType, **attributes: Any) -> TensorType:
    """Each of `axes` counts the places of the window, and gains a last axis that goes within it."""
    if len({len(x) for x in attributes.values()}) > 1 or not attributes["axes"]:
        raise ValueError(f"a window needs one or more, and as many, of {', '.join(attributes)}")
    shape, along = list(x.shape), slides_of(attributes)
    shapes.reduce(require, x.shape, sorted(attributes["axes"]), "window", empty=True)
    if len(fill) != any(each.is_padded for each in along) or any(y.rank for y in fill):
        raise TypeError("a window takes one 0-d fill if it has padding, and otherwise none")
    for each in along:
        _check(require, each, shape[each.axis])
        shape[each.axis] = each.places(shape[each.axis])
    dtype = one_dtype("a window's tensor and its fill", x, *fill)
    return TensorType(dtype, shapes.valid(require, (*shape, *attributes["widths"])))


def _check(require: Require, slide: Slide, size: Size) -> None:
    _, width, step, dilation, before, after = slide
    if not all(0 < x <= MAX_SIZE for x in (step, dilation)):
        raise ValueError(f"a window's step and dilation must be positive, got {step}, {dilation}")
    if slide.is_padded:
        in_range = (all_of(le(0, x), le(x, MAX_SIZE)) for x in (before, after))
        require(all_of(*in_range), ValueError, "cannot pad by {} and {}", before, after)
        require(lt(0, size), ValueError, "a window cannot pad an empty axis")
    padded, text = before + size + after, "a window of size {} does not fit an axis of size {}"
    require(all_of(le(0, width), le(slide.extent, padded)), ValueError, text, slide.extent, padded)
