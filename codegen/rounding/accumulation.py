"""Makes reductions, scans and matmuls of half floats accumulate in f32, and round once."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ...ir import dtypes
from ...ir.definition import Trait
from ...ir.dtypes import F32, DType
from ...ir.graph import Func, Operation, Value
from ...ir.ops import OPS


def accumulate_in_f32(func: Func) -> Func:
    """Takes over `func`'s values. The casts that it adds fuse as any others do."""
    return replace(func, operations=[new for op in func.operations for new in _widened(op)])


def _widened(op: Operation) -> Iterator[Operation]:
    for region in op.regions.values():
        region.operations = [new for inner in region.operations for new in _widened(inner)]
    if not op.has(Trait.ACCUMULATES) or not dtypes.is_half(op.operands[0].type.dtype):
        yield op
        return
    casts = [_cast(op, x, F32) for x in op.operands]
    yield from casts
    op.operands, result = tuple(cast.result for cast in casts), op.result
    if not dtypes.is_half(result.type.dtype):
        yield op
        return
    yield op.give([result.type._replace(dtype=F32)])
    result.producer = rounding = _cast(op, op.result, result.type.dtype)
    rounding.results = (result,)
    yield rounding


def _cast(near: Operation, x: Value, dtype: DType) -> Operation:
    cast = Operation(OPS["cast"], (x,), {"dtype": dtype}, near.location)
    return cast.give([x.type._replace(dtype=dtype, scalar=False)])
