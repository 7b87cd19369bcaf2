"""The windows of convolutions and pools: PyTorch's arguments for them, and their elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from ...ir.errors import blaming
from ...ir.expr import Size
from ...ir.shapes import Shape
from ...ir.sizes import all_of, floordiv, le, lt
from ...ir.slices import Slide, window_attributes
from ..core.array import Array
from ..core.backend import EagerBackend, backend_of, tracing
from ..core.operands import as_size, as_sizes, static
from .creation import asarray
from .padding import pad

MOST_SPATIAL_AXES = 3
#: Eager use copies windows a slab at a time, of about so many elements.
_SLAB = 1 << 19


def is_listed(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def per_axis(name: str, value: Any, rank: int) -> Shape:
    with blaming(name):
        sizes = as_sizes(value)
    if len(sizes) not in (1, rank):
        raise ValueError(
            f"{name} must be one integer, or {rank} for the spatial axes; got {value!r}"
        )
    return sizes * (rank // len(sizes))


def as_slides(widths: Shape, stride: Any, padding: Any, dilation: Any) -> list[Slide]:
    """For the last axes, which they count from the end."""
    rank = len(widths)
    steps, dilations = (
        [_positive(name, x) for x in per_axis(name, value, rank)]
        for name, value in (("stride", stride), ("dilation", dilation))
    )
    slides = list(map(Slide, range(-rank, 0), widths, steps, dilations))
    pairs = _margins(padding, slides)
    for before, after in pairs:
        text, is_valid = (
            "padding cannot be negative, got {} and {}",
            all_of(le(0, before), le(0, after)),
        )
        backend_of(before, after).require(is_valid, ValueError, text, before, after)
    return [
        x._replace(before=pair[0], after=pair[1]) for x, pair in zip(slides, pairs, strict=True)
    ]


def _positive(name: str, size: Size) -> int:
    number = static(size, f"a {name}", "make it a constant, or a choice in the signature")
    if number < 1:
        raise ValueError(f"{name} must be positive, got {number}")
    return number


def _margins(padding: Any, slides: Sequence[Slide]) -> list[tuple[Size, Size]]:
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ValueError(f'padding is "valid", "same" or numbers, got {padding!r}')
        if padding == "same" and any(x.step != 1 for x in slides):
            raise ValueError('padding="same" needs a stride of 1')
        totals = [x.extent - 1 if padding == "same" else 0 for x in slides]
        return [(floordiv(total, 2), total - floordiv(total, 2)) for total in totals]
    with blaming("padding"):
        pairs = list(map(as_sizes, padding)) if is_listed(padding) else [(as_size(padding),)]
    if len(pairs) not in (1, len(slides)) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(
            f"padding must be one integer, or for each of the {len(slides)} spatial axes an "
            f"integer or a (before, after) pair; got {padding!r}"
        )
    return [(pair[0], pair[-1]) for pair in pairs] * (len(slides) // len(pairs))


def check_fit(name: str, x: Array, slides: Sequence[Slide]) -> None:
    require = backend_of(x, *(size for slide in slides for size in slide)).require
    for slide in slides:
        size, text = x._shape[slide.axis], f"{name}: the kernel and the input cannot be empty"
        require(all_of(lt(0, slide.width), lt(0, size)), ValueError, text)
        padded = slide.before + size + slide.after
        text = f"{name}: a kernel that spans {{}} does not fit an axis of {{}}, with its padding"
        require(le(slide.extent, padded), ValueError, text, slide.extent, padded)


def windows(x: Array, slides: Sequence[Slide], fill: Any) -> Array:
    """Each axis of `slides` counts the places of the window, and gains a last axis of its taps."""
    slides = [slide._replace(axis=slide.axis % x.ndim) for slide in slides]
    is_padded = any(slide.is_padded for slide in slides)
    if trace := tracing.get():
        fills = [asarray(fill, x.dtype)] if is_padded else []
        return trace.apply("window", x, *fills, **window_attributes(slides))
    if is_padded:
        margins = {slide.axis: (slide.before, slide.after) for slide in slides}
        x = pad(x, [margins.get(axis, (0, 0)) for axis in range(x.ndim)], constant_values=fill)
    for slide in slides:
        key = (*[slice(None)] * slide.axis, slice(None, None, slide.step), ...)
        x = x._backend.windows(x, slide.axis, slide.extent)[*key, :: slide.dilation]
    return x


def by_slabs(
    function: Callable[[Array, tuple[slice, ...]], Array],
    patches: Array,
    shape: Sequence[int],
    axes: Sequence[int],
) -> Array:
    """Eagerly, a result of that shape, from `function` of each slab of `patches` and of its key.

    Slabs are cut along `axes`, which the result shares, so no copy of all the windows is made.
    """
    backend = patches._backend
    assert isinstance(backend, EagerBackend)
    keys, size = [(slice(None),) * len(shape)], prod(patches.shape)
    for axis in axes:
        if size > _SLAB:
            count = max(shape[axis] * _SLAB // size, 1)
            parts = [slice(start, start + count) for start in range(0, shape[axis], count)]
            keys = [(*key[:axis], part, *key[axis + 1 :]) for key in keys for part in parts]
            size = size // shape[axis] * count
    first = function(patches[keys[0]], keys[0])
    if len(keys) == 1:
        return first
    out = backend.empty(tuple(shape), first.dtype)
    for n, key in enumerate(keys):
        out[key] = function(patches[key], key) if n else first
    return out
