"""Scalar ops on the CPU, for scalars and vectors alike."""

from __future__ import annotations

from ...kernel_ir.analysis import DIVISIONS
from ...llvm import C128, Function, Value
from ...scalar.complex_math import ELEMENTARY
from ...scalar.division import divmod_by_constant, vector_divmod
from ...scalar.math import FUNCTIONS
from ...scalar.ops import lower


def lower_scalar(b: Function, fn: str, *operands: Value) -> Value:
    lanes, type = max(x.type.lanes for x in operands), operands[-1].type.scalar
    vectors = [x.splat(lanes) for x in operands]
    if fn in DIVISIONS and type.kind in ("int", "uint") and lanes > 1:
        return _divmod(lanes, *operands)[DIVISIONS.index(fn)]
    if type.kind != "complex" or fn not in ELEMENTARY:
        return lower(FUNCTIONS, b, fn, *vectors)
    # These are long, so one copy serves all loops and both complex types.
    wide = [x.to(C128) for x in vectors]
    return b.helper(fn, wide[0].type, lambda b, *xs: lower(FUNCTIONS, b, fn, *xs), *wide).to(type)


def _divmod(lanes: int, x: Value, y: Value) -> tuple[Value, Value]:
    if y.text.isdecimal() and int(y.text):
        return divmod_by_constant(x, int(y.text))
    return vector_divmod(x.splat(lanes), y.splat(lanes))
