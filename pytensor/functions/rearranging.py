"""Functions that copy elements to new places: repeating, rolling, padding and picking."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import shapes
from ...ir.dtypes import I64
from ...ir.expr import Size
from ...ir.sizes import le, maximum, mod
from ...ir.slices import span
from ..core.array import Array
from ..core.backend import backend_of
from ..core.operands import (
    as_axes,
    as_axis,
    as_size,
    as_sizes,
    converted,
    static,
    tensor,
)
from ..core.replaying import replay_exports
from .indexing import check_bounds, getitem, in_c_order
from .manipulation import broadcast_to, concat, expand_dims, reshape
from .padding import pad
from .reductions import cumulative_sum

__all__ = ["diff", "pad", "repeat", "roll", "take_along_axis", "tile", "unstack"]


def repeat(x: Any, repeats: Any, /, axis: int | None = None) -> Array:
    """Repeat the elements along `axis`, or of the flattened tensor, by one count or by one each."""
    x = reshape(x, -1) if axis is None else tensor(x)
    along, backend = as_axis(axis or 0, x.ndim), backend_of(x, repeats)
    if not isinstance(repeats, Array | np.ndarray | list | tuple):
        return _repeated(x, along, as_size(repeats), inner=True)
    counts = tensor(repeats)
    if counts.ndim > 1 or counts.dtype.kind not in "iub":
        raise (ValueError if counts.ndim > 1 else TypeError)(
            "repeats must be integers with at most one axis"
        )
    counts = broadcast_to(backend.adopt(converted(counts, I64)), x._shape[along : along + 1])
    least, total = map(
        backend.read, [backend.reduce(fn, counts, (0,), I64) for fn in ("min", "sum")]
    )
    backend.require(le(0, least), ValueError, "repeats cannot be negative, got {}", least)
    # No count is negative, so the first running total that wraps is negative.
    ends = cumulative_sum(counts)
    lowest = backend.read(backend.reduce("min", ends, (0,), I64))
    backend.require(le(0, lowest), ValueError, "repeats add up to 2**63 or more")
    if x.ndim == 1:
        return backend.apply("repeat", backend.adopt(x), ends, size=total)
    places = backend.apply("repeat", backend.iota(x._shape[along]), ends, size=total)
    return in_c_order(backend.gather(x, [places], along))


def tile(x: Any, repetitions: Any, /) -> Array:
    """The whole of `x`, repeated along each axis. The shorter of the two gets leading ones."""
    x, counts = tensor(x), as_sizes(repetitions)
    x = result = expand_dims(x, list(range(len(counts) - x.ndim)))
    for axis, count in enumerate(counts, x.ndim - len(counts)):
        result = result if count == 1 else _repeated(result, axis, count, inner=False)
    return x.copy()._as_array() if result is x else result


def _repeated(x: Array, axis: int, count: Size, inner: bool) -> Array:
    """A copy that repeats the elements of an axis one by one, or else the axis as a whole."""
    before, size, after = x._shape[:axis], x._shape[axis], x._shape[axis + 1 :]
    pair = (size, count) if inner else (count, size)
    copies = broadcast_to(expand_dims(x, axis + inner), (*before, *pair, *after))
    return reshape(copies, (*before, size * count, *after), copy=True)


def roll(x: Any, /, shift: Any, axis: Any = None) -> Array:
    """Move elements `shift` places along `axis`, or along the flattened tensor, and wrap around."""
    x = tensor(x)
    if axis is None:
        return reshape(roll(reshape(x, -1), shift, 0), x._shape)
    axes = [as_axis(n, x.ndim) for n in (axis if isinstance(axis, tuple | list) else [axis])]
    shifts = as_sizes(shift)
    if 1 not in (len(axes), len(shifts)) and len(axes) != len(shifts):
        raise ValueError(f"roll: {len(shifts)} shifts for {len(axes)} axes")
    result: Array = x if axes else x.copy()._as_array()
    count = len(shifts) if len(axes) == 1 else len(axes)
    for n in range(count):
        along, backend = axes[n % len(axes)], backend_of(x, *shifts)
        size = x._shape[along]
        moved = mod(shifts[n % len(shifts)], maximum(size, 1))
        parts = span(size - moved, 1, moved), span(0, 1, size - moved)
        pieces = [backend.slice(result, along, part) for part in parts]
        result = backend.apply("concat", *pieces, axis=along)
    return result


def unstack(x: Any, /, axis: int = 0) -> tuple[Array, ...]:
    """The slices of `x` along `axis`, without that axis."""
    x = tensor(x)
    along = as_axis(axis, x.ndim)
    count = static(x._shape[along], "unstack", "a fixed size for that axis")
    return tuple(getitem(x, (*[slice(None)] * along, n)) for n in range(count))


def take_along_axis(x: Any, indices: Any, /, axis: int = -1) -> Array:
    """The elements at `indices` along `axis`. The other axes of the two broadcast together."""
    x, picks = tensor(x), tensor(indices)
    along, backend = as_axis(axis, x.ndim), backend_of(x, picks)
    if picks.dtype.kind not in "iu":
        raise IndexError(f"take_along_axis: indices must be integers, got {picks.dtype}")
    if picks.ndim != x.ndim:
        raise ValueError(f"take_along_axis: x has {x.ndim} axes, and indices has {picks.ndim}")
    picks = converted(picks, I64)

    def positions(size: Size) -> Array:
        """Beside an empty axis, none is used, and they may be too many to store."""
        return backend.expand(backend.size(0), (size,)) if 0 in picks._shape else backend.iota(size)

    grid = [
        picks if n == along else expand_dims(positions(size), [a for a in range(x.ndim) if a != n])
        for n, size in enumerate(x._shape)
    ]
    shape = shapes.broadcast(backend.require, (index._shape for index in grid))
    check_bounds(backend, picks, x._shape[along], along, shape)
    return backend.gather(x, [broadcast_to(index, shape) for index in grid], 0)


def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    """The differences between neighbours along `axis`, taken `n` times."""
    result = tensor(x)
    if n < 0:
        raise ValueError(f"diff: n cannot be negative, got {n}")
    if not n:
        return result
    (along,), shape = as_axes(axis, result.ndim), result._shape
    if prepend is not None or append is not None:
        pieces = [tensor(piece) for piece in (prepend, result, append) if piece is not None]
        line = (*shape[:along], 1, *shape[along + 1 :])
        result = concat(
            [piece if piece.ndim else broadcast_to(piece, line) for piece in pieces], along
        )
    for _ in range(n):
        later, earlier = (result[(*[slice(None)] * along, part)] for part in np.s_[1:, :-1])
        result = later != earlier if result.dtype.kind == "b" else later - earlier
    return result


replay_exports(globals())
