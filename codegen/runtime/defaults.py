"""The allocator and the thread pool of a `--header` build, for a program that brings neither."""

from __future__ import annotations

from typing import assert_never

from ...ir.systems import GrandCentralDispatch, Pthreads, Win32Threads
from .. import abi
from ..llvm import I32, I64, PTR, VOID, Function, Module, Value, Variable
from . import allocator, pool, win32
from .pool import MAX_THREADS


def define_defaults(module: Module, name: str) -> None:
    """`void name(Context *)` fills in all but `allocate_result`."""
    allocate = module.function("default.allocate", PTR, [PTR, I64])
    allocate.return_(allocator.acquire(allocate.arguments[1]))
    release = module.function("default.release", VOID, [PTR, PTR])
    allocator.give_back(release.arguments[1])
    parallel_for = pool.define_parallel_for(module, "default.parallel_for")

    b = module.function(name, VOID, [PTR], exported=True)
    limit = pool.thread_limit(b)
    with b.if_(b.atomic_load(limit).eq(0), rare=True):
        with b.if_(b.compare_and_swap(limit, 0, _thread_count(b))):
            pool.survive_forks(b)
            _survive_unloading(b)
    abi.CONTEXT.at(b.arguments[0]).set(
        version=2,  # The program may have the struct from an older library's header.
        cpu_level=0,
        allocate=b.address(allocate),
        release=b.address(release),
        parallel_for=b.address(parallel_for),
        stream=0,
        device=0,
        stop=0,
        poll=0,
        uncached=0,
        threads=b.atomic_load(limit).to(I32),
    )


def _survive_unloading(b: Function) -> None:
    match b.module.system.threads:
        case Pthreads():
            _define_destructor(b.module)
        case Win32Threads():
            win32.pin_library(b)  # A DLL cannot wait for its threads while it is being unloaded.
        case GrandCentralDispatch():
            pass  # The threads are the system's.
        case other:
            assert_never(other)


def _define_destructor(module: Module) -> None:
    """Runs at `dlclose` and at exit."""
    b = module.function("default.unload", VOID, [])
    pool.close(b)
    allocator.flush(b)
    entry = f'{{ i32, ptr, ptr }} {{ i32 65535, ptr @"{b.name}", ptr null }}'
    table = f"appending global [1 x {{ i32, ptr, ptr }}] [{entry}]"
    module.declare("llvm.global_dtors", f"@llvm.global_dtors = {table}")


def _thread_count(b: Function) -> Value:
    """`OPKILN_NUM_THREADS`, or else the cores that we may run on."""
    count, setting = b.variable(0), b.libc("getenv", b.string("OPKILN_NUM_THREADS"))
    with b.if_(setting.ne(0)):
        count.value = b.libc("atoi", setting).to(I64)
    with b.if_(count.value <= 0):
        count.value = MAX_THREADS
        match b.module.system.threads:
            case Pthreads():
                _count_affinity(b, count)
            case Win32Threads():
                count.value = win32.processor_count(b)
            case GrandCentralDispatch():
                pass  # It sets its own limit.
            case other:
                assert_never(other)
    return b.min(b.max(count.value, 1), MAX_THREADS)


def _count_affinity(b: Function, count: Variable) -> None:
    mask, count.value = b.array(I64, MAX_THREADS // 64), 0
    with b.if_(b.libc("sched_getaffinity", b.const(I32, 0), MAX_THREADS // 8, mask).eq(0)):
        with b.loop(MAX_THREADS // 64) as word:
            count.value += b.intrinsic("ctpop", mask[word])
