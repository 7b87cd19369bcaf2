"""The thread pool, one for each process.

A job is a range of tickets. The caller takes them from the front and workers from the back, so the
caller never waits for a sleeping worker, and a repeated call finds its data in the same caches. The
back half stands for its tasks in reverse, so both go forward through memory, as prefetchers expect.
"""

from __future__ import annotations

from typing import assert_never

from ...ir.systems import GrandCentralDispatch, Pthreads, Win32Threads
from .. import abi
from ..llvm import I32, I64, PTR, VOID, Function, Module, Record, Struct, Value
from . import system

MAX_THREADS = 1024
_POOL = Struct(
    # The next ticket in the low half, and one past the last in the high half.
    tickets=(I64, 8),
    # How many tickets the workers have finished.
    finished=(I64, 8),
    task=PTR,
    data=PTR,
    count=I64,
    float_mode=I64,
    busy=I64,
    workers=I64,
    sleepers=I64,
    # Where the thread that last woke them was running.
    callers_cpu=I64,
    # All zeros is a ready mutex and a ready condition variable.
    mutex=(I64, 8),
    wake=(I64, 8),
    # Workers beyond the limit wait here, where no job wakes them.
    limit_changed=(I64, 8),
    closing=I64,
    # The process that the threads belong to, and the `pthread_t`s of our own.
    process=I32,
    threads=(I64, MAX_THREADS),
)
#: How modules in one process share a pool: `parallel_for` as a context has it, and
#: `int64 set_threads(int64)`, which gives the number from before, and changes nothing if given 0.
SHARED = Struct(parallel_for=PTR, set_threads=PTR)
_HIGH = 1 << 32
#: Waking a worker costs tens of microseconds, but a longer spin slows other libraries' threads.
_SPIN_NANOSECONDS = 100_000
#: On a busy machine a yield costs milliseconds, so these spins outlast a task.
_SPINS_BEFORE_YIELD = 2048


def thread_limit(b: Function) -> Value:
    """Where the number of threads is kept, the caller included."""
    return b.address(b.module.storage("thread_limit", 8), I64)


def has_workers(module: Module) -> bool:
    """Whether the pool starts threads of its own, which it must then look after."""
    match module.system.threads:
        case Pthreads() | Win32Threads():
            return True
        case GrandCentralDispatch():
            return False
        case other:
            assert_never(other)


def define_parallel_for(module: Module, name: str) -> Function:
    """`parallel_for` as a context has it."""
    b = module.function(name, VOID, [PTR, PTR, PTR, I64])
    body = _run_on_workers if has_workers(module) else _run_on_dispatch
    b.helper("parallel_for", VOID, body, *b.arguments)
    return b


def shareable(b: Function) -> Record:
    """This module's pool, in the form of `SHARED`."""
    run = define_parallel_for(b.module, "shared_pool.run")
    shared = SHARED.static(b, "shared_pool")
    return shared.set(parallel_for=b.address(run), set_threads=b.address(_set_threads(b.module)))


def run_serially(task: Value, data: Value, count: Value) -> None:
    with task.b.loop(count) as number:
        task.b.call_pointer(task, VOID, data, number, count)


def survive_forks(b: Function) -> None:
    """A child has none of its parent's workers, so it starts with a pool that has never run."""

    def reset(child: Function) -> None:
        child.libc("memset", _pool(child).address, 0, _POOL.size)

    if has_workers(b.module):
        system.after_fork(b, "reset_pool", reset, owner=_pool(b).address)
    else:  # Apple's pool would crash a child, which therefore runs its tasks itself.
        _pool(b)["process"] = b.libc("getpid")


def close(b: Function) -> None:
    """End the workers and withdraw the fork handler, whose code is about to be unmapped."""
    pool = _pool(b)
    # A process may exit during a call, or be a child that no handler has reset. Both keep the code.
    is_ours = pool["process"].eq(b.libc("getpid"))
    with b.if_(is_ours), b.if_(b.compare_and_swap(pool.field("busy"), 0, 1)):
        b.atomic("xchg", pool.field("closing"), 1)
        _wake_all(b, pool, "wake")
        with b.loop(pool["workers"]) as n:
            b.libc("pthread_join", pool.field("threads")[n], 0)
    system.cancel_fork_handlers(b, pool.address)


