"""Ops that a pass adds to a verified function. They are right by construction, so unchecked."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ...ir.errors import Location
from ...ir.graph import Operation, Value
from ...ir.ops import OPS
from ...ir.shapes import Shape, require_now
from ...ir.types import TensorType
from ..kernel_ir.plan import Check


class Draft:
    def __init__(self, location: Location | None, start: Iterable[Operation] = ()) -> None:
        self.location, self.operations = location, list(start)

    def value(self, name: str, /, *operands: Value, **attributes: Any) -> Value:
        type = OPS[name].type_rule(require_now, *(x.type for x in operands), **attributes)
        assert isinstance(type, TensorType)
        return self.add(name, *operands, **attributes).give([type]).result

    def add(self, name: str, /, *operands: Value, **attributes: Any) -> Operation:
        self.operations.append(Operation(OPS[name], operands, attributes, self.location))
        return self.operations[-1]

    def check(self, check: Check) -> None:
        if check.condition != 1:
            self.add("check", **vars(check))

    def reduced(self, fn: str, x: Value, kept: int = 0) -> Value:
        """Over all but the first `kept` axes."""
        return self.value("reduce", x, fn=fn, axes=tuple(range(kept, x.type.rank)))

    def spread(self, x: Value, shape: Shape) -> Value:
        """`x`, whose shape is a prefix of `shape`, repeated along the other axes."""
        if x.type.shape == shape:
            return x
        ones = (1,) * (len(shape) - x.type.rank)
        return self.value(
            "expand", self.value("reshape", x, shape=x.type.shape + ones), shape=shape
        )
