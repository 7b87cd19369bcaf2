"""Widens bytes as late as possible, so that whatever is stored for a convolution holds bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.canonicalise import Rewriter
from ...ir.dtypes import I32
from ...ir.graph import Operation, Value
from .axes import made_by


def widens_bytes(op: Operation) -> bool:
    """Whether it casts 8-bit integers, as for a product that sums them in i32."""
    if op.name != "cast":
        return False
    source = op.operands[0].type.dtype
    return op["dtype"] == I32 and source.kind in "iu" and source.itemsize == 1


class LateWidener(Rewriter):
    def create(self, name: str, /, *operands: Value, **attributes: Any) -> tuple[Value, ...]:
        is_view = name in ("slice", "permute", "reshape", "window")
        if is_view and (cast := operands[0].producer) and widens_bytes(cast):
            (x,), fills = cast.operands, [made_by(y, "constant") for y in operands[1:]]
            if all(fill and fill["value"] == 0 for fill in fills):
                zeros = [self.value("constant", value=np.zeros((), x.type.dtype)) for _ in fills]
                return self.create("cast", self.value(name, x, *zeros, **attributes), dtype=I32)
        return super().create(name, *operands, **attributes)
