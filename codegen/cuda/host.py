"""The host side of an op on a GPU. It only queues work, except where it must read a size."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from ...ir import blobs, dtypes
from ...ir.expr import Size, Symbol
from .. import abi
from ..host import Host, entry_point
from ..kernel_ir.kernel import Count, Fill
from ..kernel_ir.nodes import Buffer, dense_buffer, limit
from ..kernel_ir.plan import Check, Plan, Read, Step, Work
from ..llvm import I32, I64, PTR, U8, U64, Function, Module, Record, Value
from . import readings
from .driver import OUT_OF_MEMORY, SUCCESS, capture, driver, error_name
from .launches import GpuCall, GridLaunch
from .loading import load_constant, load_kernel
from .loops import waiting
from .loops.frame import FINISHED, RESUME, Frame, Vector
from .loops.launch import DeviceLoop
from .loops.status import RUNNING, STATUS, Failures
from .selection import MOST_BLOCKS
from .source import DeviceKernel

#: For a kernel's source, what the driver may load, best first: cubins, then PTX as a C string.
Images = Callable[[str], Sequence[bytes]]
_MAX_DEVICES = 64
_MAX_BLOCKS = 2**31 - 1


class CudaHost(Host):
    def __init__(self, module: Module, plan: Plan, symbol: str, images: Images) -> None:
        super().__init__(entry_point(module, symbol), plan)
        self._images = images
        #: For each selection, the count of each block and the number of blocks.
        self._counts: dict[Symbol, tuple[Buffer, Size]] = {}

    def begin(self) -> None:
        beyond = self.context["device"].to(U64) >= _MAX_DEVICES
        self.fail_if(
            beyond, abi.ERRORS["ValueError"], f"device numbers go up to {_MAX_DEVICES - 1}"
        )

    def argument(self, buffer: Buffer, tensor: Record) -> Value:
        """Kernels take any strides, so nothing is copied."""
        b, itemsize, bits = self.b, buffer.dtype.itemsize, tensor["data"].to(I64)
        dense = b.const(I64, 1)
        for axis, symbol in reversed(list(enumerate(buffer.strides))):
            assert isinstance(symbol, Symbol)
            size, stride = tensor["shape"][axis], tensor["strides"][axis]
            self.symbols[symbol] = b.select(size > 1, stride // itemsize, dense)
            bits, dense = bits | b.select(size > 1, stride, 0), dense * size
        misaligned = (bits & (itemsize - 1)).ne(0) & dense.ne(0)
        self.fail_if(
            misaligned, abi.ERRORS["ValueError"], f"{buffer.name} is not aligned to its dtype"
        )
        return tensor["data"]

    def constant(self, buffer: Buffer) -> Value:
        """Copied to each device at its first use there, and kept for all the ops of the library."""
        assert buffer.data is not None
        b, size = self.b, self.b.const(I64, max(buffer.data.nbytes, 1))
        kept = self._per_device(blobs.name_of(buffer.data), shared=True)
        with b.if_(b.atomic_load(kept).eq(0), rare=True):
            data = super().constant(buffer)
            self._check(
                "copy a constant", b.helper("load_constant", I32, load_constant, kept, data, size)
            )
        return b.atomic_load(kept)

    def read(self, buffer: Buffer) -> Value:
        if buffer.kind == "scalar":
            return self.pointer(buffer)
        return self._download(self.pointer(buffer), self.b.const(I64, buffer.dtype.itemsize), 8)

    def block(self, steps: Iterable[Step]) -> None:
        steps, done = [*steps], 0
        while done < len(steps):
            batch = readings.batch_at(steps, done)
            (self._read_together if len(batch) > 1 else super().block)(batch)
            done += len(batch)

    def _read_together(self, steps: Sequence[Step]) -> None:
        """The values gather on the GPU, and the checks that need them wait for the last."""
        b, reads, postponed = self.b, [*filter(readings.is_from_gpu, steps)], list[Check]()
        values = dense_buffer("readings", "temporary", dtypes.I64, (len(reads),))
        self._refuse_capture()
        there, here = self.allocate(values).pointing_to(I64), b.array(I64, len(reads))

        def check(checks: Sequence[Check], needed: Sequence[Read]) -> None:
            self._download_to(here, there, b.const(I64, 8 * len(reads)))
            for read in needed:
                self.symbols[read.symbol] = self.integer_at(here + reads.index(read), read.buffer)
            Host.block(self, checks)

        with ExitStack() as failures:
            for step in steps:
                if readings.is_from_gpu(step):
                    size = b.const(I64, step.buffer.dtype.itemsize)
                    self.copy(there + reads.index(step), self.pointer(step.buffer), size)
                elif isinstance(step, Check) and (needed := readings.needed_by(step, reads)):
                    postponed.append(step)
                    # If a later step fails, this error came first.
                    failures.enter_context(self.on_failure(partial(check, [step], needed)))
                else:
                    Host.block(self, [step])
        check(postponed, reads)
        self.release(values)

    def run(self, step: Work) -> None:
        match step:
            case GridLaunch():
                self._grid(step)
            case DeviceLoop(frame=Frame() as frame):
                self._resume_until_finished(step, frame)
            case DeviceLoop():
                with self.unless_empty([step.threads]):
                    self._nest(step)
            case GpuCall():
                with self.unless_empty(step.outputs[0].shape):
                    step.run(self)
            case _:
                raise AssertionError(f"a {type(step).__name__} has no schedule")

    def _grid(self, step: GridLaunch) -> None:
        kind, axes = step.kernel.kind, step.kernel.axes
        if isinstance(kind, Count):
            self._counts.setdefault(kind.position, (step.scratch[0], step.code.blocks))
        with self.unless_empty(map(limit, [kind.position] if isinstance(kind, Fill) else axes)):
            for buffer in step.scratch:
                if isinstance(kind, Count):
                    with self.b.if_(self.owner(buffer).value.eq(0)):  # A loop's steps share one.
                        self.allocate(buffer)
                self.pointers[buffer] = self.owner(buffer).value
            self.launch(step.code)

    def _resume_until_finished(self, step: DeviceLoop, frame: Frame) -> None:
        b, point, size = self.b, self.b.variable(FINISHED), 8 * frame.header_words
        with b.forever() as finished:
            self.symbols[RESUME] = point.value
            for vector in frame.vectors:
                self._make_room(vector)
            self._nest(step)
            header = self._download(self.pointer(frame.memory), b.const(I64, size), size)
            words = (header.pointing_to(I64)[n] for n in itertools.count())
            point.value = next(words)
            for storage, _, _ in frame.vectors:
                self.owner(storage).value = next(words).to(PTR)
                for variable in self._extent(storage):
                    variable.value = next(words)
            with b.if_(point.value.eq(FINISHED)):
                b.goto(finished)

    def _make_room(self, vector: Vector) -> None:
        """For the length that the kernel has left in it. Its parameters then get their values."""
        storage, owner = vector.storage, self.owner(vector.storage)
        length, capacity = self._extent(storage)
        for symbol, x in (vector.length, length), (vector.capacity, capacity):
            self.symbols[symbol] = self.b.select(owner.value.eq(0), 0, x.value)
        self.resize(replace(storage, shape=(vector.length,), storage=storage), vector.capacity)
        self.pointers[storage], self.symbols[vector.capacity] = owner.value, capacity.value

    def _nest(self, step: DeviceLoop) -> None:
        if step.is_watched:
            self._watch(step)
        else:
            self.launch(step.code)

    def _watch(self, step: DeviceLoop) -> None:
        """Launch it, and wait. Any change of the status ends the call, so all loops share one."""
        b, context, owner = self.b, self.context, self.owner(STATUS)
        self._refuse_capture()
        with b.if_(owner.value.eq(0)):
            started = b.helper(
                "reset_status", I32, waiting.reset, context["stream"], self.allocate(STATUS)
            )
            self._check("start a loop", started)
        status = self.pointers[STATUS] = owner.value
        self.launch(step.code)
        self._check(
            "run a loop", b.helper("wait_for_loop", I32, waiting.wait, context.address, status)
        )
        self.fail_if(abi.is_stopped(context), abi.STOPPED, abi.STOPPED_MESSAGE)
        if step.failures.kinds:
            word = self._download(status, b.const(I64, 8), 8).pointing_to(I64).load()
            with b.if_(word.ne(RUNNING), rare=True):
                self._raise(step.failures, thread=(word - 1) % self.size(step.threads))

    def _raise(self, failures: Failures, thread: Value) -> None:
        """With the thread's symbols, the error is what the host's own check would give."""
        b, (kinds, table), outside = self.b, failures, self.symbols
        words = table.shape[1]
        assert isinstance(words, int)
        row = self.pointer(table).pointing_to(I64) + thread * words
        record = self._download(row, b.const(I64, 8 * words), 8 * words).pointing_to(I64)
        for number, (error, message, sizes, symbols) in enumerate(kinds):
            self.symbols = outside | {x: record[n] for n, x in enumerate(symbols, 1)}
            self.fail_if(record[0].eq(number), abi.ERRORS[error], message, *sizes)
        self.symbols = outside

    def count(self, position: Symbol) -> Value:
        b, (counts, blocks), total = self.b, self._counts[position], self.b.variable(0)
        with self.unless_empty([blocks]):
            copy = self._download(self.owner(counts).value, self.size(blocks) * 8, MOST_BLOCKS * 8)
            with b.loop(self.size(blocks)) as n:
                total.value += copy.pointing_to(I64)[n]
        return total.value

    def copy(self, target: Value, source: Value, size: Value) -> None:
        arguments = (target, source, size, self.context["stream"])
        self._check("copy a state", driver(self.b, "cuMemcpyDtoDAsync_v2", *arguments))

    def launch(self, kernel: DeviceKernel, *more: Value) -> None:
        b, blocks = self.b, self.size(kernel.blocks)
        self.fail_if(
            blocks.to(U64) > _MAX_BLOCKS, abi.ERRORS["ValueError"], "too big for a CUDA grid"
        )
        arguments: list[Buffer | Size | Value] = [*kernel.arguments, *more]
        words, places = (b.array(type, max(len(arguments), 1)) for type in (I64, PTR))
        for n, x in enumerate(arguments):
            if isinstance(x, Value):
                value = x
            else:
                value = self.pointer(x) if isinstance(x, Buffer) else self.size(x)
            words[n] = value.to(I64)
            places[n] = value if isinstance(x, Buffer) and x.kind == "scalar" else words + n
        grid = (blocks.to(I32), 1, 1, kernel.block, 1, 1)
        function, stream = self._function(kernel.source), self.context["stream"]
        self._check(
            "launch a kernel", driver(b, "cuLaunchKernel", function, *grid, 0, stream, places, 0)
        )

    def _function(self, source: str) -> Value:
        """Each kernel is a module of its own, loaded on each device at its first launch there."""
        b = self.b
        images = [b.module.constant(image) for image in self._images(source)]
        kept = self._per_device(images[-1])
        with b.if_(b.atomic_load(kept).eq(0), rare=True):
            table, count = b.array(PTR, len(images)), b.const(I64, len(images))
            for n, image in enumerate(images):
                table[n] = b.address(image)
            self._check(
                "load a kernel", b.helper("load_kernel", I32, load_kernel, kept, table, count)
            )
        return b.atomic_load(kept)

    def _per_device(self, name: str, shared: bool = False) -> Value:
        table = self.b.module.storage(f"{name}.loaded", 8 * _MAX_DEVICES, shared=shared)
        return self.b.address(table, PTR) + self.context["device"]

    def _download(self, source: Value, size: Value, most: int) -> Value:
        self._refuse_capture()
        self._download_to(copy := self.b.array(U8, most), source, size)
        return copy

    def _download_to(self, copy: Value, source: Value, size: Value) -> None:
        b, stream = self.b, self.context["stream"]
        self._check("read a size", driver(b, "cuMemcpyDtoHAsync_v2", copy, source, size, stream))
        self._check("read a size", driver(b, "cuStreamSynchronize", stream))

    def _refuse_capture(self) -> None:
        """Before a wait, which would spoil the capture."""
        message = (
            "a CUDA graph cannot capture it, as it waits for the GPU to check an index, or to "
            "learn a size or a condition"
        )
        self.fail_if(capture(self.context["stream"]) > 0, abi.ERRORS["RuntimeError"], message)

    def _check(self, action: str, result: Value) -> None:
        b = self.b
        with b.if_(result.ne(SUCCESS), rare=True):
            subject = b.string(f"{self.plan.func.name}: cannot {action}")
            self.leave(
                b.helper("driver_failed", I32, _failed, self.context.address, subject, result)
            )


def _failed(b: Function, address: Value, subject: Value, result: Value) -> Value:
    context = abi.CONTEXT.at(address)
    text = context["message"] = context.field("text")
    b.libc("snprintf", text, abi.MESSAGE_SIZE, b.string("%s: %s"), subject, error_name(result))
    return b.select(
        result.eq(OUT_OF_MEMORY),
        b.const(I32, abi.ERRORS["MemoryError"]),
        abi.ERRORS["RuntimeError"],
    )
