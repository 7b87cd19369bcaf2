"""Stores a window's padding, where a test of each tap would spoil vectors or outweigh them."""

from __future__ import annotations

from typing import Any

from ...ir.canonicalise import Rewriter
from ...ir.graph import Value
from ...ir.slices import slides_of, window_attributes
from ..kernel_ir.analysis import typical
from .axes import FEWEST_LANES, innermost


class Padder(Rewriter):
    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        if name != "window" or len(operands) == 1:
            return super().create(name, *operands, **attributes)
        (x, fill), slides = operands, slides_of(attributes)
        dense, padded = innermost(x.type.shape), [each for each in slides if each.is_padded]
        if typical(x.type.shape[dense]) >= FEWEST_LANES and all(
            each.axis != dense for each in padded
        ):
            return super().create(name, *operands, **attributes)
        for axis, *_, before, after in padded:
            shape = x.type.shape
            margins = (
                self.value("expand", fill, shape=(*shape[:axis], size, *shape[axis + 1 :]))
                for size in (before, after)
            )
            x = self.value("concat", next(margins), x, next(margins), axis=axis)
        bare = (each._replace(before=0, after=0) for each in slides)
        return super().create(name, x, **window_attributes(bare))
