"""Runs a prebuilt 1-D op over tensors of any rank, layout and dtype, a block at a time.

An operand that is dense along a block is used where it lies. Any other is gathered, and cast if
need be, into a buffer that stays in cache. So the library needs one kernel for each op and dtype.
"""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.shapes import MAX_RANK
from .. import abi
from ..cpu import memory
from ..cpu.levels import CACHES
from ..cpu.routines import strided
from ..cpu.tasks import GRAIN, MAX_TASKS
from ..llvm import I32, I64, PTR, U8, VOID, Function, Module, Record, Struct, Value
from . import arrays, context
from .cpython import fastcall

_MAX_INPUTS = 3
#: The buffers are on the stack, which may be small. So 16-byte elements get blocks half as long.
_BLOCK = 1024
_BUFFER = _BLOCK * 8
#: A dense run shorter than this is cheaper to gather than to call a kernel for.
_LONG_RUN = 128

_OPERAND = Struct(layout=(U8, strided.LAYOUT.size), code=I32, cast=PTR, cast_code=I32)
#: The operands are the output, then the inputs.
_JOB = Struct(kernel=PTR, operands=PTR, inputs=I64, streams=I64, status=I32, message=PTR)


def define_apply(module: Module) -> Function:
    """`apply(kernel, cost, nontemporal, out, *(array, cast, code))`.

    With no kernel, it copies its one input. `nontemporal` asks for the stores that otherwise only a
    big result gets.
    """
    py, arguments, count = fastcall(module, "apply")
    b, operands = py.b, _OPERAND.local(py.b, 1 + _MAX_INPUTS)

    def integer(n: Value | int) -> Value:
        return py("PyLong_AsLongLong", arguments[n])

    job = _JOB.local(b).set(
        kernel=integer(0).to(PTR), operands=operands.address, inputs=count // 3 - 1
    )
    out, source = arrays.describe(arguments[3], abi.TENSOR.local(b)), abi.TENSOR.local(b)
    _describe(operands, out, out)
    with b.loop(job["inputs"] + 1, start=1) as n:
        _describe(operands.sibling(n), arrays.describe(arguments[3 * n + 1], source), out)
        operands.sibling(n).set(
            cast=integer(3 * n + 2).to(PTR), cast_code=integer(3 * n + 3).to(I32)
        )
    ours = context.new_context(b)
    context.return_none_or_raise(py, ours, _map(ours, job, integer(1), integer(2).ne(0)))
    return b


def _map(ours: Record, job: Record, cost: Value, nontemporal: Value) -> Value:
    """Gives the status. `cost` is that of the arithmetic for one element, in additions."""
    b, out = cost.b, _layout(_OPERAND.at(job["operands"]))
    is_big = out["count"] * out["itemsize"] >= CACHES.streamed_bytes
    job.set(streams=(nontemporal | is_big).to(I64), status=abi.OK)
    tasks = b.min(out["count"] * (cost + job["inputs"] + 2) // GRAIN, MAX_TASKS)
    with b.if_(out["count"] > 0):
        abi.run_tasks(b, ours, b.address(_define_task(b.module)), job.address, tasks)
    with b.if_(job["status"].ne(abi.OK), rare=True):
        ours["message"] = job["message"]
    return job["status"]


def _layout(operand: Record) -> Record:
    return strided.LAYOUT.at(operand.field("layout"))


def _describe(operand: Record, tensor: Record, out: Record) -> None:
    strided.describe(_layout(operand), tensor, arrays.itemsize(tensor["dtype"]), out)
    operand.set(code=tensor["dtype"], cast=0, cast_code=0)


def _define_task(module: Module) -> Function:
    b = module.function("apply_task", VOID, abi.TASK_PARAMETERS)
    job, slots = _JOB.at(b.arguments[0]), 1 + _MAX_INPUTS
    operands, count = _OPERAND.at(job["operands"]), job["inputs"] + 1
    begin, end = abi.share(_layout(operands)["count"], *b.arguments[1:])
    buffers, data, tensors = (
        b.array(U8, 2 * slots * _BUFFER),
        b.array(PTR, slots),
        abi.TENSOR.local(b, slots),
    )
    call, block = _Caller(b, job), b.variable(_BLOCK)
    with b.loop(count) as n:
        widest = b.max(*(arrays.itemsize(operands.sibling(n)[x]) for x in ("code", "cast_code")))
        block.value = b.select(widest > 8, _BLOCK // 2, block.value)
    position = b.variable(begin)
    with b.while_(lambda: position.value < end):
        at, length = position.value, b.variable(end - position.value)
        with b.loop(count) as n:
            data[n], room = _in_place(operands.sibling(n), at)
            buffered = data[n].eq(0) | operands.sibling(n)["cast"].ne(0)
            length.value = b.min(length.value, b.select(buffered, b.min(room, block.value), room))
        with b.loop(count, start=1) as n:
            operand, buffer = operands.sibling(n), buffers + 2 * n * _BUFFER
            layout, casts = _layout(operand), operand["cast"].ne(0)
            # One value broadcast everywhere is gathered and cast once, for all blocks.
            uniform = layout["rank"].eq(1) & layout["strides"].eq(0)
            wanted = b.select(uniform, b.min(end - at, block.value), length.value)
            gathered = b.select(data[n].eq(0), buffer, data[n])
            with b.if_(~uniform | at.eq(begin)):
                with b.if_(data[n].eq(0)):
                    strided.transfer(layout, buffer, at, wanted, scatter=False)
                with b.if_(casts):
                    call.describe(tensors, gathered, operand["code"])
                    call(operand["cast"], tensors, wanted, buffer + _BUFFER)
            ready = b.select(casts, buffer + _BUFFER, gathered)
            call.describe(
                tensors.sibling(n), ready, b.select(casts, operand["cast_code"], operand["code"])
            )
        result = b.variable(b.select(data[0].eq(0), buffers, data[0]))
        with b.if_(job["kernel"].ne(0)):
            call.context["uncached"] = (job["streams"].ne(0) & data[0].ne(0)).to(I32)
            call(job["kernel"], tensors.sibling(1), length.value, result.value)
            call.context["uncached"] = 0
        with b.else_():
            result.value = tensors.sibling(1)["data"]
        with b.if_(result.value.ne(data[0])):
            strided.transfer(_layout(operands), result.value, at, length.value, scatter=True)
        position.value = at + length.value
    with b.if_(job["streams"].ne(0)):
        memory.finish_streams(b)
    return b


def _in_place(operand: Record, position: Value) -> Sequence[Value]:
    """Where a long dense run holds `position`, and how much of it is left; or null, and plenty."""
    b, layout = position.b, _layout(operand)
    address, room, indices = b.variable(0, PTR), b.variable(layout["count"]), b.array(I64, MAX_RANK)
    is_long = (layout["shape"] >= _LONG_RUN) | layout["rank"].eq(1)
    with b.if_(is_long & layout["strides"].eq(layout["itemsize"]) & ~strided.is_misaligned(layout)):
        address.value = strided.locate(layout, position, indices)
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
