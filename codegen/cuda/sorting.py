"""The kernels of sorting and searching, whose bodies are in `device_sorting`.

A merge sort: one kernel sorts short runs, and each launch of another doubles their length.
"""

from __future__ import annotations

from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.expr import Size, product
from ...ir.sizes import ceildiv
from ..kernel_ir.nodes import Buffer
from ..scalar.ordering import Encoding
from .geometry import BLOCK, KERNEL_NAME
from .launches import GpuCall, Launcher
from .source import DeviceKernel

#: The length of the first runs.
RUN = 32
#: The elements that a thread merges: enough to outweigh the bisection that finds where they start.
MERGED = 16


class Sort(GpuCall):
    def run(self, host: Launcher) -> None:
        """Each merge swaps the two pairs of buffers, and the last must fill the result."""
        (given,), (result,), (spare_keys, spare_order) = self.inputs, self.outputs, self.scratch
        b, size = host.b, host.size(given.shape[-1])
        pointers = map(host.pointer, (spare_keys, result, given, spare_order))
        buffers = keys, order, new_keys, new_order = list(map(b.variable, pointers))
        run = b.variable(RUN)
        with b.while_(lambda: run.value < size):
            order.value, new_order.value = new_order.value, order.value
            run.value *= 2
        host.launch(self.first_kernel(), order.value)
        run.value = RUN
        with b.while_(lambda: run.value < size):
            host.launch(self._merge_kernel(), run.value, *(x.value for x in buffers))
            keys.value, new_keys.value = new_keys.value, keys.value
            order.value, new_order.value = new_order.value, order.value
            run.value *= 2

    def first_kernel(self) -> DeviceKernel:
        """The host adds the buffer for the order."""
        (keys,), parameters = self.inputs, "size:i64 words:T* keys:T* order:i64*"
        arguments: list[Buffer | Size] = [keys.shape[-1], keys, self.scratch[0]]
        threads, encoding = product(keys.shape), Encoding.of(keys.dtype)
        return _kernel("sort_run", keys.dtype, threads, parameters, arguments, encoding)

    def _merge_kernel(self) -> DeviceKernel:
        """The host adds the length of the runs, and the buffers."""
        *outer, size = self.inputs[0].shape
        parameters = "size:i64 run:i64 keys:T* order:i64* new_keys:T* new_order:i64*"
        threads = product(outer) * ceildiv(size, MERGED)
        return _kernel("merge_runs", self.inputs[0].dtype, threads, parameters, [size])


class Search(GpuCall):
    def first_kernel(self) -> DeviceKernel:
        table, queries = self.inputs
        parameters = "table:T* queries:T* places:i64* right:i64 size:i64 stride:i64"
        sizes = [self.options["right"], *table.shape, *table.strides]
        count, encoding = product(queries.shape), Encoding.of(table.dtype)
        return _kernel(
            "search", table.dtype, count, parameters, [*self.buffers(), *sizes], encoding
        )


def _kernel(
    function: str,
    dtype: DType,
    threads: Size,
    parameters: str,
    arguments: list[Buffer | Size],
    literals: tuple[int, ...] = (),
) -> DeviceKernel:
    """Calls `function` in each of `threads`. In `parameters`, `T` is a word as wide as `dtype`."""
    word = next(dtypes.name(w) for w in dtypes.WORDS if w.itemsize == dtype.itemsize)
    typed = dict(entry.split(":") for entry in parameters.replace("T", word).split())
    listed = ", ".join(f'{name}: "{type}"' for name, type in typed.items())
    lines = [
        f'def {KERNEL_NAME}(points: "i64", {listed}):',
        f"    point = block() * {BLOCK} + thread()",
        "    if point < points:",
        f"        {function}(point, {', '.join([*typed, *map(str, literals)])})",
    ]
    return DeviceKernel("\n".join([*lines, ""]), [threads, *arguments], ceildiv(threads, BLOCK))
