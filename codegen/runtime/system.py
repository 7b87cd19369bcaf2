"""Clocks, threads, fork handlers, the float mode and the spin hint, as each system has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import assert_never

from ...ir.systems import Fpcr, GrandCentralDispatch, Mxcsr, Pthreads, Win32Threads
from ..llvm import BOOL, I32, I64, PTR, VOID, Function, Operand, Value
from ..llvm.libc import LIBC
from . import win32

#: What glibc usually gives.
_STACK_BYTES = 8 << 20
_SIG_SETMASK = 2


def now(b: Function) -> Value:
    """In nanoseconds."""
    time = b.array(I64, 2)
    b.libc("clock_gettime", b.module.system.monotonic_clock, time)
    return time[0] * 1_000_000_000 + time[1]


def start_thread(handle: Value, body: Value, argument: Value) -> Value:
    """Whether it started. On POSIX, `handle` gets its `pthread_t`."""
    b = handle.b
    match b.module.system.threads:
        case Pthreads() as threads:
            return _start_pthread(threads, handle, body, argument)
        case Win32Threads():
            return win32.start_thread(body, argument, _STACK_BYTES)
        case GrandCentralDispatch():
            return b.const(BOOL, False)
        case other:
            assert_never(other)


def _start_pthread(threads: Pthreads, handle: Value, body: Value, argument: Value) -> Value:
    """It blocks every signal, which leaves those to the application's own threads."""
    b, attributes = handle.b, handle.b.const(PTR, 0)
    if not threads.has_big_stacks:
        b.libc("pthread_attr_init", attributes := b.array(I64, 8))
        b.libc("pthread_attr_setstacksize", attributes, _STACK_BYTES)
    everything, before = b.array(I64, 16), b.array(I64, 16)
    b.libc("sigfillset", everything)
    b.libc("pthread_sigmask", _SIG_SETMASK, everything, before)
    status = b.libc("pthread_create", handle, attributes, body, argument)
    b.libc("pthread_sigmask", _SIG_SETMASK, before, 0)
    return status.eq(0)


def after_fork(
    b: Function, name: str, body: Callable[[Function], None], owner: Operand = 0
) -> None:
    """Have the child of each fork run `body`, until `cancel_fork_handlers(b, owner)`."""
    match b.module.system.threads:
        case Pthreads(at_fork=register):
            body(handler := b.module.function(name, VOID, []))
            # musl's takes no owner, as it never unloads a library.
            b.libc(register, *(0, 0, b.address(handler), owner)[: len(LIBC[register].parameters)])
        case GrandCentralDispatch() | Win32Threads():
            pass  # `pool.survive_forks` needs no handler for one, and the other has no fork.
        case other:
            assert_never(other)


def cancel_fork_handlers(b: Function, owner: Value) -> None:
    b.libc("__cxa_finalize", owner)


def save_float_mode(b: Function, slot: Value) -> None:
    match b.module.system.processor.float_mode:
        case Mxcsr():
            b.extern("llvm.x86.sse.stmxcsr", VOID, [PTR], slot)
        case Fpcr():
            slot.store(b.extern("llvm.aarch64.get.fpcr", I64, []))
        case other:
            assert_never(other)


def restore_float_mode(b: Function, slot: Value) -> None:
    match b.module.system.processor.float_mode:
        case Mxcsr():
            b.extern("llvm.x86.sse.ldmxcsr", VOID, [PTR], slot)
        case Fpcr():
            b.extern("llvm.aarch64.set.fpcr", VOID, [I64], slot.load())
        case other:
            assert_never(other)


def spin_hint(b: Function) -> None:
    intrinsic, arguments = b.module.system.processor.spin_hint
    b.extern(intrinsic, VOID, [I32] * len(arguments), *arguments)
