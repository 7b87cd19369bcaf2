"""From a function whose loops have their forms to its kernels and its host plan."""

from __future__ import annotations

from ...ir.expr import MAX_SIZE, symbol
from ...ir.graph import Func, Value
from ...ir.shapes import Shape
from ..kernel_ir.nodes import Buffer, Placement, dense_buffer
from ..kernel_ir.plan import Plan
from .blocks import lower_block
from .segments import Segments


def lower(func: Func, dense_rows: bool = True, in_place: bool = False) -> Plan:
    """With `dense_rows`, the host must copy any argument whose last axis is not dense.

    With `in_place`, the result is written to the first argument, which the function must not read
    except as the target of a scatter.
    """
    arguments = {
        x: _argument(name, x, n, dense_rows) for n, (name, x) in enumerate(func.arguments.items())
    }
    results = [
        dense_buffer(f"result{n}", "result", x.type.dtype, x.type.shape, n)
        for n, x in enumerate(func.returned)
    ]
    if in_place:
        results = [*arguments.values()][:1]
    written = [arguments[func.arguments[name]] for name in func.written]
    outputs = list(zip(func.results, map(Placement.whole, [*results, *written]), strict=True))
    steps = lower_block(func.operations, Segments(arguments), outputs, owned={*written})
    return Plan(func, [*arguments.values()], results, steps)


def _argument(name: str, x: Value, position: int, dense_rows: bool) -> Buffer:
    dtype, shape, scalar = x.type
    strides: Shape = tuple(symbol(f"stride.{position}.{n}", -MAX_SIZE) for n in range(len(shape)))
    strides = (*strides[:-1], 1) if shape and dense_rows else strides
    return Buffer(name, "scalar" if scalar else "argument", dtype, shape, strides, position)
