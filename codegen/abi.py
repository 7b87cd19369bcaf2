"""The C ABI between an artifact and its caller. `aot/opkiln.h` has it as C declarations.

Each overload of an op is a function `int32 op(Context *context, const Tensor *arguments)`. Fields
may be added at the end of `CONTEXT`, under a higher version; nothing else here may change.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..ir.dtypes import DType, is_bfloat16, is_half
from .llvm import (
    BF16,
    BOOL,
    C128,
    F16,
    F64,
    I32,
    I64,
    PTR,
    U8,
    VOID,
    Function,
    Operand,
    Record,
    Struct,
    Type,
    Value,
    pointer,
)

VERSION = 3

#: Strides are in bytes, and `dtype` is `dtypes.code`. A scalar argument has rank 0.
TENSOR = Struct(data=PTR, shape=pointer(I64), strides=pointer(I64), rank=I32, dtype=I32)

MESSAGE_SIZE = 512
CONTEXT_FIELDS: dict[str, Type | tuple[Type, int]] = {
    "version": I32,
    # The highest x86-64 level to use, or 0 for the highest that the CPU has.
    "cpu_level": I32,
    # void *(Context *, int64 bytes): scratch memory, or NULL.
    "allocate": PTR,
    # void (Context *, void *)
    "release": PTR,
    # void *(Context *, int32 index, int32 dtype, int32 rank, const int64 *shape): C-contiguous
    # memory for a result, which overlaps no argument and stays the caller's; or NULL.
    "allocate_result": PTR,
    # void (Context *, Task *task, void *data, int64 count): runs task(data, i, count) for each i
    # below count, on any threads and in any order, and returns when all have.
    "parallel_for": PTR,
    # Set when the status is not OK. It points into the artifact or at `text`.
    "message": PTR,
    "text": (U8, MESSAGE_SIZE),
    # For an op compiled for CUDA: the CUstream to queue work on, and the number of the device whose
    # primary context is current. Its tensors, and the memory that it asks for, are on that device.
    "stream": PTR,
    "device": I32,
    # Since version 2. Once the caller has set this, from anywhere, the op soon gives `STOPPED`.
    "stop": I32,
    # Since version 2. void (Context *), or NULL: called often during long work, on any thread.
    "poll": PTR,
    # Since version 2. How many threads `parallel_for` has, or 0 if that is unknown. It says only
    # how to cut up work: no result depends on it.
    "threads": I32,
    # Since version 2. If not 0, the call is a piece of work that is too big for the cache. It may
    # use non-temporal stores, and leaves the fence after them to the caller.
    "uncached": I32,
    # Since version 3. int32 (Context *, void *memory, int64 bytes), or NULL: asks for zeros in all
    # of a big block that an allocator has given. If it gives 0, the op writes them itself.
    "clear": PTR,
}
CONTEXT = Struct(**CONTEXT_FIELDS)
TASK_PARAMETERS = (PTR, I64, I64)
_JOB = Struct(context=PTR, task=PTR, data=PTR)
_STEPS_BETWEEN_POLLS = 1 << 14

OK = 0
#: The arguments do not fit this overload's signature, and nothing has been done.
MISMATCH = -1
#: The caller set `stop`.
STOPPED, STOPPED_MESSAGE = 8, "stopped by its caller"
#: Every other status, by the Python exception that it becomes.
ERRORS = {
    "TypeError": 1,
    "ValueError": 2,
    "IndexError": 3,
    "OverflowError": 4,
    "MemoryError": 5,
    "ZeroDivisionError": 6,
    "RuntimeError": 7,
    "AssertionError": 9,
    "UnboundLocalError": 10,
    "NotImplementedError": 11,
    "ArithmeticError": 12,
    "FloatingPointError": 13,
    "KeyError": 14,
    "Exception": 15,
}


def register_type(dtype: DType) -> Type:
    if dtype.kind == "b":
        return BOOL
    if is_half(dtype):
        return BF16 if is_bfloat16(dtype) else F16
    types = {"i": I64, "u": U8, "f": F64, "c": C128}
    return types[dtype.kind]._replace(bits=dtype.itemsize * 8)


def memory_type(dtype: DType) -> Type:
    """A bool takes a byte. Any byte but 0 reads as true."""
    return U8 if dtype.kind == "b" else register_type(dtype)


def allocate(context: Record, size: Value) -> Value:
    return size.b.call_pointer(context["allocate"], PTR, context.address, size)


def release(context: Record, memory: Value) -> None:
    memory.b.call_pointer(context["release"], VOID, context.address, memory)


def is_stopped(context: Record) -> Value:
    return _since_version(2, context, "stop").ne(0)


def threads(context: Record) -> Value:
    """For a task to ask. It is 0 if the caller has not said."""
    return _since_version(2, context, "threads").to(I64)


def is_uncached(context: Record) -> Value:
    return _since_version(2, context, "uncached").ne(0)


def clear(context: Record, memory: Value, size: Value) -> Value:
    """Whether the caller has made `memory` read as zeros, which it may do by dropping its pages."""
    b, callback = memory.b, _since_version(3, context, "clear")
    done = b.variable(0, I32)
    with b.if_(callback.ne(0)):
        done.value = b.call_pointer(callback, I32, context.address, memory, size)
    return done.value.ne(0)


def _since_version(version: int, context: Record, name: str) -> Value:
    """A field, or 0 where the context is too old to have it."""
    b, field = context.address.b, context.field(name)
    value = b.variable(0, field.pointee)
    with b.if_(context["version"] >= version):
        value.value = b.atomic_load(field)
    return value.value


def poll(context: Record) -> Value:
    """Give the caller a chance to stop the op, and say whether it has. It may read a clock."""
    return context.address.b.helper("poll", BOOL, _poll, context.address)


def _poll(b: Function, address: Value) -> Value:
    context = CONTEXT.at(address)
    callback = _since_version(2, context, "poll")
    with b.if_(callback.ne(0)):
        b.call_pointer(callback, VOID, address)
    return is_stopped(context)


class Countdown:
    """Polls in a function whose loops may run for long. Make it before the first of them."""

    def __init__(self, b: Function, poll: Callable[[], None] | None = None) -> None:
        """With no `poll`, `b` is a task whose data starts with the context."""
        self._b, self._left = b, b.variable(_STEPS_BETWEEN_POLLS)
        self._poll = poll or self._poll_in_task

    def spend(self, steps: Operand = 1) -> None:
        """Count steps of between a nanosecond and ten microseconds."""
        self._left.value -= steps
        with self._b.if_(self._left.value < 0, rare=True):
            self._left.value = _STEPS_BETWEEN_POLLS
            self._poll()

    def _poll_in_task(self) -> None:
        with self._b.if_(poll(CONTEXT.at(self._b.arguments[0].pointing_to(PTR)[0]))):
            self._b.return_()

    @contextmanager
    def loop(self, stop: Value, *, start: Operand = 0) -> Iterator[Value]:
        """`b.loop` over such steps, in strips, so that counting them costs nothing."""
        b = self._b
        with b.loop(stop, start=start, step=_STEPS_BETWEEN_POLLS) as begin:
            end = b.min(begin + _STEPS_BETWEEN_POLLS, stop)
            with b.loop(end, start=begin) as i:
                yield i
            self.spend(end - begin)


def run_tasks(b: Function, context: Record, task: Value, data: Value, count: Value) -> None:
    """One task is a plain call, so small work never touches the pool.

    If the context `is_stopped` afterwards, some of the work was skipped: trust none of its results.
    """
    with b.if_(count > 1):
        b.helper("run_tasks", VOID, _run_tasks, context.address, task, data, count)
    with b.else_():
        b.call_pointer(task, VOID, data, b.const(I64, 0), b.const(I64, 1))


def _run_tasks(b: Function, context: Value, task: Value, data: Value, count: Value) -> None:
    each = b.module.function(f"{b.name}.each", VOID, TASK_PARAMETERS)
    job = _JOB.at(each.arguments[0])
    with each.if_(~poll(CONTEXT.at(job["context"]))):
        each.call_pointer(job["task"], VOID, job["data"], *each.arguments[1:])
    job = _JOB.local(b).set(context=context, task=task, data=data)
    parallel_for = CONTEXT.at(context)["parallel_for"]
    b.call_pointer(parallel_for, VOID, context, b.address(each), job.address, count)


def share(count: Value, task: Value, tasks: Value) -> tuple[Value, Value]:
    """The part of `range(count)` that falls to one of `tasks`."""
    b = count.b
    begin, end = b.variable(0), b.variable(count)
    with b.if_(tasks > 1):
        each, extra = count // tasks, count % tasks
        begin.value = each * task + b.min(task, extra)
        end.value = begin.value + each + (task < extra).to(I64)
    return begin.value, end.value
