"""Scalar ops on the CPU, for scalars and vectors alike."""

from __future__ import annotations

from ..llvm import Function, Value
from ..scalar import common_lowering
from .math import FUNCTIONS


def lower_scalar(b: Function, fn: str, *operands: Value) -> Value:
    lanes = max(x.type.lanes for x in operands)
    lowering = common_lowering(fn, operands[-1].type) or FUNCTIONS[fn]
    return lowering(b, *(x.splat(lanes) for x in operands))
