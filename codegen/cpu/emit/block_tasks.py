"""`Blocks` as a task.

A task cannot allocate, so the host provides slots of local memory, and a task takes the first that
is free. Only as many are ever touched as there are threads.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import assert_never

import numpy as np

from ....ir import dtypes
from ....ir.expr import Size, Symbol, product, symbol, total
from ....ir.shapes import dense_strides
from ....ir.sizes import ceildiv
from ... import abi
from ...host import Host
from ...kernel_ir import nodes as k
from ...kernel_ir.analysis import typical
from ...kernel_ir.nodes import Buffer, dense_buffer, limit, offset
from ...kernel_ir.plan import Launch
from ...llvm import BOOL, I64, PTR, U8, U64, VOID, Function, Module, Record, Value, pointer
from ...scalar.integers import Integers
from ..levels import Level
from ..planning.blocks import (
    Blocks,
    Matrix,
    Multiply,
    Pack,
    Rows,
    Stage,
    Taps,
    TileOp,
    Transpose,
    fields,
)
from ..planning.launches import ScheduledLaunch
from ..routines.gemm import multiply
from ..routines.packing import address_rows, pack
from ..routines.transposing import transpose
from .loops import emit_task, task_data

MAX_SLOTS = 64
_SLOTS = symbol("block.slots", 1, MAX_SLOTS)
_ALIGNMENT = 64
#: A slot's state is this while it is in use, and otherwise says which setup it holds: 0 for none.
_TAKEN = -1
#: Unrolled taps share the divisions that find their pixel, and the tests of each axis.
_UNROLLED_TAPS = 27


@contextmanager
def task_words(host: Host, blocks: Blocks, tasks: Value, states: Value) -> Iterator[list[Value]]:
    """The host's side: the `data` that `emit_blocks` reads, whose slots last until the exit."""
    number = host.symbols[_SLOTS] = host.b.min(tasks, MAX_SLOTS)
    host.b.libc("memset", states, 0, number * I64.size)
    slots = dense_buffer("slots", "temporary", dtypes.BOOL, (_SLOTS, _slot_bytes(blocks.locals)))
    words = [*map(host.pointer, blocks.buffers()), *map(host.size, blocks.symbols())]
    yield [*words, host.allocate(slots), number, states]
    host.release(slots)


def _slot_bytes(locals: list[Buffer]) -> Size:
    sizes = (product(buffer.shape) * buffer.dtype.itemsize for buffer in locals)
    return total(ceildiv(size, _ALIGNMENT) * _ALIGNMENT for size in sizes)


def emit_blocks(module: Module, name: str, level: Level, blocks: Blocks) -> Function:
    """`data` holds the context, the buffers, the symbols, the slots, their number and states."""
    b = module.function(name, VOID, abi.TASK_PARAMETERS, cpu=level.name)
    data, task, tasks = b.arguments
    buffers, symbols = blocks.buffers(), blocks.symbols()
    words = (data.pointing_to(I64)[n] for n in count())
    block = _Block(
        abi.CONTEXT.at(next(words).to(PTR)),
        level,
        {x: next(words).to(pointer(abi.memory_type(x.dtype))) for x in buffers},
        {x: next(words) for x in symbols},
    )
    slots, number, states = next(words).to(pointer(U8)), next(words), next(words).to(pointer(I64))
    slot, held = _take_slot(b, states, number)
    slots += slot * block.size(_slot_bytes(blocks.locals))
    for n, buffer in enumerate(blocks.locals):
        memory = slots + block.size(_slot_bytes(blocks.locals[:n]))
        block.locals.add(buffer)
        block.pointers[buffer] = memory.pointing_to(abi.memory_type(buffer.dtype))

    prepared, done = b.variable(held), b.label()
    begin, end = abi.share(block.size(product(map(limit, blocks.axes))), task, tasks)
    with b.loop(end, start=begin) as point, b.if_(block.enter(blocks, point)):
        wanted = point // block.size(limit(blocks.axes[-1])) + 1
        with b.if_(prepared.value.ne(wanted)):
            prepared.value = wanted
            for op in blocks.setup:
                block.run(op)
        for stage in blocks.stages:
            block.run(stage)
        with b.if_((point & 15).eq(15)), b.if_(abi.poll(block.context)):
            b.goto(done)
    b.place(done)
    b.atomic("xchg", states + slot, prepared.value)
    return module.merged(b)


