"""The thread pool, one for each process.

A job is a range of tickets. The caller takes them from the front and workers from the back, so the
caller never waits for a sleeping worker, and a repeated call finds its data in the same caches. The
back half stands for its tasks in reverse, so both go forward through memory, as prefetchers expect.
"""

from __future__ import annotations

from .. import abi
from ..llvm import I32, I64, PTR, VOID, Function, Module, Record, Struct, Value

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
    # All zeros is a ready mutex and a ready condition variable.
    mutex=(I64, 8),
    wake=(I64, 8),
    # Workers beyond the limit wait here, where no job wakes them.
    limit_changed=(I64, 8),
    closing=I64,
    # The process that started the workers, and their `pthread_t`s.
    process=I32,
    threads=(I64, MAX_THREADS),
)
#: How modules in one process share a pool: `parallel_for` as a context has it, and
#: `int64 set_threads(int64)`, which gives the number from before, and changes nothing if given 0.
SHARED = Struct(parallel_for=PTR, set_threads=PTR)
_HIGH = 1 << 32
#: Waking a worker costs tens of microseconds, but a longer spin slows other libraries' threads.
_SPIN_NANOSECONDS = 100_000
#: Spins before a thread yields, which on a busy machine costs milliseconds. They outlast a task.
_PATIENCE = 2048
_CLOCK_MONOTONIC, _MACOS_CLOCK_MONOTONIC, _SIG_SETMASK, _YIELD = 1, 6, 2, 1


def thread_limit(b: Function) -> Value:
    """Where the number of threads is kept, the caller included."""
    return b.address(b.module.storage("thread_limit", 8), I64)


def parallel_for(context: Value, task: Value, data: Value, count: Value) -> None:
    body = _parallel_for if task.b.module.system.is_linux else _dispatch
    task.b.helper("parallel_for", VOID, body, context, task, data, count)


def shareable(b: Function) -> Record:
    """This module's pool, in the form of `SHARED`."""
    run = b.module.function("shared_pool.run", VOID, [PTR, PTR, PTR, I64])
    parallel_for(*run.arguments)
    shared = SHARED.static(b, "shared_pool")
    return shared.set(parallel_for=b.address(run), set_threads=b.address(_set_threads(b.module)))


def run_serially(task: Value, data: Value, count: Value) -> None:
    with task.b.loop(count) as number:
        task.b.call_pointer(task, VOID, data, number, count)


def survive_forks(b: Function) -> None:
    """A child has none of its parent's workers, so it starts with a pool that has never run."""
    if not b.module.system.is_linux:
        return
    reset = b.module.function("reset_pool", VOID, [])
    reset.libc("memset", _pool(reset).address, 0, _POOL.size)
    b.libc("__register_atfork", 0, 0, b.address(reset), _pool(b).address)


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
    b.libc("__cxa_finalize", pool.address)  # It drops the handlers registered under this address.


def _pool(b: Function) -> Record:
    return _POOL.static(b, "pool")


def _set_threads(module: Module) -> Function:
    b = module.function("shared_pool.set_threads", I64, [I64])
    pool, before = _pool(b), b.atomic_load(thread_limit(b))
    with b.if_(b.arguments[0] > 0):
        b.atomic("xchg", thread_limit(b), b.arguments[0])
        if module.system.is_linux:
            _wake_all(b, pool, "limit_changed")
    b.return_(before)
    return b


def _parallel_for(b: Function, context: Value, task: Value, data: Value, count: Value) -> None:
    pool, alone = _pool(b), b.label()
    with b.if_(thread_limit(b).load() <= 1):
        b.goto(alone)
    with b.if_(~b.compare_and_swap(pool.field("busy"), 0, 1)):
        b.goto(alone)  # Another thread has the pool, and so the other cores.
    _start_workers(b, pool, b.min(thread_limit(b).load(), count) - 1)
    pool.set(task=task, data=data, count=count, finished=0)
    if b.module.system.is_x86:
        b.extern("llvm.x86.sse.stmxcsr", VOID, [PTR], pool.field("float_mode"))
    else:
        pool["float_mode"] = b.extern("llvm.aarch64.get.fpcr", I64, [])
    b.atomic("xchg", pool.field("tickets"), count * _HIGH)
    with b.if_(b.atomic_load(pool.field("sleepers")) > 0):
        _wake_all(b, pool, "wake")
    theirs = b.variable(count)
    with b.forever() as none_left:
        number = _claim(b, pool, front=True, none_left=none_left)
        b.call_pointer(task, VOID, data, number, count)
        theirs.value -= 1
    spins = b.variable(0)
    with b.while_(lambda: b.atomic_load(pool.field("finished")) < theirs.value):
        spins.value += 1
        _relax(b, give_way=spins.value > _PATIENCE)
        with b.if_(spins.value > _PATIENCE):
            abi.poll(abi.CONTEXT.at(context))
            with b.if_(pool["busy"].eq(0), rare=True):
                b.return_()  # A poll forked, and this is the child, which has no workers.
    b.atomic("xchg", pool.field("busy"), 0)
    b.return_()
    b.place(alone)
    run_serially(task, data, count)


