"""Runs a prebuilt 1-D op over tensors of any rank, layout and dtype, a block at a time.

An operand that is dense along a block is used where it lies. Any other is gathered, and cast if
need be, into a buffer that stays in cache. So the library needs one kernel for each op and dtype.
A transposed operand is gathered tile by tile, for a band of rows at a time.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.shapes import MAX_RANK
from .. import abi
from ..cpu import memory, tuning
from ..cpu.levels import CACHES
from ..cpu.routines import strided
from ..cpu.tasks import GRAIN, MAX_TASKS
from ..llvm import I32, I64, PTR, U8, VOID, Function, Module, Record, Struct, Value
from . import allocator, arrays, context
from .cpython import fastcall

_MAX_INPUTS = 3
#: The bytes of each operand's buffer. They are on the stack, which may be small.
_BUFFER = 1 << 14
#: A block has at least this many rows of a shorter band anyway.
_SHORT_BAND = 1024
#: A dense run shorter than this is cheaper to gather than to call a kernel for.
_LONG_RUN = 128
#: The most that a band may take of the cache, in bytes.
_MAX_BAND = 1 << 19

#: `code` is its own dtype, and `kernel_code` what the kernel has. Its buffer holds `block` elements
#: of each. If it `repeats`, each long run of it is one value.
_OPERAND = Struct(
    layout=(U8, strided.LAYOUT.size), code=I32, cast=PTR, kernel_code=I32, block=I64, repeats=I32
)
#: One task's dense copy of the positions from `begin` to `end`, in memory for `length` elements.
_BAND = Struct(data=PTR, length=I64, begin=I64, end=I64)
#: The operands are the output, then the inputs.
_JOB = Struct(kernel=PTR, operands=PTR, inputs=I64, streams=I64, status=I32, message=PTR)


def define_apply(module: Module) -> Function:
    """`apply(kernel, cost, nontemporal, *(array, cast, code))`. The first array is the output.

    `code` is the dtype that the kernel has for an array. It is 0 if the kernel takes a scalar
    there: then the array has the kernel's dtype, and one value along each run. With no kernel, it
    copies its one input. `nontemporal` asks for the stores that otherwise only a big result gets.
    """
    py, arguments, count = fastcall(module, "apply")
    b, operands = py.b, _OPERAND.local(py.b, 1 + _MAX_INPUTS)

    def integer(n: Value | int) -> Value:
        return py("PyLong_AsLongLong", arguments[n])

    job = _JOB.local(b).set(
        kernel=integer(0).to(PTR), operands=operands.address, inputs=count // 3 - 2
    )
    out, source = arrays.describe(arguments[3], abi.TENSOR.local(b)), abi.TENSOR.local(b)
    with b.loop(job["inputs"] + 1) as n:
        cast, code = integer(3 * n + 4).to(PTR), integer(3 * n + 5).to(I32)
        operand = operands.sibling(n).set(cast=cast, kernel_code=code)
        _describe(operand, arrays.describe(arguments[3 * n + 3], source), out, is_input=n > 0)
    ours = context.new_context(b)
    context.return_none_or_raise(py, ours, _map(ours, job, integer(1), integer(2).ne(0)))
    return b


def _map(ours: Record, job: Record, cost: Value, nontemporal: Value) -> Value:
    """Gives the status. `cost` is that of the arithmetic for one element, in additions."""
    b, out = cost.b, _layout(_OPERAND.at(job["operands"]))
    is_big = tuning.streams(out["count"] * out["itemsize"], CACHES)
    job.set(streams=(nontemporal | is_big).to(I64), status=abi.OK)
    tasks = b.min(out["count"] * (cost + job["inputs"] + 2) // GRAIN, MAX_TASKS)
    with b.if_(out["count"] > 0):
        abi.run_tasks(b, ours, b.address(_define_task(b.module)), job.address, tasks)
    with b.if_(job["status"].ne(abi.OK), rare=True):
        ours["message"] = job["message"]
    return job["status"]


def _layout(operand: Record) -> Record:
    return strided.LAYOUT.at(operand.field("layout"))


def _describe(operand: Record, tensor: Record, out: Record, is_input: Value) -> None:
    b, layout, size = is_input.b, _layout(operand), arrays.itemsize(tensor["dtype"])
    strided.describe(layout, tensor, size, out)
    both = size + b.select(operand["cast"].ne(0), arrays.itemsize(operand["kernel_code"]), 0)
    block = b.const(I64, _BUFFER) // both & -CACHES.line_bytes
    is_long = layout["rank"].eq(1) | (layout["shape"] >= block)
    repeats = is_input & layout["strides"].eq(0) & is_long
    operand.set(code=tensor["dtype"], block=block, repeats=repeats.to(I32))


def _define_task(module: Module) -> Function:
    b = module.function("apply_task", VOID, abi.TASK_PARAMETERS)
    job, bands = _JOB.at(b.arguments[0]), _BAND.local(b, 1 + _MAX_INPUTS)
    operands, count, longest = _OPERAND.at(job["operands"]), job["inputs"] + 1, b.variable(0)
    out, source = _layout(operands), _layout(operands.sibling(1))
    with b.loop(count, start=1) as n:
        band = bands.sibling(n).set(data=0, length=0, end=0)
        with b.if_(_layout(operands.sibling(n))["rank"] > 1):
            band["length"] = strided.band(_layout(operands.sibling(n)))
        longest.value = b.max(longest.value, band["length"])
    begin, end = b.variable(0), b.variable(out["count"])
    with b.if_(b.arguments[2] > 1):
        unit = strided.unit_of_work(out["count"], longest.value)
        begin.value, end.value = strided.share(out["count"], unit, *b.arguments[1:])
    is_copy = job["kernel"].eq(0) & operands.sibling(1)["cast"].eq(0)
    with b.if_(is_copy & operands.sibling(1)["repeats"].eq(0)):
        for dense, other in (out, source), (source, out):
            with b.if_(dense["rank"].eq(1) & dense["strides"].eq(dense["itemsize"])):
                first, length = (
                    dense["data"] + begin.value * out["itemsize"],
                    end.value - begin.value,
                )
                strided.transfer(other, first, begin.value, length, scatter=other is out)
                b.return_()
    with b.if_(longest.value > _SHORT_BAND), b.loop(count, start=1) as n:
        band, layout = bands.sibling(n), _layout(operands.sibling(n))
        with b.loop(2), b.if_(band["length"] * layout["itemsize"] > _MAX_BAND):
            band["length"] >>= 1
        size = band["length"] * layout["itemsize"]
        with b.if_((band["length"] > _SHORT_BAND) & (size <= _MAX_BAND)):
            band["data"] = allocator.acquire(size)  # With no memory, it goes row by row.
    b.helper("apply_blocks", VOID, _blocks, job.address, bands.address, begin.value, end.value)
    with b.if_(longest.value > _SHORT_BAND), b.loop(count, start=1) as n:
        allocator.give_back(bands.sibling(n)["data"])
    return b


def _blocks(b: Function, job_at: Value, bands_at: Value, begin: Value, end: Value) -> None:
    job, slots = _JOB.at(job_at), 1 + _MAX_INPUTS
    operands, count = _OPERAND.at(job["operands"]), job["inputs"] + 1
    buffers, tensors = b.array(U8, slots * _BUFFER), abi.TENSOR.local(b, slots)
    # Where each operand's block lies, if it is dense; and the value that fills its buffer, if any.
    data, repeated = b.array(PTR, slots), b.array(PTR, slots)
    call, indices = _Caller(b, job), b.array(I64, MAX_RANK)
    with b.loop(count) as n:
        repeated[n] = 0

    def halves(n: Value | int) -> tuple[Value, Value]:
        """Of a buffer: for the operand's own dtype, and for the kernel's."""
        operand, own = operands.sibling(n), buffers + n * _BUFFER
        return own, own + operand["block"] * _layout(operand)["itemsize"]

    def prepare(n: Value, at: Value, length: Value) -> None:
        operand, (buffer, converted), done = operands.sibling(n), halves(n), b.label()
        layout, casts, repeats = _layout(operand), operand["cast"].ne(0), operand["repeats"].ne(0)
        with b.if_(operand["kernel_code"].eq(0)):
            tensors.sibling(n).set(data=data[n], rank=0, dtype=operand["code"])
            b.goto(done)
        gathered = b.select(data[n].eq(0), buffer, data[n])
        # A cast with nothing after it goes straight to the output.
        converted = b.select(job["kernel"].eq(0) & data[0].ne(0) & ~repeats, data[0], converted)
        ready = b.select(casts, converted, gathered)
        call.describe(tensors.sibling(n), ready, operand["kernel_code"])
        first, wanted = b.variable(at), b.variable(length)
        with b.if_(repeats):  # It is gathered and cast once, for all the blocks of its run.
            value = strided.locate(layout, at, indices)
            with b.if_(value.eq(repeated[n])):
                b.goto(done)
            repeated[n], first.value = value, at - indices[0]
            wanted.value = b.min(end - at, operand["block"])
        with b.if_(data[n].eq(0)):
            strided.transfer(layout, buffer, first.value, wanted.value, scatter=False)
        with b.if_(casts):
            call.describe(tensors, gathered, operand["code"])
            call(operand["cast"], tensors, wanted.value, converted)
        b.place(done)

    position, room = b.variable(begin), b.variable(0)
    with b.while_(lambda: position.value < end):
        at, length = position.value, b.variable(end - position.value)
        with b.loop(count) as n:
            band, operand = _BAND.at(bands_at, n), operands.sibling(n)
            data[n], room.value = _in_place(operand, at)
            with b.if_(n > 0), b.if_(band["data"].ne(0)):
                data[n], room.value = _in_band(band, _layout(operand), at, end)
            with b.if_(data[n].eq(0) | operand["cast"].ne(0)):
                room.value = b.min(room.value, operand["block"])
            length.value = b.min(length.value, room.value)
        with b.loop(count, start=1) as n:
            prepare(n, at, length.value)
        (buffer, uncast), casts = halves(0), operands["cast"].ne(0)
        result = b.variable(b.select(data[0].eq(0), buffer, data[0]))
        with b.if_(job["kernel"].ne(0)):
            call.context["uncached"] = (job["streams"].ne(0) & data[0].ne(0) & ~casts).to(I32)
            target = b.select(casts, uncast, result.value)
            call(job["kernel"], tensors.sibling(1), length.value, target)
            call.context["uncached"] = 0
            with b.if_(casts):
                call.describe(tensors, uncast, operands["kernel_code"])
                call(operands["cast"], tensors, length.value, result.value)
        with b.else_():
            result.value = tensors.sibling(1)["data"]
        with b.if_(result.value.ne(data[0])):
            strided.transfer(_layout(operands), result.value, at, length.value, scatter=True)
        position.value = at + length.value
    with b.if_(job["streams"].ne(0)):
        memory.finish_streams(b)


def _in_band(band: Record, layout: Record, position: Value, end: Value) -> Sequence[Value]:
    """As `_in_place`, in a band that is filled when it runs out."""
    b = position.b
    with b.if_(position >= band["end"]):
        band.set(begin=position, end=b.min(position + band["length"], end))
        strided.transfer(layout, band["data"], position, band["end"] - position, scatter=False)
    return band["data"] + (position - band["begin"]) * layout["itemsize"], band["end"] - position


def _in_place(operand: Record, position: Value) -> Sequence[Value]:
    """Where the kernel can use a long run at `position`, or null; and how much of it is left."""
    b, layout = position.b, _layout(operand)
    address, room, indices = b.variable(0, PTR), b.variable(layout["count"]), b.array(I64, MAX_RANK)
    is_long = (layout["shape"] >= _LONG_RUN) | layout["rank"].eq(1)
    is_dense = is_long & layout["strides"].eq(layout["itemsize"]) & ~strided.is_misaligned(layout)
    is_usable = is_dense | operand["kernel_code"].eq(0)
    with b.if_(is_usable | operand["repeats"].ne(0)):
        address.value = b.select(is_usable, strided.locate(layout, position, indices), 0)
        room.value = layout["shape"] - indices[0]
    return address.value, room.value


class _Caller:
    """Calls 1-D ops on this thread, with memory that is already there."""

    def __init__(self, b: Function, job: Record) -> None:
        self.b, self.job, self.length = b, job, b.array(I64, 1)
        self.context = context.new_context(b, into_target=True, threaded=False)

    def describe(self, tensor: Record, data: Value, code: Value) -> None:
        tensor.set(
            data=data, shape=self.length, strides=arrays.dense_stride(code), rank=1, dtype=code
        )

    def __call__(self, op: Value, tensors: Record, length: Value, result: Value) -> None:
        b = self.b
        self.length.store(length)
        self.context["target"] = result
        status = b.call_pointer(op, I32, self.context.address, tensors.address)
        with b.if_(status.ne(abi.OK), rare=True):
            self.job.set(status=status, message=self.context["message"])
            b.return_()
