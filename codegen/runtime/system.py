"""Clocks, fork handlers, the float mode and the spin hint, as each system has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import assert_never

from ...ir.systems import Fpcr, GrandCentralDispatch, Mxcsr, Pthreads
from ..llvm import I32, I64, PTR, VOID, Function, Operand, Value


def now(b: Function) -> Value:
    """In nanoseconds."""
    time = b.array(I64, 2)
    b.libc("clock_gettime", b.module.system.monotonic_clock, time)
    return time[0] * 1_000_000_000 + time[1]


def after_fork(
    b: Function, name: str, body: Callable[[Function], None], owner: Operand = 0
) -> None:
    """Have the child of each fork run `body`, until `cancel_fork_handlers(b, owner)`."""
    match b.module.system.threads:
        case Pthreads(at_fork=register):
            body(handler := b.module.function(name, VOID, []))
            b.libc(register, 0, 0, b.address(handler), owner)
        case GrandCentralDispatch():
            pass  # It cannot be used after a fork.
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
