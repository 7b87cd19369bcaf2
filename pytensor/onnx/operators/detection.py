"""The operators of object detection."""

from __future__ import annotations

from functools import reduce
from typing import Any

from ....ir import shapes
from ....ir.dtypes import I64
from ....ir.sizes import maximum
from ...core.array import Array
from ...core.backend import current
from ...core.operands import converted
from ...functions import elementwise as e
from ...functions.creation import ones_like, zeros, zeros_like
from ...functions.indexing import nonzero
from ...functions.loops import while_loop
from ...functions.manipulation import broadcast_to, reshape, stack
from ...functions.ranges import arange
from ...functions.rearranging import take_along_axis
from ...functions.reductions import reduce as reduce_axes
from ...functions.sorting import argsort
from .. import known
from .axes import along, positions, widened
from .sampling import LINEAR, clamped, neighbours
from .table import chosen, operator


@operator("RoiAlign")
def _roi_align(
    x: Array,
    rois: Array,
    images: Array,
    *,
    mode: str,
    output_height: int,
    output_width: int,
    sampling_ratio: int,
    spatial_scale: float,
    coordinate_transformation_mode: str = "output_half_pixel",
) -> Array:
    """A sample has the axes of a region, a channel, a bin's row and column, and its own in that."""
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0}
    shift = chosen("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    corners = reshape(widened(rois), (rois._shape[0], 4)) * spatial_scale - shift
    places, used, inside, counts = [], [], [], []
    for n, bins in enumerate((output_height, output_width)):
        start, end = (along(corners[:, k - n], 0, 6) for k in (1, 3))
        width = (end - start if shift else e.maximum(end - start, 1)) / bins
        samples = zeros_like(width) + sampling_ratio if sampling_ratio > 0 else e.ceil(width)
        most = reduce_axes("max", converted(samples, I64), None, keepdims=False)
        steps = positions(
            maximum(sampling_ratio if sampling_ratio > 0 else known.size(most), 1), 4 + n, 6
        )
        within = (converted(steps, width.dtype) + 0.5) / samples
        place = start + (converted(positions(bins, 2 + n, 6), width.dtype) + within) * width
        used.append(steps < samples)
        inside.append((place >= -1) & (place <= x.shape[2 + n]))
        places.append(e.clip(place, 0, x.shape[2 + n] - 1))
        counts.append(e.maximum(samples[..., 0, 0], 1))
    leading = [along(arange(x.shape[0])[images], 0, 6), positions(x._shape[1], 1, 6)]
    terms = (clamped(x, leading, at) * weight for at, weight in neighbours(places, LINEAR))
    combine, is_used = chosen("mode", mode, {"avg": e.add, "max": e.maximum}), used[0] & used[1]
    values = e.where(is_used & inside[0] & inside[1], reduce(combine, terms), 0)
    if mode == "avg":
        return values.sum((4, 5)) / (counts[0] * counts[1])
    return e.where(is_used, values, values[..., :1, :1]).max((4, 5))


@operator("NonMaxSuppression")
def _non_max_suppression(
    boxes: Array,
    scores: Array,
    most: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int,
) -> Array:
    """Each step keeps the best box that is left of each image and class, and drops its overlaps."""
    shape = shapes.same(
        current().require,
        "its boxes' shape and what its scores need",
        [boxes._shape, (*scores._shape[::2], 4)],
    )
    boxes = broadcast_to(boxes, shape)
    limit, threshold = (0 if x is None else reshape(x, ()) for x in (most, iou_threshold))
    order = argsort(scores, descending=True)
    ranked = boxes[positions(scores._shape[0], 0, 3), order]
    first, second = ranked[..., :2], ranked[..., 2:]
    first, second = (
        (first - second / 2, first + second / 2) if center_point_box else (first, second)
    )
    low, high = e.minimum(first, second), e.maximum(first, second)
    areas, ranks = (high - low).prod(-1), arange(scores.shape[2])
    eligible = ones_like(scores, bool)
    if score_threshold is not None:
        eligible = take_along_axis(scores, order) > reshape(score_threshold, ())

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        count, left, kept = state
        best = left.argmax(-1, keepdims=True)
        own_low, own_high = (take_along_axis(x, best[..., None], 2) for x in (low, high))
        common = e.maximum(e.minimum(high, own_high) - e.maximum(low, own_low), 0).prod(-1)
        overlaps = common / (areas + take_along_axis(areas, best) - common) > threshold
        return count + 1, left & (ranks != best) & ~overlaps, kept | (left & (ranks == best))

    def goes_on(state: tuple[Array, Array, Array]) -> Any:
        return (state[0] < limit) & state[1].any()

    kept = while_loop(goes_on, step, (zeros((), I64), eligible, zeros_like(eligible)))[2]
    images, classes, places = nonzero(kept)
    return stack([images, classes, order[images, classes, places]], axis=1)
