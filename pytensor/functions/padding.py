"""`pad`, as concats in an op, and eagerly as copies into one tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from ...ir.expr import Size
from ...ir.sizes import any_of, eq, le, lt, maximum
from ..core.array import Array
from ..core.backend import EagerBackend, backend_of, is_unfused
from ..core.operands import (
    as_number,
    as_size,
    tensor,
)
from .creation import asarray
from .elementwise import abs, clip, minimum, remainder
from .manipulation import broadcast_to, concat

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


def pad(x: Any, /, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Array:
    """Extend each axis, as `np.pad` does.

    The modes are "constant", "edge", "reflect", "symmetric" and "wrap".
    `pad_width` and `constant_values` are each one number, one (before, after) pair, or a pair for
    each axis.
    """
    result = tensor(x)
    if mode not in _PAD_MODES:
        raise ValueError(f"pad: the modes are {', '.join(_PAD_MODES)}; got {mode!r}")
    widths = [list(map(as_size, pair)) for pair in _pairs("pad_width", pad_width, result.ndim)]
    fills = _pairs("constant_values", constant_values, result.ndim)
    backend = backend_of(result, *(width for pair in widths for width in pair))
    for axis, ((before, after), size) in enumerate(zip(widths, result._shape, strict=True)):
        for width in (before, after):
            backend.require(
                le(0, width), ValueError, "pad: a width cannot be negative, got {}", width
            )
        if mode != "constant":
            text = f"pad: cannot extend the empty axis {axis} in mode {mode!r}"
            backend.require(any_of(lt(0, size), eq(before + after, 0)), ValueError, text)
    if not result.ndim:
        return result.copy()._as_array()
    if is_unfused(backend):
        return _padded_in_place(backend, result, widths, mode, fills)
    for axis, ((before, after), fill) in enumerate(zip(widths, fills, strict=True)):
        size = result._shape[axis]
        if mode == "constant":
            left, right = (
                _filler(result, axis, *side) for side in zip((before, after), fill, strict=True)
            )
        else:
            sides = backend.iota(before) - as_number(before), backend.iota(after) + as_number(size)
            left, right = (backend.gather(result, [_source(i, size, mode)], axis) for i in sides)
        result = concat([left, result, right], axis)
    return result


def _padded_in_place(
    backend: EagerBackend, x: Array, widths: list[list[Any]], mode: str, fills: list[list[Any]]
) -> Array:
    """With no fusion, a concat for each axis would copy the whole of `x` each time."""
    pairs = list(zip(widths, x.shape, strict=True))
    out = backend.empty(tuple(before + size + after for (before, after), size in pairs), x.dtype)
    inside = [slice(before, before + size) for (before, _), size in pairs]
    out[tuple(inside)] = x
    for axis, ((before, after), size) in enumerate(pairs):

        def part(along: slice, axis: int = axis) -> tuple[slice, ...]:
            return (*[slice(None)] * axis, along, *inside[axis + 1 :])

        sides = zip((before, before + size - 1), (-1, 1), (before, after), fills[axis], strict=True)
        for edge, sign, width, fill in sides:
            if mode == "constant":
                out[part(_run(edge + sign, sign, width))] = asarray(fill, x.dtype)
            elif mode == "edge" or size == 1:
                out[part(_run(edge + sign, sign, width))] = out[part(slice(edge, edge + 1))]
            else:
                for target, source in _extensions(edge, sign, width, size, mode):
                    out[part(target)] = out[part(source)]
    return out


def _extensions(
    edge: int, sign: int, width: int, size: int, mode: str
) -> Iterator[tuple[slice, slice]]:
    """Copies, as their targets and sources, that extend `size` elements beyond their `edge`."""
    skipped = int(mode == "reflect")
    while width:  # What has been copied so far is whole periods, and is copied with the rest.
        count = min(width, size - skipped)
        if mode == "wrap":
            source = _run(edge - sign * (size - 1), sign, count)
        else:
            source = _run(edge - sign * skipped, -sign, count)
        yield _run(edge + sign, sign, count), source
        edge, width, size = edge + sign * count, width - count, size + count


def _run(first: int, step: int, count: int) -> slice:
    end = first + step * count
    return slice(first, end if end >= 0 else None, step) if count else slice(0, 0)


def _pairs(name: str, values: Any, rank: int) -> list[list[Any]]:
    def listed(x: Any) -> list[Any] | None:
        return list(x) if isinstance(x, list | tuple) or getattr(x, "ndim", None) else None

    outer = listed(values) or [values]
    rows = [listed(row) for row in outer]
    pairs = [outer] if None in rows else [row for row in rows if row is not None]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ValueError(f"pad: {name} must be a number, a pair, or {rank} pairs; got {values!r}")
    return [[pair[0], pair[-1]] for pair in (pairs * rank)[:rank]]


def _filler(x: Array, axis: int, width: Size, value: Any) -> Array:
    element = backend_of(x, value).adopt(asarray(value, x.dtype))
    return broadcast_to(element, (*x._shape[:axis], width, *x._shape[axis + 1 :]))


def _source(position: Array, size: Size, mode: str) -> Array:
    """Where a position outside an axis takes its element from."""
    last = as_number(maximum(size - 1, 0))
    if mode == "edge":
        return clip(position, 0, last)
    if mode == "wrap":
        return remainder(position, as_number(size))
    if mode == "symmetric":
        turn = position % as_number(2 * size)
        return minimum(turn, as_number(2 * size - 1) - turn)
    return abs((position + last) % as_number(maximum(2 * size - 2, 1)) - last)