def _pool(b: Function) -> Record:
    return _POOL.static(b, "pool")


def _is_on_pthreads(b: Function) -> bool:
    return isinstance(b.module.system.threads, Pthreads)


def _set_threads(module: Module) -> Function:
    b = module.function("shared_pool.set_threads", I64, [I64])
    pool, before = _pool(b), b.atomic_load(thread_limit(b))
    with b.if_(b.arguments[0] > 0):
        b.atomic("xchg", thread_limit(b), b.arguments[0])
        if has_workers(module):
            _wake_all(b, pool, "limit_changed")
    b.return_(before)
    return b


def _run_on_workers(b: Function, context: Value, task: Value, data: Value, count: Value) -> None:
    pool, serial = _pool(b), b.label()
    with b.if_(thread_limit(b).load() <= 1):
        b.goto(serial)
    with b.if_(~b.compare_and_swap(pool.field("busy"), 0, 1)):
        b.goto(serial)  # Another thread has the pool, and so the other cores.
    _start_workers(b, pool, b.min(thread_limit(b).load(), count) - 1)
    pool.set(task=task, data=data, count=count, finished=0)
    system.save_float_mode(b, pool.field("float_mode"))
    b.atomic("xchg", pool.field("tickets"), count * _HIGH)
    with b.if_(b.atomic_load(pool.field("sleepers")) > 0):
        if _is_on_pthreads(b):
            b.atomic("xchg", pool.field("callers_cpu"), b.libc("sched_getcpu").to(I64))
        _wake_all(b, pool, "wake")
    theirs = b.variable(count)
    with b.forever() as none_left:
        number = _claim(b, pool, front=True, none_left=none_left)
        b.call_pointer(task, VOID, data, number, count)
        theirs.value -= 1
    spins = b.variable(0)
    with b.while_(lambda: b.atomic_load(pool.field("finished")) < theirs.value):
        spins.value += 1
        _spin(b, yields=spins.value > _SPINS_BEFORE_YIELD)
        with b.if_(spins.value > _SPINS_BEFORE_YIELD):
            abi.poll(abi.CONTEXT.at(context))
            with b.if_(pool["busy"].eq(0), rare=True):
                b.return_()  # A poll forked, and this is the child, which has no workers.
    b.atomic("xchg", pool.field("busy"), 0)
    b.return_()
    b.place(serial)
    run_serially(task, data, count)


def _run_on_dispatch(b: Function, context: Value, task: Value, data: Value, count: Value) -> None:
    each = b.module.function("dispatched", VOID, [PTR, I64])
    job = _POOL.at(each.arguments[0])
    each.call_pointer(job["task"], VOID, job["data"], each.arguments[1], job["count"])
    with b.if_((thread_limit(b).load() > 1) & _pool(b)["process"].eq(b.libc("getpid"))):
        job = _POOL.local(b).set(task=task, data=data, count=count)
        b.extern(
            "dispatch_apply_f", VOID, [I64, PTR, PTR, PTR], count, 0, job.address, b.address(each)
        )
    with b.else_():
        run_serially(task, data, count)


def _claim(b: Function, pool: Record, front: bool, none_left: str) -> Value:
    """Take a ticket, and give its task. The job cannot end or change until that is finished."""
    with b.forever() as claimed:
        tickets = b.atomic_load(pool.field("tickets"))
        first, end = tickets & (_HIGH - 1), tickets >> 32
        with b.if_(first >= end):
            b.goto(none_left)
        with b.if_(
            b.compare_and_swap(pool.field("tickets"), tickets, tickets + (1 if front else -_HIGH))
        ):
            number = b.variable(first if front else end - 1)
            b.goto(claimed)
    half = pool["count"] >> 1
    return b.select(number.value < half, number.value, half + pool["count"] - 1 - number.value)


def _has_tickets(b: Function, pool: Record) -> Value:
    tickets = b.atomic_load(pool.field("tickets"))
    return (tickets & (_HIGH - 1)) < (tickets >> 32)


