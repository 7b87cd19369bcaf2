"""The kernels of sorting and searching, whose bodies are in `device_sorting`.

A merge sort: one kernel sorts short runs, and each launch of another doubles their length.
"""

from __future__ import annotations

from ...ir import dtypes
from ...ir.dtypes import DType
from ...ir.expr import Size, product
from ...ir.sizes import ceildiv
from ..kernel_ir.kernel import Buffer
from ..kernel_ir.plan import Search, Sort
from ..scalar.ordering import Encoding
from .emitter import DeviceKernel
from .geometry import BLOCK, KERNEL_NAME

#: The length of the first runs.
RUN = 32
#: The elements that a thread merges: enough to outweigh the bisection that finds where they start.
MERGED = 16


def run_kernel(step: Sort) -> DeviceKernel:
    """The host adds the buffer for the order."""
    shape, dtype = step.keys.shape, step.keys.dtype
    parameters = "size:i64 words:T* keys:T* order:i64*"
    arguments: list[Buffer | Size] = [shape[-1], step.keys, step.spare_keys]
    return _kernel("sort_run", dtype, product(shape), parameters, arguments, Encoding.of(dtype))


def merge_kernel(step: Sort) -> DeviceKernel:
    """The host adds the length of the runs, and the buffers."""
    *outer, size = step.keys.shape
    parameters = "size:i64 run:i64 keys:T* order:i64* new_keys:T* new_order:i64*"
    threads = product(outer) * ceildiv(size, MERGED)
    return _kernel("merge_runs", step.keys.dtype, threads, parameters, [size])


def search_kernel(step: Search) -> DeviceKernel:
    table, dtype, count = step.table, step.table.dtype, product(step.queries.shape)
    parameters = "table:T* queries:T* places:i64* right:i64 size:i64 stride:i64"
    arguments: list[Buffer | Size] = [*step[:3], int(step.right), *table.shape, *table.strides]
    return _kernel("search", dtype, count, parameters, arguments, Encoding.of(dtype))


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
