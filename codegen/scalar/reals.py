"""The scalar ops as attributes, so that code built from them reads as a formula: `m.exp(-x)`."""

from __future__ import annotations

from collections.abc import Callable

from ..llvm import Function, Operand, Value


class Reals:
    """`lower(b, fn, *operands)` is a target's lowering. Operands may be Python numbers."""

    def __init__(self, b: Function, lower: Callable[..., Value]) -> None:
        self.b, self._lower = b, lower

    def __getattr__(self, fn: str) -> Callable[..., Value]:
        return lambda *operands: self._lower(self.b, fn, *self.b.unify(*operands))

    def where(self, condition: Value, x: Operand, y: Operand) -> Value:
        return self.b.select(condition, x, y)
