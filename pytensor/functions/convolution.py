"""Convolutions, in PyTorch's layout: a batch, channels, and one to three spatial axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise
from math import gcd, prod
from typing import Any, NamedTuple

from ...ir import dtypes
from ...ir.dtypes import F32, DType
from ...ir.errors import blaming
from ...ir.expr import Size, bounds
from ...ir.shapes import holes, same, show
from ...ir.sizes import all_of, ceildiv, eq, floordiv, le, lt, maximum, mod
from ...ir.slices import Slide, span
from ..core.array import Array
from ..core.backend import backend_of, tracing
from ..core.operands import as_number, as_size, common_dtype, converted, tensor
from ..core.replaying import replay_exports
from .creation import zeros
from .manipulation import broadcast_to, concat, expand_dims, moveaxis, permute_dims, reshape
from .products import matmul
from .sliding import MOST_SPATIAL_AXES, as_slides, by_slabs, check_fit, per_axis, windows

__all__ = ["conv", "conv_transpose"]


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Array:
    """The cross-correlation of `x[n, c, ...]` with `w[out, c / groups, ...]`, as in PyTorch.

    `padding` is "valid", "same", an integer, or for each axis an integer or a (before, after) pair.
    """

    def layer(x: Array, w: Array, groups: Size) -> Array:
        (outputs, inputs, *widths), channels = w._shape, x._shape[1]
        fits = all_of(eq(inputs * groups, channels), eq(mod(outputs, groups), 0))
        _require_fit("conv", fits, x, w, groups)
        slides = as_slides(tuple(widths), stride, padding, dilation)
        check_fit("conv", x, slides)
        y = _correlated(_grouped(x, 1, groups), _grouped(w, 0, groups), slides)
        return reshape(y, (y._shape[0], outputs, *y._shape[3:]))

    return _applied("conv", layer, x, w, bias, groups)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Array:
    """Each element of `x[n, c, ...]` adds its multiple of `w[c, out / groups, ...]`, as in PyTorch.

    `padding` is cut from the result's ends, and `output_padding` is added to the far one.
    """

    def layer(x: Array, w: Array, groups: Size) -> Array:
        (inputs, outputs, *widths), channels = w._shape, x._shape[1]
        require = backend_of(x, w, groups).require
        fits = all_of(eq(inputs, channels), eq(mod(channels, groups), 0))
        _require_fit("conv_transpose", fits, x, w, groups)
        if isinstance(padding, str):
            raise TypeError(f"conv_transpose takes numbers for its padding, got {padding!r}")
        slides = as_slides(tuple(widths), stride, padding, dilation)
        extras = per_axis("output_padding", output_padding, len(slides))
        lengths = []
        for slide, extra in zip(slides, extras, strict=True):
            size, text = (
                x._shape[slide.axis],
                "conv_transpose: the kernel and the input cannot be empty",
            )
            require(all_of(lt(0, slide.width), lt(0, size)), ValueError, text)
            require(le(0, extra), ValueError, "output_padding cannot be negative, got {}", extra)
            lengths.append(
                (size - 1) * slide.step + slide.extent + extra - slide.before - slide.after
            )
            text = "conv_transpose: the padding leaves an axis of size {}"
            require(lt(0, lengths[-1]), ValueError, text, lengths[-1])
        y = _spread(_grouped(x, 1, groups), _grouped(w, 0, groups), slides, extras)
        y = reshape(y, (y._shape[0], groups * outputs, *y._shape[3:]))
        for slide, length in zip(slides, lengths, strict=True):
            y = y._backend.slice(y, y.ndim + slide.axis, span(slide.before, 1, maximum(length, 0)))
        return y

    return _applied("conv_transpose", layer, x, w, bias, groups)


def _applied(
    name: str, layer: Callable[[Array, Array, Size], Array], x: Any, w: Any, bias: Any, groups: Any
) -> Array:
    """`layer` gets a batch, and gives the sums. Half floats round once, after the bias."""
    x, w, *biases = given = [tensor(z) for z in ((x, w) if bias is None else (x, w, bias))]
    if not 0 < w.ndim - 2 <= MOST_SPATIAL_AXES or x.ndim not in (w.ndim, w.ndim - 1):
        raise ValueError(
            f"{name} needs weights with 3 to 5 axes, and an input with as many, or one fewer for "
            f"no batch; got an input of shape {show(x._shape)} and weights of {show(w._shape)}"
        )
    with blaming("groups"):
        count = as_size(groups)
    dtype = common_dtype(given)
    backend, working = tracing.get() or backend_of(*given), _sums_dtype(dtype)
    backend.require(lt(0, count), ValueError, "groups must be positive, got {}", count)
    taken = dtype if backend.widening_matmul(dtype, dtype, working) else working
    x, w = (converted(backend.adopt(z), taken) for z in (x, w))
    y = layer(x if x.ndim == w.ndim else expand_dims(x, 0), w, count)
    for z in biases:
        what = f"{name}: the shapes of the bias and of the result's channels"
        same(backend.require, what, [z._shape, y._shape[1:2]])
        y = y + reshape(converted(z, working), (*z._shape, *[1] * (w.ndim - 2)))
    return backend.contiguous(converted(y if x.ndim == w.ndim else y[0], dtype), copy=False)


def _sums_dtype(dtype: DType) -> DType:
    return F32 if dtypes.is_half(dtype) else dtype


def _require_fit(name: str, fits: Size, x: Array, w: Array, groups: Size) -> None:
    text = f"{name}: weights of shape {holes(w._shape)} do not fit {{}} channels in {{}} groups"
    backend_of(x, w, groups).require(fits, ValueError, text, *w._shape, x._shape[1], groups)


def _grouped(x: Array, axis: int, groups: Size) -> Array:
    shape = x._shape
    return reshape(x, (*shape[:axis], groups, floordiv(shape[axis], groups), *shape[axis + 1 :]))


def _correlated(x: Array, w: Array, slides: Sequence[Slide]) -> Array:
    """Of `x[n, g, c, ...]` and `w[g, out, c, ...]`, with the shape `[n, g, out, ...]`."""
    rank = len(slides)
    places, taps = range(3, 3 + rank), range(-rank, 0)
    patches = windows(x, slides, 0)
    if trace := tracing.get():
        left, right = (0, 1, -rank - 1, *places, *taps), (1, 2, -rank - 1, *taps)
        return trace.apply("contract", patches, w, left=left, right=right)
    (groups, outputs), depth = w.shape[:2], prod(w.shape[2:])
    matrices = reshape(w, (groups, outputs, depth))

    def multiplied(slab: Array, key: tuple[slice, ...]) -> Array:
        batch, sizes = slab.shape[:2], slab.shape[3 : 3 + rank]
        columns = reshape(moveaxis(slab, places, taps), (*batch, depth, prod(sizes)))
        return reshape(
            matmul(matrices[key[1]], columns, dtype=_sums_dtype(w.dtype)), (*batch, outputs, *sizes)
        )

    shape = (x.shape[0], groups, outputs, *patches.shape[3 : 3 + rank])
    return by_slabs(multiplied, patches, shape, (0, 1, *places))


# A transposed convolution puts tap t of element i at i * step + t * dilation. The results whose
# positions leave one remainder by the step, a phase, are thus an ordinary convolution with some of
# the taps. No zero is put between the elements, so none is multiplied.


class _Phases(NamedTuple):
    """Neighbouring phases with equally many taps. The first has tap `first`, the next one more."""

    number: int
    first: int
    taps: Size


def _phases(slide: Slide) -> list[_Phases]:
    _, width, step, dilation, _, _ = slide
    if dilation == 1 and isinstance(width, int):
        taps, longer = divmod(width, step)
        both = _Phases(longer, 0, taps + 1), _Phases(step - longer, longer, taps)
        return [x for x in both if x.number]
    period = step // gcd(step, dilation)
    firsts = {tap * dilation % step: tap for tap in range(min(period, bounds(width)[1]))}
    found: list[_Phases] = []
    for n, following in pairwise([*sorted(firsts), step]):
        count = maximum(ceildiv(width - firsts[n], period), 0)
        found += _Phases(1, firsts[n], count), _Phases(following - n - 1, 0, 0)
    return [x for x in found if x.number]


def _spread(x: Array, w: Array, slides: Sequence[Slide], extras: Sequence[Size]) -> Array:
    """Of `x[n, g, c, ...]` and `w[g, c, out, ...]`, with nothing cut from its ends."""
    rank = len(slides)
    places = [
        x._shape[slide.axis] + maximum(ceildiv(slide.extent + extra, slide.step) - 1, 0)
        for slide, extra in zip(slides, extras, strict=True)
    ]

    def joined(*chosen: _Phases) -> Array:
        """With the shape `[n, g, *phases, out, *places]`."""
        if len(chosen) == rank:
            return _in_phases(x, w, slides, chosen, places)
        parts = [joined(*chosen, each) for each in _phases(slides[len(chosen)])]
        return concat(parts, 2 + len(chosen)) if len(parts) > 1 else parts[0]

    interleaved = (axis for n in range(rank) for axis in (3 + rank + n, 2 + n))
    y = permute_dims(joined(), (0, 1, 2 + rank, *interleaved))
    lengths = (count * slide.step for count, slide in zip(places, slides, strict=True))
    return reshape(y, (*y._shape[:3], *lengths))


def _in_phases(
    x: Array, w: Array, slides: Sequence[Slide], phases: Sequence[_Phases], places: Sequence[Size]
) -> Array:
    (batch, groups), (_, inputs, outputs), rank = x._shape[:2], w._shape[:3], len(slides)
    numbers, windows_of = [each.number for each in phases], []
    shape = (batch, groups, *numbers, outputs, *places)
    if any(each.taps == 0 for each in phases):
        return broadcast_to(x._backend.adopt(zeros((), _sums_dtype(x.dtype))), shape)
    for n, (slide, (number, first, taps)) in enumerate(zip(slides, phases, strict=True)):
        common = gcd(slide.step, slide.dilation)
        period, dilation = slide.step // common, slide.dilation // common
        last = first + (taps - 1) * period
        picks = w._backend.iota(number)[:, None] - w._backend.iota(taps) * period + as_number(last)
        w = w._backend.gather(w, [picks], 3 + 2 * n)
        shift = first * slide.dilation // slide.step
        before = shift + maximum(taps - 1, 0) * dilation
        after = maximum(places[n] - x._shape[slide.axis] - shift, 0)
        windows_of.append(Slide(slide.axis, taps, 1, dilation, before, after))
    w = permute_dims(w, (0, *range(3, w.ndim, 2), 2, 1, *range(4, w.ndim, 2)))
    w = reshape(w, (groups, prod(numbers) * outputs, inputs, *w._shape[-rank:]))
    y = _correlated(x, w, windows_of)
    for axis, count in enumerate(places, 3):
        y = y._backend.slice(y, axis, span(0, 1, count))
    return reshape(y, shape)


replay_exports(globals())