def _start_workers(b: Function, pool: Record, wanted: Value) -> None:
    with b.if_(pool["workers"] < wanted, rare=True):
        if _is_on_pthreads(b):
            pool["process"] = b.libc("getpid")
        with b.loop(wanted, start=pool["workers"]):
            worker, index = b.address(_worker(b.module)), (pool["workers"] + 1).to(PTR)
            with b.if_(system.start_thread(pool.field("threads") + pool["workers"], worker, index)):
                pool["workers"] += 1


def _worker(module: Module) -> Function:
    """Its argument is its index among the threads, where the caller's is 0."""
    b = module.function("worker", PTR, [PTR])
    pool = _pool(b)
    with b.forever():
        with b.forever() as idle:
            _park_beyond_limit(b, pool, b.arguments[0].to(I64))
            number = _claim(b, pool, front=False, none_left=idle)
            system.restore_float_mode(b, pool.field("float_mode"))
            b.call_pointer(pool["task"], VOID, pool["data"], number, pool["count"])
            b.atomic("add", pool.field("finished"), 1)
        deadline, spins = b.variable(system.now(b) + _SPIN_NANOSECONDS), b.variable(0)
        with b.while_(lambda: ~_has_tickets(b, pool)):
            spins.value += 1
            _spin(b, yields=(spins.value % _SPINS_BEFORE_YIELD).eq(0))
            with b.if_((spins.value & 31).eq(0)), b.if_(system.now(b) > deadline.value):
                _sleep(b, pool)
                with b.if_(b.atomic_load(pool.field("closing")).ne(0), rare=True):
                    b.return_(0)
                if _is_on_pthreads(b):
                    _leave(b, b.atomic_load(pool.field("callers_cpu")))
                deadline.value = system.now(b) + _SPIN_NANOSECONDS
    return b


def _park_beyond_limit(b: Function, pool: Record, index: Value) -> None:
    def is_beyond_limit() -> Value:
        return index >= b.atomic_load(thread_limit(b))

    with b.if_(is_beyond_limit(), rare=True):
        b.libc("pthread_mutex_lock", pool.field("mutex"))
        with b.while_(is_beyond_limit):
            b.libc("pthread_cond_wait", pool.field("limit_changed"), pool.field("mutex"))
        b.libc("pthread_mutex_unlock", pool.field("mutex"))


def _wake_all(b: Function, pool: Record, condition: str) -> None:
    b.libc("pthread_mutex_lock", pool.field("mutex"))
    b.libc("pthread_mutex_unlock", pool.field("mutex"))
    b.libc("pthread_cond_broadcast", pool.field(condition))


def _sleep(b: Function, pool: Record) -> None:
    """Either the caller sees this sleeper, or this sleeper sees the caller's tickets."""
    b.libc("pthread_mutex_lock", pool.field("mutex"))
    b.atomic("add", pool.field("sleepers"), 1)
    with b.if_(~_has_tickets(b, pool) & b.atomic_load(pool.field("closing")).eq(0)):
        b.libc("pthread_cond_wait", pool.field("wake"), pool.field("mutex"))
    b.atomic("sub", pool.field("sleepers"), 1)
    b.libc("pthread_mutex_unlock", pool.field("mutex"))


def _leave(b: Function, cpu: Value) -> None:
    """Move off `cpu`, if this thread is on it and may be elsewhere. Its affinity stays as it was.

    Linux wakes a thread on the waker's core if no other is idle, as none is for a while after a
    call of OpenBLAS, whose threads spin.
    """
    this, size = b.const(I32, 0), MAX_THREADS // 8
    with b.if_(b.libc("sched_getcpu").to(I64).eq(cpu) & (cpu >= 0) & (cpu < MAX_THREADS)):
        mask = b.array(I64, MAX_THREADS // 64)
        with b.if_(b.libc("sched_getaffinity", this, size, mask).eq(0)):
            word = mask[cpu >> 6]
            mask[cpu >> 6] = word & ~(b.const(I64, 1) << (cpu & 63))
            with b.if_(b.libc("sched_setaffinity", this, size, mask).eq(0)):
                mask[cpu >> 6] = word
                b.libc("sched_setaffinity", this, size, mask)


def _spin(b: Function, yields: Value) -> None:
    """The thread that we wait for may be waiting for this core."""
    system.spin_hint(b)
    with b.if_(yields):
        b.libc("sched_yield")
