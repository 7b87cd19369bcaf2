"""The routine of `searchsorted`. It is scalar code, so one copy serves every level."""

from __future__ import annotations

from collections.abc import Callable

from ....ir import dtypes
from ....ir.dtypes import DType
from ....ir.expr import Size, product
from ... import abi
from ...kernel_ir.plan import Execution
from ...llvm import I64, VOID, Function, Module, Type, pointer
from ...scalar.ordering import Encoding, place_of
from ..tasks import Numbers, describe_threads, tasks_for_keys
from .calls import CpuCall, Runner


class Search(CpuCall):
    def run(self, host: Runner) -> None:
        table, queries = self.inputs
        sizes = (self.options["right"], *table.shape, product(queries.shape))
        words = [*map(host.pointer, self.buffers()), *map(host.numbers.size, sizes)]
        task = host.b.address(_task(host.b.module, queries.dtype))
        host.run_tasks(task, words, tasks_for_keys(words[-1], host.numbers))

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        tasks = tasks_for_keys(size(product(self.inputs[1].shape)), Numbers(size))
        return Execution("vector width 1", describe_threads(threads, tasks, tasks))


def _task(module: Module, dtype: DType) -> Function:
    """Its data is the context, the buffers, the side, and the sizes of the table and queries."""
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
