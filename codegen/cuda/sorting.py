"""The kernels of sorting and searching, whose bodies are in `device_sorting`.

A long row takes a stable pass for each byte of its keys, from the lowest. Each pass counts the
digits of every tile, sums those counts along the row, and then moves each key to its place.
"""

from __future__ import annotations

from dataclasses import dataclass

from ...ir import dtypes
from ...ir.dtypes import I64, DType
from ...ir.expr import Size, index, product
from ...ir.sizes import ceildiv, le, lt
from ..kernel_ir import nodes as k
from ..kernel_ir.kernel import Kernel, Scan, Store
from ..kernel_ir.nodes import Buffer, dense_buffer
from ..kernel_ir.plan import Step, branch, with_scratch
from ..scalar.ordering import Encoding
from .device_sorting import DIGITS, TILE
from .geometry import BLOCK, KERNEL_NAME
from .launches import GpuCall, GridLaunch, Launcher
from .source import DeviceKernel
from .templates import row_scan

#: In a row of up to so many, each element finds its place by comparing itself with all.
_LONGEST_RANKED = 128


def sort_rows(keys: Buffer, order: Buffer, passes: Size | None = None) -> list[Step]:
    """With `passes`, the keys differ only in so many of their lowest bytes."""
    *outer, size = keys.shape
    tiles = ceildiv(size, TILE)
    spares = [dense_buffer("spare", "temporary", x.dtype, x.shape) for x in (keys, order)]
    lines = product(outer) * DIGITS * lt(1, tiles)  # A lone tile counts its own digits.
    tables = [dense_buffer(name, "temporary", I64, (lines, tiles)) for name in ("counts", "sums")]
    passes = keys.dtype.itemsize if passes is None else passes
    radix = RadixSort("radix_sort", (keys,), (order,), (*spares, *tables), passes=passes)
    ranked = RankSort("rank_sort", (keys,), (order,))
    return branch(le(size, _LONGEST_RANKED), [ranked], with_scratch(radix.scratch, [radix]))


class RankSort(GpuCall):
    def first_kernel(self) -> DeviceKernel:
        (keys,), parameters = self.inputs, "size:i64 words:T* order:i64*"
        arguments: list[Buffer | Size] = [keys.shape[-1], *self.buffers()]
        return _kernel("rank", keys.dtype, product(keys.shape), parameters, arguments)


@dataclass(frozen=True)
class RadixSort(GpuCall):
    passes: Size = 1

    def sizes(self) -> list[Size]:
        return [*super().sizes(), self.passes]

    def run(self, host: Launcher) -> None:
        """Each pass swaps the two pairs of buffers, and the last must fill the result."""
        given, result, spare_keys, spare_order = map(host.pointer, self.buffers()[:4])
        b, passes, counts = host.b, host.size(self.passes), self.scratch[2]
        with b.loop(passes) as done:
            keys, new_keys = (b.select((done & 1).eq(n), given, spare_keys) for n in (0, 1))
            left = passes - done
            order, new_order = (b.select((left & 1).eq(n), result, spare_order) for n in (0, 1))
            if counts.shape[0] != 0:
                with b.if_(host.size(counts.shape[0]) > 0):
                    host.launch(self._by_tiles("count_digits", counts, "words:T*"), done, keys)
                    host.launch(self._summing_kernel())
            host.launch(self.first_kernel(), done, keys, order, new_keys, new_order)

    def first_kernel(self) -> DeviceKernel:
        buffers = "words:T* order:i64* new_words:T* new_order:i64*"
        return self._by_tiles("distribute", self.scratch[3], buffers)

    def _by_tiles(self, function: str, table: Buffer, buffers: str) -> DeviceKernel:
        """A block for each tile. The host adds the number of the byte, and the `buffers`."""
        (keys,), parameters = self.inputs, f"size:i64 table:i64* byte:i64 {buffers}"
        threads = product(keys.shape[:-1]) * table.shape[1] * BLOCK
        return _kernel(function, keys.dtype, threads, parameters, [keys.shape[-1], table])

    def _summing_kernel(self) -> DeviceKernel:
        counts, sums = self.scratch[2:]
        axes = line, tile = index("line", counts.shape[0]), index("tile", counts.shape[1])
        here, scan = line * counts.shape[1] + tile, Scan("sum", tile, k.const(I64, 0))
        kernel = Kernel(axes, (Store(sums, here, k.load(counts, here, {})),), scan)
        return GridLaunch.of(kernel, row_scan, scan).code


class Search(GpuCall):
    def first_kernel(self) -> DeviceKernel:
        table, queries = self.inputs
        parameters = "table:T* queries:T* places:i64* right:i64 size:i64 stride:i64"
        sizes = [self.options["right"], *table.shape, *table.strides]
        count = product(queries.shape)
        return _kernel("search", table.dtype, count, parameters, [*self.buffers(), *sizes])


def _kernel(
    function: str,
    dtype: DType,
    threads: Size,
    parameters: str,
    arguments: list[Buffer | Size],
) -> DeviceKernel:
    """Calls `function` in each of `threads`. In `parameters`, `T` is a word as wide as `dtype`."""
    word = next(dtypes.name(w) for w in dtypes.WORDS if w.itemsize == dtype.itemsize)
    typed = dict(entry.split(":") for entry in parameters.replace("T", word).split())
    listed = ", ".join(f'{name}: "{type}"' for name, type in typed.items())
    lines = [
        f'def {KERNEL_NAME}(points: "i64", {listed}):',
        f"    point = block() * {BLOCK} + thread()",
        "    if point < points:",
        f"        {function}(point, {', '.join([*typed, *map(str, Encoding.of(dtype))])})",
    ]
    return DeviceKernel("\n".join([*lines, ""]), [threads, *arguments], ceildiv(threads, BLOCK))
