"""The host's side of `status.py`: calls of the driver, each of which gives the driver's result."""

from __future__ import annotations

from ... import abi
from ...llvm import I32, I64, PTR, Function, Value
from ..driver import NON_BLOCKING, NOT_READY, SUCCESS, driver
from .status import CANCELLED, RUNNING


def reset(b: Function, stream: Value, status: Value) -> Value:
    """It waits, as another stream may touch the word only once this one has come to it."""
    _try(driver(b, "cuMemsetD8Async", status, RUNNING & 0xFF, 8, stream))
    return driver(b, "cuStreamSynchronize", stream)


def wait(b: Function, address: Value, status: Value) -> Value:
    """Until the stream is idle. If the caller stops the op meanwhile, the kernel is cancelled."""
    context = abi.CONTEXT.at(address)
    with b.forever() as stopped:
        result = driver(b, "cuStreamQuery", context["stream"])
        with b.if_(result.ne(NOT_READY)):
            b.return_(result)
        with b.if_(abi.poll(context)):
            b.goto(stopped)
        b.libc("sched_yield")
    _try(b.helper("cancel_loop", I32, _cancel, status))
    return driver(b, "cuStreamSynchronize", context["stream"])


def _cancel(b: Function, status: Value) -> Value:
    """A copy on a stream of its own overtakes the kernel, and needs no multiprocessor."""
    stream, word = b.array(PTR, 1), b.array(I64, 1)
    word[0] = CANCELLED
    _try(driver(b, "cuStreamCreate", stream, NON_BLOCKING))
    result = b.variable(driver(b, "cuMemcpyHtoDAsync_v2", status, word, 8, stream[0]))
    with b.if_(result.value.eq(SUCCESS)):
        result.value = driver(b, "cuStreamSynchronize", stream[0])
    driver(b, "cuStreamDestroy_v2", stream[0])
    return result.value


def _try(result: Value) -> None:
    with result.b.if_(result.ne(SUCCESS), rare=True):
        result.b.return_(result)
