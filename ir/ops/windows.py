"""The sliding window, which convolutions contract and pools reduce."""

from __future__ import annotations

from typing import Any

import numpy as np

from .. import shapes
from ..definition import Trait
from ..expr import MAX_SIZE, Size
from ..shapes import Require
from ..sizes import all_of, ceildiv, floordiv, le, lt, maximum, minimum, mod
from ..slices import Slide, slides_of, span, window_attributes
from ..terms import Term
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


def _window_gradient(g: Term, y: Term, x: Term, *fill: Term, **attributes: Any) -> list[Term]:
    slides, shares = slides_of(attributes), []
    if fill:
        is_fill = x.full(0, x.shape).op("window", x.like(1), **attributes).equals(1)
        shares.append(is_fill.where(g, 0).sum(range(g.rank)))
    if convolved := _transposed_convolution(g, x, slides):
        return [convolved, *shares]
    for slide in reversed(slides):
        g = _overlap_add(g, slide, x.shape[slide.axis])
    return [g, *shares]


def _overlap_add(g: Term, slide: Slide, size: Size) -> Term:
    """Adds each tap, from the last axis, to the element of the slide's axis that it stands for."""
    axis, grid = slide.axis, (g.shape[slide.axis], slide.width)
    taps = g.permute([*range(axis + 1), g.rank - 1, *range(axis + 1, g.rank - 1)])
    outer, inner = g.shape[:axis], g.shape[axis + 1 : -1]
    padded = g.full(0, (*outer, slide.before + size + slide.after, *inner))
    if (slide.step, slide.dilation) == (slide.width, 1):  # The windows abut.
        joined = taps.reshape((*outer, grid[0] * grid[1], *inner))
        padded = padded.op("insert", joined, starts=(0,) * padded.rank, steps=(1,) * padded.rank)
    else:
        places = g.positions(0, grid) * slide.step + g.positions(1, grid) * slide.dilation
        padded = padded.op("scatter", taps, places, fn="add", axis=axis)
    return padded.slice(axis, span(slide.before, 1, size))


def _transposed_convolution(g: Term, x: Term, slides: list[Slide]) -> Term | None:
    """If `g` contracts an image with weights, the gradient is a convolution, and `g` is not stored.

    The elements whose positions leave one remainder by a step, a phase, meet the same taps. So each
    phase is a further channel of that convolution, and no zeros are put between the pixels.
    """
    op, taps = g.value.producer, range(x.rank, g.rank)
    if not op or op.name != "contract" or any(min(y.step, y.dilation) > 1 for y in slides):
        return None
    factors = zip(op.operands, (op["left"], op["right"]), strict=True)
    (image, own), (weights, its) = sorted(factors, key=lambda factor: taps[0] in factor[1])
    if any(
        tap in own or y.axis in its or lt(0, y.width) != 1
        for tap, y in zip(taps, slides, strict=True)
    ):
        return None
    pixels, kernel = Term(g.builder, image), Term(g.builder, weights)
    labels, kept, mirrored, offsets = [*its], [*range(x.rank)], [], []
    for tap, slide in zip(taps, slides, strict=True):
        kernel, phase = _in_phases(kernel, labels.index(tap), slide.step), tap + len(slides)
        labels.insert(labels.index(tap) + 1, phase)
        kept.insert(kept.index(slide.axis) + 1, phase)
        window, offset = _mirrored(slide, x.shape[slide.axis])
        mirrored.append(window._replace(axis=own.index(slide.axis)))
        offsets.append(offset)
    fill = [g.like(0)] if any(slide.is_padded for slide in mirrored) else []
    windows = pixels.op("window", *fill, **window_attributes(mirrored))
    result = windows.contract([*own, *taps], kernel, labels, kept)
    for slide, offset in sorted(zip(slides, offsets, strict=True), key=lambda pair: pair[0].axis):
        axis, shape = slide.axis, result.shape
        result = result.reshape((*shape[:axis], shape[axis] * slide.step, *shape[axis + 2 :]))
        result = result.slice(axis, span(offset, 1, x.shape[axis]))
    return result


def _in_phases(kernel: Term, axis: int, step: int) -> Term:
    """With two axes for that one: the taps of a phase, from last to first, and the phases."""
    outer, width, inner = kernel.shape[:axis], kernel.shape[axis], kernel.shape[axis + 1 :]
    if step > 1:
        zeros = kernel.full(0, (*outer, mod(-width, step), *inner))
        kernel = kernel.op("concat", zeros, axis=axis)
    return kernel.reshape((*outer, ceildiv(width, step), step, *inner)).flip(axis)


def _mirrored(slide: Slide, size: Size) -> tuple[Slide, Size]:
    """The window over the places of `slide`, and where the axis starts among its results."""
    window = Slide(slide.axis, ceildiv(slide.width, slide.step), 1, slide.dilation)
    skipped = minimum(floordiv(slide.before, slide.step), window.extent - 1)
    offset = slide.before - skipped * slide.step
    after = maximum(ceildiv(offset + size, slide.step) + skipped - slide.places(size), 0)
    if slide.step == 1:  # The same, but for any size.
        after = maximum(slide.extent - 1 - slide.after, 0)
    return window._replace(before=window.extent - 1 - skipped, after=after), offset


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
    gradient=_window_gradient,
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
