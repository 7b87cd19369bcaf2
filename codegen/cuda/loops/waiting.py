"""The host's side of `status.py`: calls of the driver, each of which gives the driver's result."""

from __future__ import annotations

from ... import abi
from ...llvm import I32, I64, Function, Value
from ..driver import NOT_READY, attempt, driver, upload_aside
from .status import CANCELLED, RUNNING


def reset(b: Function, stream: Value, status: Value) -> Value:
    """It waits, as another stream may touch the word only once this one has come to it."""
    attempt(driver(b, "cuMemsetD8Async", status, RUNNING & 0xFF, 8, stream))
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
    word = b.array(I64, 1)  # A copy needs no multiprocessor.
    word[0] = CANCELLED
    attempt(b.helper("upload_aside", I32, upload_aside, status, word, b.const(I64, 8)))
    return driver(b, "cuStreamSynchronize", context["stream"])
