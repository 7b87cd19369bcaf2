"""The loads and stores of a counted loop that move through a tensor, step by step.

If the lanes are neighbours in memory, each step jumps to another row, which the hardware does not
foresee. If the steps are neighbours, strips of them go through tiles that are transposed whole.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ....ir.expr import Symbol
from ....ir.sizes import stride_of
from ... import abi
from ...kernel_ir.kernel import Store
from ...kernel_ir.nodes import Load, Loop
from ...llvm import I64, Value
from .. import memory
from ..planning.loop_schedule import Access, accesses, is_column, is_row, place_of
from ..routines.transposing import transpose
from .emitter import Emitter

#: The steps in a strip, and the most tiles that one loop may keep on the stack.
STRIP, _MOST_TILES = 32, 8
#: How far ahead memory is fetched.
_ROWS_AHEAD, _STRIPS_AHEAD = 8, 3


class Streams:
    def __init__(self, e: Emitter, loop: Loop, stores: Sequence[Store]) -> None:
        self.e, self.axis, self.stores = e, loop.axis, stores
        self._rows: list[Access] = []
        self._tiles: dict[Access, Value] = {}
        for x in accesses(loop, stores) if e.lanes else ():
            if is_row(x, self.axis, self._lanes.axis):
                self._rows.append(x)
            elif is_column(x, self.axis, self._lanes.axis) and len(self._tiles) < _MOST_TILES:
                self._tiles[x] = e.b.array(
                    abi.memory_type(x.buffer.dtype), STRIP * self._lanes.width
                )

    @property
    def _lanes(self) -> memory.Lanes:
        assert self.e.lanes
        return self.e.lanes

    @contextmanager
    def strip(self, begin: Value, end: Value) -> Iterator[None]:
        """Around the steps from `begin` to `end`."""
        self._begin = begin
        self._transpose(Load, end - begin)
        yield
        self._transpose(Store, end - begin)

    def _transpose(self, kind: type, steps: Value) -> None:
        e, b = self.e, self.e.b
        for access, tile in self._tiles.items():
            if isinstance(access, kind):
                lanes = self._lanes
                with e.at(self.axis, self._begin):
                    rows = self._address(access), self._stride(access, lanes.axis)
                live = b.coerce(lanes.width if lanes.live is None else lanes.live, I64)
                columns = tile, b.const(I64, lanes.width)
                if kind is Store:
                    transpose(b, *rows, *columns, steps, live, from_tile=True)
                    continue
                if lanes.live is not None:  # What the stack held might be slow to compute with.
                    b.libc("memset", tile, 0, STRIP * lanes.width * tile.pointee.size)
                transpose(b, *columns, *rows, live, steps)

    def load(self) -> None:
        """At the start of a step."""
        e = self.e
        for access in self._rows:
            first = self._address(access) + self._stride(access, self.axis) * _ROWS_AHEAD
            for lane in range(
                0, self._lanes.width, max(e.level.caches.line_bytes // first.pointee.size, 1)
            ):
                memory.prefetch(first + lane)
        for access in self._tiles:
            turn = e.symbols[self.axis] & (self._lanes.width - 1)
            row = self._address(access) + turn * self._stride(access, self._lanes.axis)
            memory.prefetch(row + _STRIPS_AHEAD * STRIP)
            if isinstance(access, Load):
                value = self._in_tile(access).load(self._lanes.width)
                e.values[access] = value.to(abi.register_type(access.dtype))

    def store(self) -> None:
        """At the end of a step."""
        values = self.e.evaluate([store.value for store in self.stores])
        for store, value in zip(self.stores, values, strict=True):
            if store in self._tiles:
                place = self._in_tile(store)
                place.store(value.to(place.pointee).splat(self._lanes.width))
            else:
                self.e.store(store)

    def _in_tile(self, access: Access) -> Value:
        return self._tiles[access] + (self.e.symbols[self.axis] - self._begin) * self._lanes.width

    def _address(self, access: Access) -> Value:
        return self.e.pointers[access.buffer] + self.e.size(place_of(access))

    def _stride(self, access: Access, axis: Symbol) -> Value:
        stride = stride_of(place_of(access), axis)
        assert stride is not None
        return self.e.size(stride)
