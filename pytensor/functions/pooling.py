"""Pooling over the last one to three axes, with PyTorch's arguments."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

from ...ir import dtypes, shapes
from ...ir.dtypes import F32, F64, DType
from ...ir.expr import Size, product
from ...ir.scalar import REDUCTIONS
from ...ir.sizes import maximum, minimum
from ...ir.slices import Slide
from ..core.array import Array
from ..core.backend import tracing
from ..core.operands import as_number, converted, tensor
from ..core.replaying import replay_exports
from .creation import zeros
from .elementwise import where
from .manipulation import moveaxis, reshape
from .sliding import MOST_SPATIAL_AXES, as_slides, by_slabs, check_fit, is_listed, per_axis, windows

__all__ = ["avg_pool", "max_pool"]


def max_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> Array:
    """The greatest element of each window of `x[n, c, ...]`. `stride` defaults to `kernel_size`.

    With `ceil_mode`, a last window may overhang the padding, if it starts within `x`.
    """
    source = tensor(x)
    slides = _slides("max_pool", source, kernel_size, stride, padding, dilation)
    slides = list(map(_overhanging, slides)) if ceil_mode else slides
    return _pooled("max_pool", "max", source, slides, source.dtype)


def avg_pool(
    x: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    dilation: Any = 1,
) -> Array:
    """The mean of each window, with arguments as for `max_pool`. An overhang is never counted."""
    source = tensor(x)
    dtype = F64 if source.dtype.kind in "biu" else source.dtype
    working = F32 if dtypes.is_half(dtype) else dtype
    given = _slides("avg_pool", source, kernel_size, stride, padding, dilation)
    slides = list(map(_overhanging, given)) if ceil_mode else given
    sums = _pooled("avg_pool", "sum", source, slides, working)
    counts = (
        _counted(
            sums, slide, source._shape[slide.axis], *(own[-2:] if count_include_pad else (0, 0))
        )
        for slide, own in zip(slides, given, strict=True)
    )
    return converted(sums / reduce(lambda x, y: x * y, counts), dtype)


def _slides(
    name: str, x: Array, kernel_size: Any, stride: Any, padding: Any, dilation: Any
) -> list[Slide]:
    """One size stands for each axis after the batch and the channels."""
    rank = len(kernel_size) if is_listed(kernel_size) else x.ndim - 2
    if not 0 < rank <= min(MOST_SPATIAL_AXES, x.ndim):
        raise ValueError(
            f"{name} pools the last 1 to 3 axes: one for each size in kernel_size, or else all but "
            f"the first two; got {kernel_size!r} for shape {shapes.show(x._shape)}"
        )
    widths = per_axis("kernel_size", kernel_size, rank)
    if any(isinstance(width, int) and width < 1 for width in widths):
        raise ValueError(f"kernel_size must be positive, got {kernel_size!r}")
    return as_slides(widths, widths if stride is None else stride, padding, dilation)


def _overhanging(slide: Slide) -> Slide:
    most = minimum(slide.after + slide.step - 1, slide.extent - 1)
    return slide._replace(after=maximum(slide.after, most))


def _pooled(name: str, fn: str, x: Array, slides: Sequence[Slide], dtype: DType) -> Array:
    check_fit(name, x, slides)
    patches = windows(x, slides, REDUCTIONS[fn].identity(x.dtype))
    taps = tuple(range(x.ndim, patches.ndim))
    if trace := tracing.get():
        result = trace.reduce(fn, patches, taps, dtype)
        return (
            trace.with_gradient(result, lambda: _first(patches, x.ndim)) if fn == "max" else result
        )

    def reduced(slab: Array, key: tuple[slice, ...]) -> Array:
        first = tuple(range(len(taps)))
        rows = slab._backend.contiguous(moveaxis(slab, taps, first), copy=False)
        return slab._backend.reduce(fn, rows, first, dtype)

    return by_slabs(reduced, patches, patches.shape[: x.ndim], range(x.ndim))


def _first(patches: Array, rank: int) -> Array:
    """The first greatest tap of each window, which alone gets its gradient."""
    rows = reshape(patches, (*patches._shape[:rank], product(patches._shape[rank:])))
    is_first = rows._backend.iota(rows._shape[-1]) == rows.argmax(-1, keepdims=True)
    return where(is_first, rows, zeros((), rows.dtype)).sum(-1, rows.dtype)


def _counted(sums: Array, slide: Slide, size: Size, before: Size, after: Size) -> Any:
    """How many taps of each window lie within the axis and those margins."""
    if (before, after) == (slide.before, slide.after):
        return as_number(slide.width)
    backend, count = sums._backend, sums._shape[slide.axis]
    places = backend.iota(count)[:, None] * slide.step + backend.iota(slide.width) * slide.dilation
    first, end = (as_number(slide.before + x) for x in (-before, size + after))
    counts = converted(((places >= first) & (places < end)).sum(1), sums.dtype)
    return reshape(counts, (count, *[1] * (-slide.axis - 1)))


replay_exports(globals())
