"""The host's side of a sort. It describes the work, and calls the library's function for it."""

from __future__ import annotations

from collections.abc import Callable

from .....ir import dtypes
from .....ir.expr import Size, product
from .....ir.sizes import minimum
from .... import abi
from ....kernel_ir.nodes import Buffer, dense_buffer
from ....kernel_ir.plan import Execution
from ....llvm import I64, VOID, Function, Module, Type, Value
from ...levels import Level
from ...tasks import Number, Numbers, describe_threads
from ..calls import CpuCall, Runner
from .jobs import CALL, MOST_TASKS, shares
from .keys import coding_of
from .positions import sort_positions
from .values import counted_size, key_type, sort_values


class Sort(CpuCall):
    def run(self, host: Runner) -> None:
        b, n, (source, *ranks) = host.b, host.numbers, self.inputs
        (rows, size), stride = self._sizes(), source.strides[-2:-1] or source.shape
        words: dict[str, Value | int] = {
            **coding_of(source.dtype, bool(self.options["descending"])),
            "source": host.pointer(source),
            "target": host.pointer(self.outputs[0]),
            "ranks": host.pointer(ranks[0]) if ranks else 0,
            "rank_count": n.size(ranks[0].shape[0]) if ranks else 0,
            "rows": n.size(rows),
            "size": n.size(size),
            "stride": n.size(stride[0]),
        }
        for name, count in zip(("tasks", "parts"), self._shares(n), strict=True):
            words[name] = b.select(host.may_use_pool(), count, 1)
        if scratch := self._scratch():
            words["scratch"] = host.allocate(scratch)
            words["scratch_bytes"] = n.size(scratch.shape[1] * scratch.dtype.itemsize)
        given = (words.get(name, 0) for name in CALL if name != "context")
        values = [x if isinstance(x, Value) else b.const(I64, x) for x in given]
        host.run_best(self._task, values, b.const(I64, 1))
        if scratch:
            host.release(scratch)

    def execution(self, size: Callable[[Size], int], threads: int) -> Execution:
        tasks, parts = self._shares(Numbers(size))
        vectors = f"vector width {self.level.vector_bits // self._key.bits}"
        return Execution(vectors, describe_threads(threads, tasks * parts, tasks * parts))

    def _task(self, module: Module, name: str, level: Level) -> Function:
        b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=level.name)
        function = sort_positions if self.options["positions"] else sort_values
        function(b, self._word, b.arguments[0])
        return b

    def _scratch(self) -> Buffer | None:
        """For each task, room for the keys or the counts of a row of narrow elements."""
        if self.options["positions"] or self._key == self._word:
            return None
        rows, size = self._sizes()
        shape = minimum(rows, MOST_TASKS), minimum(size, counted_size(self._word))
        return dense_buffer("keys", "temporary", dtypes.I32, shape)

    @property
    def _word(self) -> Type:
        return Type("int", 8 * self.inputs[0].dtype.itemsize)

    @property
    def _key(self) -> Type:
        return I64 if self.options["positions"] else key_type(self._word)

    def _sizes(self) -> tuple[Size, Size]:
        """The number of rows, and their length."""
        *outer, size = self.inputs[0].shape
        return product(outer), size

    def _shares(self, n: Numbers) -> tuple[Number, Number]:
        rows, size = self._sizes()
        return shares(n.size(rows), n.size(size), n)