def _take_slot(b: Function, states: Value, count: Value) -> tuple[Value, Value]:
    """Its number and its state. With more threads than slots, this waits for one."""
    slot = b.variable(0)
    with b.forever() as taken:
        state = b.variable(b.atomic("xchg", states + slot.value, _TAKEN))
        with b.if_(state.value.ne(_TAKEN)):
            b.goto(taken)
        slot.value = b.select(slot.value + 1 < count, slot.value + 1, 0)
    return slot.value, state.value


def _are_few(taps: list[Symbol]) -> bool:
    return isinstance(count := product(map(limit, taps)), int) and count <= _UNROLLED_TAPS


class _Block:
    def __init__(
        self,
        context: Record,
        level: Level,
        pointers: dict[Buffer, Value],
        symbols: dict[Symbol, Value],
    ) -> None:
        self.b, self.context, self.level = context.address.b, context, level
        self.pointers, self.symbols = pointers, symbols
        self.locals: set[Buffer] = set()
        self._kernels = 0

    def size(self, x: Size) -> Value:
        return Integers(self.b, self.symbols)(x)

    def enter(self, blocks: Blocks, point: Value) -> Value:
        """Give the parameters their values, and say whether the block has any work."""
        rest, has_work = point.to(U64), self.b.const(BOOL, True)
        for axis in reversed(blocks.axes):
            size = self.size(limit(axis)).to(U64)
            self.symbols[axis], rest = (rest % size).to(I64), rest // size
        for name, value in blocks.parameters.items():
            self.symbols[name] = self.size(value)
            has_work &= self.symbols[name] >= name.lo
        return has_work

    def run(self, stage: Stage) -> None:
        match stage:
            case Launch():
                self._launch(stage)
            case Transpose():
                from_tile = stage.source.buffer in self.locals
                transpose(self.b, *self._words(stage), from_tile=from_tile)
            case Pack():
                pack(self.b, stage.arithmetic, *self._words(stage))
            case Rows():
                address_rows(self.b, stage, *self._words(stage))
            case Taps():
                self._address_taps(stage)
            case Multiply():
                multiply(self.b, stage.arithmetic, *self._words(stage))
            case _:
                assert_never(stage)

    def _start(self, x: Matrix) -> Value:
        return self.pointers[x.buffer] + self.size(x.start)

    def _words(self, op: TileOp) -> Iterator[Value]:
        for x in fields(op):
            yield from (
                (self._start(x), self.size(x.stride)) if isinstance(x, Matrix) else [self.size(x)]
            )

    def _address_taps(self, op: Taps) -> None:
        b, zeros = self.b, self._start(op.zeros)
        if op.inside != 1:
            b.libc("memset", zeros, 0, self.size(op.run) * zeros.pointee.size)
        looped, unrolled = list(op.taps), list[Symbol]()
        while looped and _are_few([looped[-1], *unrolled]):
            unrolled.insert(0, looped.pop())
        place = (
            offset(op.taps, dense_strides(tuple(map(limit, op.taps)))) * op.table.stride + op.row
        )
        with ExitStack() as nest:
            for axis in op.row, *looped:
                self.symbols[axis] = nest.enter_context(b.loop(self.size(limit(axis))))
            size = Integers(b, self.symbols)
            for point in np.ndindex(*(typical(limit(axis)) for axis in unrolled)):
                at = dict(zip(unrolled, point, strict=True))
                inside, start, entry = (
                    size(k.substituted_index(x, at)) for x in (op.inside, op.source.start, place)
                )
                address = b.select(inside.ne(0), self.pointers[op.source.buffer] + start, zeros)
                self._start(op.table)[entry] = address.to(I64)

    def _launch(self, stage: Launch) -> None:
        b, words = self.b, list[Value]()
        assert isinstance(stage, ScheduledLaunch)
        scheduled, self._kernels = stage.schedules[self.level], self._kernels + 1
        code = emit_task(b.module, f"{b.name}.stage{self._kernels}", scheduled)
        words += (self.pointers[x] for x in scheduled.kernel.buffers())
        words += map(self.size, scheduled.kernel.symbols())
        has_points = b.const(BOOL, True)
        for axis in stage.kernel.axes:
            has_points &= self.size(limit(axis)) > 0
        with b.if_(has_points):
            b.call(code, task_data(self.context.address, words), 0, 1)
