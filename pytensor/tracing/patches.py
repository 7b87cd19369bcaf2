"""Turns a write to a view into a write to what it was taken from, one view op at a time."""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir.builder import Builder
from ...ir.definition import Trait
from ...ir.graph import Operation, Value
from ...ir.patches import Patch, whole


def through(patch: Patch, builder: Builder, op: Operation, view: Value, source: Value) -> Patch:
    """The same write as a patch of `source`, from which `op` takes `view`."""
    if op.has(Trait.VIEW):
        return patch.through(builder, op, view)
    if op.name == "bitcast":
        return Patch(builder.value("bitcast", patch.piece, dtype=source.type.dtype), patch.spans)
    values = patch.applied(builder, view)
    if op.name == "expand":  # One that is written to has only renamed sizes that are equal.
        return whole(builder.value("expand", values, shape=source.type.shape))
    if op.name == "gather":
        indices = op.operands[1:]
        return whole(builder.value("scatter", source, values, *indices, fn="set", axis=op["axis"]))
    # What is left is the `map` that takes a part of complex numbers.
    parts = {fn: builder.value("map", source, fn=fn) for fn in ("real", "imag")}
    parts[op["fn"]] = values
    return whole(complex_from(builder, source.type.dtype, **parts))


def complex_from(builder: Builder, dtype: Any, real: Value, imag: Value) -> Value:
    """Exactly, where `real + 1j * imag` would spread NaN and lose the sign of a zero."""

    def apply(fn: str, *operands: Value) -> Value:
        return builder.value("map", *operands, fn=fn)

    def imaginary(x: float) -> Value:
        return builder.value("constant", value=np.array(complex(0, x), dtype))

    size = apply("multiply", builder.value("cast", apply("abs", imag), dtype=dtype), imaginary(1))
    for test, special in ("isinf", np.inf), ("isnan", np.nan):
        size = apply("where", apply(test, imag), imaginary(special), size)
    negated = apply("where", apply("signbit", imag), size, apply("conj", size))
    return apply("subtract", apply("conj", builder.value("cast", real, dtype=dtype)), negated)
