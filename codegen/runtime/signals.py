"""How a long op lives with the interpreter: it releases the GIL, and runs signal handlers.

We install no handler of our own. When an op on the main thread polls, Python's handlers get their
turn, as they would between two bytecodes. If one raises, the op stops; otherwise it goes on.
"""

from __future__ import annotations

from .. import abi
from ..llvm import I32, I64, PTR, VOID, Function, Record, Struct, Type, Value
from . import system
from .cpython import Python

#: What the context of every call from Python starts with.
FIELDS: dict[str, Type | tuple[Type, int]] = {
    **abi.CONTEXT_FIELDS,
    # Set while the GIL is released.
    "thread": PTR,
    # The calling thread, once it has released the GIL. Until then no other thread polls.
    "caller": I64,
    # The time of the first poll, and then of the handlers' last turn.
    "since": I64,
    # What a handler raised, if `stop` is set.
    "exception": (PTR, 3),
}
_CONTEXT = Struct(**FIELDS)
_PROCESS = Struct(main_thread=I64, forks=I64)
#: In nanoseconds. Taking the GIL back from a busy thread costs five milliseconds.
_HOLD_GIL_FOR, _HANDLE_EVERY = 1_000_000, 100_000_000


def find_main_thread(b: Function) -> None:
    """Only Python's main thread runs pending calls, and it need not be the process's first."""
    found = b.module.function("found_main_thread", I32, [PTR])
    _process(found)["main_thread"] = Python(found).this_thread()
    found.return_(0)
    Python(b)("Py_AddPendingCall", b.address(found), 0)
    system.after_fork(b, "forked", _note_fork)


def begin(context: Record) -> Record:
    b = context.address.b
    if "context.poll" not in b.module.functions:
        _poll(b.module.function("context.poll", VOID, [PTR]))
    poll = b.address("context.poll")
    return context.set(version=abi.VERSION, stop=0, poll=poll, thread=0, caller=0, since=0)


def release_gil(context: Record) -> None:
    b = context.address.b
    with b.if_(context["thread"].eq(0)):
        context.set(caller=Python(b).this_thread(), thread=Python(b)("PyEval_SaveThread"))


def hold_gil(context: Record) -> None:
    b = context.address.b
    with b.if_(context["thread"].ne(0)):
        Python(b)("PyEval_RestoreThread", context["thread"])
        context["thread"] = 0


def finish(context: Record, status: Value) -> Value:
    """Hold the GIL again. If a handler raised, even too late to stop the op, this is `STOPPED`."""
    hold_gil(context)
    return status.b.select(context["stop"].ne(0), abi.STOPPED, status)


def raise_again(context: Record) -> None:
    exception = context.field("exception")
    Python(context.address.b)("PyErr_Restore", exception[0], exception[1], exception[2])


def forks(b: Function) -> Value:
    """How many lie between this process and the one that loaded the runtime."""
    return _process(b)["forks"]


def _process(b: Function) -> Record:
    return _PROCESS.static(b, "process")


def _note_fork(child: Function) -> None:
    _process(child).set(main_thread=Python(child).this_thread(), forks=forks(child) + 1)


def _poll(b: Function) -> None:
    context, here = _CONTEXT.at(b.arguments[0]), Python(b).this_thread()
    with b.if_(context["stop"].ne(0) | (context["caller"].ne(0) & context["caller"].ne(here))):
        b.return_()
    now = system.now(b)
    with b.if_(context["since"].eq(0)):
        context["since"] = now
    waited = now - context["since"]
    # Asking for the GIL while Python exits would end another thread, with workers on its stack.
    with b.if_((waited > _HANDLE_EVERY) & here.eq(_process(b)["main_thread"]), rare=True):
        hold_gil(context)
        _run_handlers(b, context)
        context["since"] = system.now(b)
    with b.if_(waited > _HOLD_GIL_FOR):
        release_gil(context)


def _run_handlers(b: Function, context: Record) -> None:
    py, before, exception = Python(b), forks(b), context.field("exception")
    with b.if_(py("PyErr_CheckSignals").eq(0)):
        with b.if_(forks(b).eq(before)):
            b.goto(done := b.label())
        message = "a signal handler forked during an op, which cannot go on in the child"
        py.raise_(py.exception("RuntimeError"), b.string(message))
    py("PyErr_Fetch", exception, exception + 1, exception + 2)
    b.atomic("xchg", context.field("stop"), 1)
    b.place(done)
