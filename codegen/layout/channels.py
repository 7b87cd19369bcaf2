"""Puts the channels of convolutions last, so that vectors run along them.

A pixel's channels are then a dense row of a matrix, the weights are packed as any others are, and
the size of the image does not matter to the lanes.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...ir.canonicalise import Rewriter
from ...ir.dead_code import eliminate_dead_code
from ...ir.graph import Func, Operation, Value, nested
from ...ir.shapes import Shape, inverse
from ...ir.slices import slides_of
from ..kernel_ir.analysis import typical
from .axes import FEWEST_LANES, innermost, long_axes, made_by, ranks, regroupings
from .bytes import LateWidener
from .padding import Padder
from .sinking import Sinker, moved_through


def choose_layouts(func: Func) -> Func:
    if not any(op.name == "window" for op in nested(func.operations)):
        return func
    for rewriter in _Channels, LateWidener, Padder:
        func = rewriter(func).run()
        eliminate_dead_code(func)
    return func


class _Factor(NamedTuple):
    """An operand of a `contract`."""

    value: Value
    labels: tuple[int, ...]

    def unpermuted(self) -> _Factor:
        if not (permute := made_by(self.value, "permute")):
            return self
        labels = (self.labels[axis] for axis in inverse(permute["axes"]))
        return _Factor(permute.operands[0], tuple(labels))

    def windowing(self) -> list[Operation]:
        """The ops from its first window on, if it is windows and perhaps a slice or a cast."""
        ops: list[Operation] = []
        while op := made_by(ops[0].operands[0] if ops else self.value, "window", "slice", "cast"):
            ops.insert(0, op)
        return next((ops[n:] for n, op in enumerate(ops) if op.name == "window"), [])


class _Channels(Sinker):
    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        if name == "matmul" and (result := self._as_contraction(*operands)):
            return (result,)
        if name == "contract":
            given = zip(operands, (attributes["left"], attributes["right"]), strict=True)
            factors = [_Factor(*x).unpermuted() for x in given]
            image, weights = sorted(factors, key=lambda x: not x.windowing())
            return (self._convolution(image, weights),)
        return super().create(name, *operands, **attributes)

    def _convolution(self, image: _Factor, weights: _Factor) -> Value:
        if not (ops := image.windowing()):
            return self._contracted(image, weights)
        shape = ops[0].operands[0].type.shape
        sizes = zip(weights.labels, weights.value.type.shape, strict=True)
        columns = {label: size for label, size in sizes if label not in image.labels}
        slides = [x for op in ops if op.name == "window" for x in slides_of(op.attributes)]
        if math.prod(map(typical, columns.values())) >= FEWEST_LANES and any(
            x.width != 1 for x in slides
        ):
            channels = [axis for axis in long_axes(shape) if image.labels[axis] < 0]
            if channels and channels[-1] != innermost(shape):
                image = self._with_last(image, channels[-1])
        elif (dense := image.labels[innermost(shape)]) not in weights.labels:
            return self._contracted(image, weights)  # Vectors do better along the image's rows.
        elif dense >= 0:  # As in a depthwise one, each lane has weights of its own.
            labels = (*(label for label in weights.labels if label != dense), dense)
            axes = tuple(map(weights.labels.index, labels))
            weights = _Factor(self.value("permute", weights.value, axes=axes), labels)
        # The taps are summed outside the channels, and the result follows the image's memory.
        summed = [x for x in (*image.labels[len(shape) :], *image.labels[: len(shape)]) if x < 0]
        longest_last = sorted(columns, key=lambda label: typical(columns[label]))
        kept = [*(label for label in image.labels if label >= 0), *longest_last]
        new = {label: n for n, label in enumerate([*summed, *kept], -len(summed))}
        renamed = (_Factor(x, tuple(new[n] for n in labels)) for x, labels in (image, weights))
        return self.restored(self._contracted(*renamed), inverse(kept))

    def _contracted(self, x: _Factor, y: _Factor) -> Value:
        return Rewriter.create(self, "contract", x.value, y.value, left=x.labels, right=y.labels)[0]

    def _with_last(self, image: _Factor, channel: int) -> _Factor:
        """The same windows, over a permutation that fusion will store."""
        ops = image.windowing()
        source = ops[0].operands[0]
        order = ranks(source.type.rank if n == channel else n for n in range(source.type.rank))
        x = self.in_memory(source, order)
        for op in ops:
            changes, order = moved_through(op, order)
            x = self.applied(op, [x, *op.operands[1:]], changes)
        return _Factor(x, tuple(image.labels[axis] for axis in inverse(order)))

    def _as_contraction(self, left: Value, right: Value) -> Value | None:
        """A matmul of windows that have been flattened, as by `einsum`, `tensordot` or im2col."""
        batch = range(left.type.rank - 2)
        roles = (*batch, len(batch), -1), (*batch, -1, len(batch) + 1)
        for x, own in zip((left, right), roles, strict=True):
            if parts := _flattened_windows(x):
                split = dict(zip(own, parts, strict=True))
                break
        else:
            return None
        shape = (*left.type.shape[:-1], right.type.shape[-1])
        pieces = [split.get(role, (shape[role],)) for role in (-1, *range(len(shape)))]
        labels, first = [], -len(pieces[0])
        for sizes in pieces:
            labels.append(range(first, first := first + len(sizes)))
        factors = (
            self.value("reshape", x, shape=tuple(size for n in own for size in pieces[n + 1]))
            for x, own in zip((left, right), roles, strict=True)
        )
        names = [tuple(label for n in own for label in labels[n + 1]) for own in roles]
        result = self.value("contract", *factors, left=names[0], right=names[1])
        return self.value("reshape", result, shape=shape)


def _flattened_windows(x: Value) -> list[Shape] | None:
    """For each of its axes, the sizes that were merged into it."""
    if not (reshape := made_by(x, "reshape")):
        return None
    (source,), shape = reshape.operands, x.type.shape
    if not _Factor(source, tuple(range(source.type.rank))).unpermuted().windowing():
        return None
    parts: list[Shape] = [()] * len(shape)
    for old, new in regroupings(source.type.shape, shape):
        if len(long := [axis for axis in new if shape[axis] != 1]) != 1:
            return None
        parts[long[0]] = source.type.shape[old.start : old.stop]
    return parts
