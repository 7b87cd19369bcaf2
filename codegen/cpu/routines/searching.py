"""The task of `searchsorted`. It is scalar code, so one copy serves every level."""

from __future__ import annotations

from ....ir import dtypes
from ....ir.dtypes import DType
from ... import abi
from ...llvm import I64, VOID, Function, Module, Type, pointer
from ...scalar.ordering import Encoding, place_of


def search_task(module: Module, dtype: DType) -> Function:
    """Its data is the context, the fields of a `Search`, and the sizes of its table and queries."""
    if (name := f"search.{dtypes.name(dtype)}") in module.functions:
        return module.functions[name]
    b, word = module.function(name, VOID, abi.TASK_PARAMETERS), Type("uint", 8 * dtype.itemsize)
    *buffers, right, size, count = (b.arguments[0].pointing_to(I64)[n] for n in range(1, 7))
    table, queries, places = (
        x.to(pointer(t)) for x, t in zip(buffers, [word, word, I64], strict=True)
    )
    begin, end = abi.share(count, *b.arguments[1:])
    with abi.Countdown(b).loop(end, start=begin) as i:
        places[i] = place_of(queries[i], table.__getitem__, size, Encoding.of(dtype), right)
    return b
