"""Convolutions, pools, and the operators that undo windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from ....ir import shapes
from ....ir.expr import Size, product
from ....ir.shapes import Shape, dense_strides
from ....ir.sizes import all_of, ceildiv, eq, floordiv, maximum
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_number
from ...functions import elementwise as e
from ...functions.assignment import scatter_add
from ...functions.convolution import conv, conv_transpose
from ...functions.creation import zeros
from ...functions.indexing import take
from ...functions.manipulation import broadcast_to, reshape
from ...functions.pooling import avg_pool, max_pool
from ...functions.rearranging import take_along_axis
from ...functions.sliding import MOST_SPATIAL_AXES
from .. import known
from .axes import positions, widened
from .table import check_choice, operator

_DISPUTED = (
    "with ceil_mode and count_include_pad, a last dilated window overhangs the padding, which "
    "ONNX's tests count and ONNX Runtime does not; pad the input, or set count_include_pad to 0"
)


class Window(NamedTuple):
    """For each spatial axis."""

    kernel: Shape
    strides: Sequence[int]
    dilations: Sequence[int]
    pads: Sequence[tuple[Size, Size]]

    @property
    def extents(self) -> list[Size]:
        return [(k - 1) * d + 1 for k, d in zip(self.kernel, self.dilations, strict=True)]

    @property
    def options(self) -> dict[str, Any]:
        """As `pt.conv` and the pools take it."""
        if len(self.kernel) > MOST_SPATIAL_AXES:
            raise NotImplementedError(f"opkiln's windows have at most {MOST_SPATIAL_AXES} axes")
        return {"stride": self.strides, "dilation": self.dilations, "padding": self.pads}

    def counts(self, image: Shape) -> Shape:
        """How many fit along each axis."""
        return tuple(
            maximum(floordiv(size + before + after - extent, stride) + 1, 0)
            for size, (before, after), extent, stride in zip(
                image, self.pads, self.extents, self.strides, strict=True
            )
        )

    def taps(self, counts: Shape) -> list[Array]:
        """For each axis, where each tap lies. They broadcast to `[*kernel, *counts]`."""
        rank = len(counts)
        return [
            positions(self.kernel[n], n, 2 * rank) * self.dilations[n]
            + positions(counts[n], rank + n, 2 * rank) * self.strides[n]
            - as_number(self.pads[n][0])
            for n in range(rank)
        ]

    def flat_taps(self, image: Shape, counts: Shape, strides: Shape) -> tuple[Array, Array]:
        """As offsets of shape `[taps, *counts]` with those strides, and whether each is inside."""
        pairs = list(zip(self.taps(counts), map(as_number, image), strict=True))
        inside = reduce(e.logical_and, ((at >= 0) & (at < size) for at, size in pairs))
        offsets = sum(at * as_number(n) for (at, _), n in zip(pairs, strides, strict=True))
        shape = product(self.kernel), *counts
        return reshape(e.where(inside, offsets, 0), shape), reshape(inside, shape)


def window_of(
    image: Shape,
    kernel_shape: Sequence[Size],
    auto_pad: str = "NOTSET",
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
) -> Window:
    rank = len(image)
    check_choice("auto_pad", auto_pad, "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
    strides, dilations = strides or [1] * rank, dilations or [1] * rank
    pads = pads if pads and auto_pad == "NOTSET" else [0] * 2 * rank
    if {len(kernel_shape), len(strides), len(dilations), len(pads) / 2} != {rank}:
        raise ValueError(f"its kernel, strides, dilations and pads must be for {rank} axes")
    if min((*strides, *dilations), default=1) < 1:
        raise ValueError("its strides and dilations must be positive")
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    window = Window(tuple(kernel_shape), strides, dilations, pairs)
    if not auto_pad.startswith("SAME"):
        return window
    spans = zip(image, strides, window.extents, strict=True)
    needed = ((ceildiv(size, step) - 1) * step + extent - size for size, step, extent in spans)
    return window._replace(pads=[_halves(n, auto_pad) for n in needed])


def _halves(padding: Size, auto_pad: str) -> tuple[Size, Size]:
    less = floordiv(padding := maximum(padding, 0), 2)
    return (less, padding - less) if auto_pad == "SAME_UPPER" else (padding - less, less)


def kernel_of(w: Array, declared: Sequence[int] | None) -> Shape:
    shape, what = w._shape[2:], "kernel_shape and the weights' kernel"
    return shapes.same(current().require, what, [tuple(declared or shape), shape])


@operator("Conv")
def _conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int,
    kernel_shape: Sequence[int] | None = None,
    **attributes: Any,
) -> Array:
    window = window_of(x._shape[2:], kernel_of(w, kernel_shape), **attributes)
    return conv(x, w, bias, groups=group, **window.options)


@operator("ConvTranspose")
def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    group: int,
    auto_pad: str,
    kernel_shape: Sequence[int] | None = None,
    output_padding: Sequence[Size] = (),
    output_shape: Sequence[Size] = (),
    **attributes: Any,
) -> Array:
    image = x._shape[2:]
    window = window_of(image, kernel_of(w, kernel_shape), auto_pad, **attributes)
    extras = output_padding or [0] * len(image)
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape or [n * step for n, step in zip(image, window.strides, strict=True)]
        axes = zip(image, window.strides, window.extents, extras, wanted, strict=True)
        surplus = [(n - 1) * step + extent + extra - m for n, step, extent, extra, m in axes]
        window = window._replace(pads=[_halves(n, auto_pad) for n in surplus])
        extras = [extra + maximum(-n, 0) for extra, n in zip(extras, surplus, strict=True)]
    return conv_transpose(x, w, bias, groups=group, output_padding=extras, **window.options)


def _pooling(x: Array, ceil_mode: int = 0, **attributes: Any) -> tuple[Window, dict[str, Any]]:
    """With the options of our pools. Automatic padding leaves nothing to round."""
    window = window_of(x._shape[2:], **attributes)
    rounds_up = bool(ceil_mode) and attributes["auto_pad"] == "NOTSET"
    return window, {"kernel_size": window.kernel, "ceil_mode": rounds_up, **window.options}


@operator("AveragePool")
def _average_pool(x: Array, *, count_include_pad: int = 0, **attributes: Any) -> Array:
    """An overhang is not counted, as in PyTorch and ONNX Runtime. PyTorch has no dilation."""
    window, options = _pooling(x, **attributes)
    means = avg_pool(x, count_include_pad=bool(count_include_pad), **options)
    if count_include_pad and options["ceil_mode"] and max(window.dilations) > 1:
        fits = all_of(*map(eq, means._shape[2:], window.counts(x._shape[2:])))
        current().require(fits, NotImplementedError, _DISPUTED)
    return means


@operator("MaxPool")
def _max_pool(x: Array, *, outputs: int, storage_order: int = 0, **attributes: Any) -> list[Array]:
    window, options = _pooling(x, **attributes)
    greatest, image = max_pool(x, **options), x._shape[2:]
    if outputs == 1:
        return [greatest]
    counts = greatest._shape[2:]
    values, inside = _patches(x, window, counts)
    first = (inside & ((values == greatest[:, :, None]) | e.isnan(values))).argmax(2, keepdims=True)
    strides = dense_strides(image[::-1])[::-1] if storage_order else dense_strides(image)
    offsets = broadcast_to(window.flat_taps(image, counts, strides)[0], values._shape)
    planes = positions(x._shape[0], 0, x.ndim) * x.shape[1] + positions(x._shape[1], 1, x.ndim)
    starts = planes * as_number(product(image))
    return [greatest, starts + take_along_axis(offsets, first, 2)[:, :, 0]]


def _patches(x: Array, window: Window, counts: Shape) -> tuple[Array, Array]:
    """Of shape `[batch, channels, taps, *counts]`, and whether each tap is inside the image."""
    image = x._shape[2:]
    offsets, inside = window.flat_taps(image, counts, dense_strides(image))
    return take(reshape(x, (*x._shape[:2], product(image))), offsets, 2), inside


@operator("LpPool")
def _lp_pool(x: Array, *, p: int, **attributes: Any) -> Array:
    window, options = _pooling(x, **attributes)
    values, inside = _patches(x, window, max_pool(x, **options)._shape[2:])
    return _norm(e.where(inside, values, 0), p, (2,))[:, :, 0]


def _norm(x: Array, p: float, axes: tuple[int, ...]) -> Array:
    """Scaled by the greatest element, so that no power overflows."""
    if p <= 0:
        raise ValueError(f"p must be positive, got {p}")
    sizes = abs(widened(x))
    greatest = sizes.max(axes, keepdims=True)
    unit = e.where(e.isfinite(greatest) & (greatest > 0), greatest, 1)
    return ((sizes / unit) ** p).sum(axes, keepdims=True) ** (1 / p) * unit


@operator("GlobalAveragePool")
def _global_average_pool(x: Array) -> Array:
    return x.mean(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def _global_max_pool(x: Array) -> Array:
    return x.max(tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool")
def _global_lp_pool(x: Array, *, p: float) -> Array:
    return _norm(x, p, tuple(range(2, x.ndim)))


@operator("MaxUnpool")
def _max_unpool(x: Array, indices: Array, shape: Array | None = None, **attributes: Any) -> Array:
    window = window_of(x._shape[2:], **attributes)
    axes = zip(x._shape[2:], window.strides, window.kernel, window.pads, strict=True)
    image = ((n - 1) * step + width - before - after for n, step, width, (before, after) in axes)
    result = zeros((*x._shape[:2], *image) if shape is None else known.sizes(shape), x.dtype)
    known.require(indices >= 0, "the indices of MaxUnpool cannot be negative", IndexError)
    reshape(result, product(result._shape))[indices] = x
    return result


@operator("Col2Im")
def _col2im(x: Array, image_shape: Array, block_shape: Array, **attributes: Any) -> Array:
    image = tuple(known.sizes(image_shape))
    window = window_of(image, known.sizes(block_shape), **attributes)
    offsets, inside = window.flat_taps(image, window.counts(image), dense_strides(image))
    planes = x._shape[0], floordiv(x._shape[1], offsets._shape[0])
    values = e.where(inside, reshape(x, (*planes, *offsets._shape)), 0)
    flat = scatter_add(zeros((*planes, product(image)), x.dtype), offsets, values, 2)
    return reshape(flat, (*planes, *image))
