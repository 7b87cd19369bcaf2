"""Operators that change a shape, or move elements about."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

from ....ir import shapes
from ....ir.expr import Size, bounds, product, total
from ....ir.sizes import all_of, any_of, ceildiv, eq, floordiv, le, lt, maximum, minimum, select
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axes, as_axis
from ...functions import elementwise as e
from ...functions import manipulation as m
from ...functions.rearranging import pad, take_along_axis, tile
from .. import known
from ..broadcasting import stretched
from ..known import Integers
from .axes import along, check_lengths, part, positions
from .table import check_choice, operator


@operator("Reshape")
def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    sizes = known.sizes(shape)
    if not allowzero:
        sizes = [_copied(size, x._shape[axis : axis + 1]) for axis, size in enumerate(sizes)]
    if all(size == -1 or le(0, size) == 1 for size in sizes):
        return m.reshape(x, sizes)
    # Which size is -1 depends on the data. Kernels work it out, so that each size is one symbol.
    wanted = known.vector(sizes)
    is_free, text = wanted == -1, "only one size in a reshape can be -1"
    current().require(le(known.size(is_free.sum()), 1), ValueError, text)
    rest = x.size // e.maximum(e.where(is_free, 1, wanted).prod(), 1)
    found = shapes.valid(current().require, tuple(known.sizes(e.where(is_free, rest, wanted))))
    return m.reshape(x, [maximum(size, 0) for size in found])


def _copied(size: Size, old: Sequence[Size]) -> Size:
    """A size of 0 stands for the `old` one. Exporters never mean that of a size made of dims."""
    if old and (isinstance(size, int) or bounds(size)[0] < 0):
        return select(eq(size, 0), old[0], size)
    is_plain = 1 if size in old else any_of(1 - eq(size, 0), *(eq(n, 0) for n in old))
    current().require(is_plain, ValueError, "a size of 0 in a reshape needs allowzero")
    return size


@operator("Flatten")
def _flatten(x: Array, *, axis: int) -> Array:
    return m.reshape(x, (product(x._shape[:axis]), product(x._shape[axis:])))


@operator("Squeeze")
def _squeeze(x: Array, axes: Integers | None = None) -> Array:
    return m.squeeze(x, None if axes is None else known.integers(axes, "axes"))


@operator("Unsqueeze")
def _unsqueeze(x: Array, axes: Integers) -> Array:
    return m.expand_dims(x, known.integers(axes, "axes"))


@operator("Transpose")
def _transpose(x: Array, *, perm: Sequence[int] | None = None) -> Array:
    return x.transpose(perm)


@operator("Concat")
def _concat(*xs: Array, axis: int) -> Array:
    return m.concat(xs, axis)


@operator("Split")
def _split(
    x: Array, split: Integers | None = None, *, axis: int, outputs: int, num_outputs: int = 0
) -> list[Array]:
    if split is not None:
        return pieces(x, axis, known.sizes(split))
    length = x._shape[as_axis(axis, x.ndim)]
    each = ceildiv(length, outputs) if num_outputs else floordiv(length, outputs)
    last = length - each * (outputs - 1) if num_outputs else each
    return pieces(x, axis, [*[each] * (outputs - 1), last])


def pieces(x: Array, axis: int, lengths: Sequence[Size]) -> list[Array]:
    whole = x._shape[as_axis(axis, x.ndim)]
    fits = all_of(eq(total(lengths), whole), *(le(0, n) for n in lengths))
    text = f"cannot split an axis of size {{}} into {shapes.holes(tuple(lengths))}"
    current().require(fits, ValueError, text, whole, *lengths)
    starts = accumulate([0, *lengths[:-1]])
    return [part(x, axis, at, maximum(n, 0)) for at, n in zip(starts, lengths, strict=False)]


@operator("Slice")
def _slice(
    x: Array,
    starts: Integers,
    ends: Integers,
    axes: Integers | None = None,
    steps: Integers | None = None,
) -> Array:
    firsts = known.sizes(starts)
    listed = range(len(firsts)) if axes is None else known.integers(axes, "axes")
    strides = [1] * len(firsts) if steps is None else known.sizes(steps)
    # Unlike Python's, a slice that goes down from before the axis starts at its first element.
    for n, (axis, stride) in enumerate(zip(as_axes(listed, x.ndim), strides, strict=False)):
        firsts[n] = select(lt(stride, 0), maximum(firsts[n], -x._shape[axis]), firsts[n])
    return m.slice(x, listed, firsts, known.sizes(ends), strides)


@operator("Expand")
def _expand(x: Array, shape: Array) -> Array:
    given = shapes.valid(current().require, tuple(known.sizes(shape)))
    sizes = (*[1] * (x.ndim - len(given)), *(maximum(size, 0) for size in given))
    text = f"cannot expand shape {shapes.holes(x._shape)} with {shapes.holes(given)}"
    shown, x = (*x._shape, *given), stretched(x, sizes)
    x = m.expand_dims(x, list(range(len(sizes) - x.ndim)))
    pairs = list(zip(x._shape, sizes, strict=True))
    fit = (any_of(eq(old, new), eq(new, 1)) for old, new in pairs if not shapes.stretches(old))
    current().require(all_of(*fit), ValueError, text, *shown)
    return m.broadcast_to(
        x, [new if shapes.stretches(old) and new != 1 else old for old, new in pairs]
    )


@operator("Tile")
def _tile(x: Array, repeats: Array) -> Array:
    if len(counts := known.sizes(repeats)) != x.ndim:
        raise ValueError(f"{x.ndim} axes need as many repeats, got {len(counts)}")
    return tile(x, counts)


@operator("Pad")
def _pad(
    x: Array, pads: Integers, value: Any = None, axes: Array | None = None, *, mode: str
) -> Array:
    listed = as_axes(None if axes is None else known.integers(axes, "axes"), x.ndim)
    sizes = known.sizes(pads)
    if len(sizes) != 2 * len(listed):
        raise ValueError(f"{len(listed)} axes need {2 * len(listed)} pads, got {len(sizes)}")
    margins: list[tuple[Size, Size]] = [(0, 0)] * x.ndim
    for axis, before, after in zip(listed, sizes, sizes[len(listed) :], strict=False):
        margins[axis] = before, after
    widths = [(maximum(before, 0), maximum(after, 0)) for before, after in margins]
    if mode != "constant":
        return pad(_cropped(x, margins), widths, mode)
    fill = m.reshape(value, ()) if isinstance(value, Array) else value or 0
    return _cropped(pad(x, widths, constant_values=fill), margins)


def _cropped(x: Array, margins: Sequence[tuple[Size, Size]]) -> Array:
    """By those that are negative."""
    for axis, (before, after) in enumerate(margins):
        length = x._shape[axis] + minimum(before, 0) + minimum(after, 0)
        current().require(le(0, length), ValueError, "its pads leave an axis of size {}", length)
        x = part(x, axis, maximum(-before, 0), maximum(length, 0))
    return x


@operator("DepthToSpace")
def _depth_to_space(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_choice("mode", mode, "DCR", "CRD")
    batch, depth, height, width = x._shape
    n, channels = blocksize, floordiv(depth, blocksize**2)
    if mode == "DCR":
        blocks = x.reshape(batch, n, n, channels, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels, height * n, width * n)


@operator("SpaceToDepth")
def _space_to_depth(x: Array, *, blocksize: int, mode: str = "DCR") -> Array:
    check_choice("mode", mode, "DCR", "CRD")
    n, (batch, channels) = blocksize, x._shape[:2]
    height, width = (floordiv(size, n) for size in x._shape[2:])
    blocks = x.reshape(batch, channels, height, n, width, n)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(order).reshape(batch, channels * n * n, height, width)


@operator("ReverseSequence")
def _reverse_sequence(x: Array, lengths: Array, *, batch_axis: int, time_axis: int) -> Array:
    """The first so many steps of each sequence go in the opposite order."""
    check_lengths(lengths, count := x._shape[as_axis(time_axis, x.ndim)])
    ends, steps = along(lengths, batch_axis, x.ndim), positions(count, time_axis, x.ndim)
    sources = e.where(steps < ends, ends - 1 - steps, steps)
    return take_along_axis(x, m.broadcast_to(sources, x._shape), time_axis)