def _dispatch(b: Function, context: Value, task: Value, data: Value, count: Value) -> None:
    """On macOS, the system's own pool does the work."""
    each = b.module.function("dispatched", VOID, [PTR, I64])
    job = _POOL.at(each.arguments[0])
    each.call_pointer(job["task"], VOID, job["data"], each.arguments[1], job["count"])
    with b.if_(thread_limit(b).load() > 1):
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
    """Workers block every signal, which leaves those to the application's own threads."""
    with b.if_(pool["workers"] < wanted, rare=True):
        everything, before = b.array(I64, 16), b.array(I64, 16)
        pool["process"] = b.libc("getpid")
        b.libc("sigfillset", everything)
        b.libc("pthread_sigmask", _SIG_SETMASK, everything, before)
        with b.loop(wanted, start=pool["workers"]):
            worker, place = b.address(_worker(b.module)), (pool["workers"] + 1).to(PTR)
            thread = pool.field("threads") + pool["workers"]
            with b.if_(b.libc("pthread_create", thread, 0, worker, place).eq(0)):
                pool["workers"] += 1
        b.libc("pthread_sigmask", _SIG_SETMASK, before, 0)


def _worker(module: Module) -> Function:
    """Its argument is its place among the threads, where the caller's is 0."""
    b = module.function("worker", PTR, [PTR])
    pool = _pool(b)
    with b.forever():
        with b.forever() as idle:
            _wait_while_spare(b, pool, b.arguments[0].to(I64))
            number = _claim(b, pool, front=False, none_left=idle)
            if module.system.is_x86:
                b.extern("llvm.x86.sse.ldmxcsr", VOID, [PTR], pool.field("float_mode"))
            else:
                b.extern("llvm.aarch64.set.fpcr", VOID, [I64], pool["float_mode"])
            b.call_pointer(pool["task"], VOID, pool["data"], number, pool["count"])
            b.atomic("add", pool.field("finished"), 1)
        deadline, spins = b.variable(now(b) + _SPIN_NANOSECONDS), b.variable(0)
        with b.while_(lambda: ~_has_tickets(b, pool)):
            spins.value += 1
            _relax(b, give_way=(spins.value % _PATIENCE).eq(0))
            with b.if_((spins.value & 31).eq(0)), b.if_(now(b) > deadline.value):
                _sleep(b, pool)
                with b.if_(b.atomic_load(pool.field("closing")).ne(0), rare=True):
                    b.return_(0)
                deadline.value = now(b) + _SPIN_NANOSECONDS
    return b


def _wait_while_spare(b: Function, pool: Record, place: Value) -> None:
    def is_spare() -> Value:
        return place >= b.atomic_load(thread_limit(b))

    with b.if_(is_spare(), rare=True):
        b.libc("pthread_mutex_lock", pool.field("mutex"))
        with b.while_(is_spare):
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


def _relax(b: Function, give_way: Value) -> None:
    """The thread that we wait for may be waiting for this core."""
    if b.module.system.is_x86:
        b.extern("llvm.x86.sse2.pause", VOID, [])
    else:
        b.extern("llvm.aarch64.hint", VOID, [I32], _YIELD)
    with b.if_(give_way):
        b.libc("sched_yield")


def now(b: Function) -> Value:
    """In nanoseconds."""
    time = b.array(I64, 2)
    clock = _CLOCK_MONOTONIC if b.module.system.is_linux else _MACOS_CLOCK_MONOTONIC
    b.libc("clock_gettime", clock, time)
    return time[0] * 1_000_000_000 + time[1]
