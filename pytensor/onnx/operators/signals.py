"""Fourier transforms, as products with their matrices, and mel filters."""

from __future__ import annotations

import math
from typing import Any

from ....ir.dtypes import F64
from ....ir.expr import Size
from ....ir.sizes import floordiv, lt, maximum, minimum
from ...core.array import Array
from ...core.backend import current
from ...core.operands import as_axis, as_number, converted
from ...functions import elementwise as e
from ...functions.indexing import take
from ...functions.manipulation import moveaxis, reshape, stack
from ...functions.ranges import arange
from .. import known
from .axes import part, positions, widened
from .table import operator


def _transformed(x: Array, length: Size, inverse: bool, onesided: bool) -> Array:
    """Along the axis before the last, which has the real parts and perhaps the imaginary ones."""
    current().require(lt(0, length), ValueError, "a transform cannot have the length {}", length)
    parts = known.static(x._shape[-1], "the number of parts of its numbers")
    if parts not in (1, 2):
        raise ValueError(
            f"the last axis has a real and an imaginary part, or the first; got {parts}"
        )
    length, half = maximum(length, 0), maximum(floordiv(length, 2) + 1, 0)
    reads, gives = (
        half if onesided and inverse else length,
        half if onesided and not inverse else length,
    )
    x, n = widened(part(x, -2, 0, minimum(x._shape[-2], reads))), as_number(length)
    rows = positions(x._shape[-2], 0, 2)
    turns = converted(rows * positions(gives, 1, 2) % e.maximum(n, 1), F64) / n
    angles = turns * (math.tau if inverse else -math.tau)
    # Each frequency of one side also stands for its mirror image.
    copies = e.where((rows > 0) & (2 * rows < n), 2, 1) if onesided else 1
    gain = e.divide(copies, n) if inverse else 1
    # With the rounding of pi left in, the phase of a real signal's last frequency would be noise.
    waves = e.cos(angles), e.where(turns == 0.5, 0, e.sin(angles))
    cos, sin = (converted(wave * gain, x.dtype) for wave in waves)
    real, imaginary = x[..., 0] @ cos, x[..., 0] @ sin
    if parts == 2:
        real, imaginary = real - x[..., 1] @ sin, imaginary + x[..., 1] @ cos
    return stack([real] if onesided and inverse else [real, imaginary], -1)


@operator("DFT")
def _dft(
    x: Array, length: Array | None = None, axis: Any = None, *, inverse: int, onesided: int
) -> Array:
    given = known.required(axis, "axis").item() if isinstance(axis, Array) else axis
    along = as_axis(-2 if given is None else given, x.ndim)
    usual = 2 * (x._shape[along] - 1) if inverse and onesided else x._shape[along]
    count = usual if length is None else known.size(length)
    return moveaxis(
        _transformed(moveaxis(x, along, -2), count, bool(inverse), bool(onesided)), -2, along
    )


@operator("STFT")
def _stft(
    x: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int,
) -> Array:
    if (x := x[..., None] if x.ndim == 2 else x).ndim != 3:
        raise ValueError(f"a signal has 2 or 3 axes, got {x.ndim}")
    step, whole = known.size(frame_step), x._shape[1] if window is None else window._shape[0]
    length = maximum(whole if frame_length is None else known.size(frame_length), 0)
    current().require(lt(0, step), ValueError, "frame_step must be positive, got {}", step)
    count = maximum(floordiv(x._shape[1] - length, step) + 1, 0)
    frames = take(x, positions(count, 0, 2) * as_number(step) + positions(length, 1, 2), 1)
    frames = frames if window is None else widened(frames) * window[:, None]
    return _transformed(frames, length, inverse=False, onesided=bool(onesided))


@operator("MelWeightMatrix")
def _mel_weight_matrix(
    bands: Array,
    dft_length: Array,
    rate: Array,
    lowest: Array,
    highest: Array,
    *,
    output_datatype: int,
) -> Array:
    count, length = (as_number(known.size(x)) for x in (bands, dft_length))
    low, high = (e.log1p(converted(reshape(x, ()), F64) / 700) for x in (lowest, highest))
    hertz = 700 * e.expm1(arange(count + 2) * ((high - low) / (count + 2)) + low)
    edges = e.floor((length + 1) * hertz / reshape(rate, ()))
    bins, left, centre, right = (
        arange(length // 2 + 1)[:, None],
        *(part(edges, 0, n, edges._shape[0] - 2) for n in range(3)),
    )
    slope = e.where(
        bins < centre, (bins - left) / (centre - left), (right - bins) / (right - centre)
    )
    return e.where(bins == centre, 1, e.maximum(slope, 0))
