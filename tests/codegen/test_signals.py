"""Ctrl-C, and other signals, during a long call."""

import ctypes
import signal
import textwrap

import numpy as np
import pytest
from c_caller import CALLBACKS, Caller, Context
from processes import python, write_module

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.sources import read_source
from opkiln.aot.building.targets import this_cpu

SOURCE = """
generated = pt.op("i64")(lambda n: pt.sum(pt.arange(n) % 7))
pairs = pt.op("f32[n]")(lambda x: pt.abs(x[:, None] - x).max())
rows = pt.op("f32[n]")(lambda x: pt.abs(x[:, None] - x).sum(axis=1))
largest = pt.op("f32[n, m]")(lambda x: x.max())
matches = pt.op("f32[n]")(lambda x: pt.nonzero(x[:, None] > x)[0])
gram = pt.op("f32[n, m]")(lambda x: x @ x[:512].T)
# Each element on its own, in one kernel; and all of them together, as a loop on the host.
climb = pt.op("f32[n]")(lambda x: pt.while_loop(lambda y: y > 0, lambda y: y + 1, x))
mix = pt.op("f32[n]")(lambda x: pt.while_loop(lambda y: y.sum() > 0, lambda y: y + y[::-1], x))
counted = pt.op("f32[n], i64")(lambda x, n: pt.fori_loop(0, n, lambda i, y: pt.sin(y), x))
"""
START = """
import signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
kernels = pt.load(sys.argv[1])
x = np.ones(1 << 23, np.float32)

def soon(handler, every=0):
    signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.02, every)

def seconds_to_stop(call):
    "In this thread's CPU time, which a busy machine does not stretch."
    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.thread_time()
    try:
        call()
    except KeyboardInterrupt:
        return time.thread_time() - start
"""


def build_for_this_cpu(folder, code):
    """A third of the work of `opkiln build`."""
    source = read_source(str(write_module(folder / "ops.py", code)))
    (folder / "ops.opkiln.so").write_bytes(Job("ops", source.funcs, this_cpu()).build())
    return folder / "ops.opkiln.so"


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build_for_this_cpu(tmp_path_factory.mktemp("signals"), SOURCE)


def in_new_process(path, code, threads=3):
    return python(START + textwrap.dedent(code), path, OPKILN_NUM_THREADS=threads)


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_ends_a_long_call_within_a_second(path, threads):
    """Left alone, each would take a minute at the least.

    Another thread sends the signal, so these calls must release the GIL too.
    """
    code = """
    tall = pt.asarray(np.broadcast_to(x[: 1 << 14], (1 << 19, 1 << 14)))
    for call in [
        lambda: kernels.generated(1 << 55),
        lambda: kernels.pairs(x),
        lambda: kernels.rows(x=x, out=np.empty_like(x)),
        lambda: kernels.largest(np.broadcast_to(x[:8], (1 << 45, 8))),
        lambda: kernels.matches(x),
        lambda: kernels.gram(tall),
        lambda: tall @ tall[:512].T,
        lambda: kernels.climb(x[:1]),
        lambda: kernels.climb(np.pad(x[:1], (1 << 21, 0))),  # A worker has the endless element.
        lambda: kernels.mix(x[:4]),
        lambda: kernels.counted(x[:4], 1 << 55),
    ]:
        print(seconds_to_stop(call))
        assert kernels.generated(7 << 20) == 21 << 20
    """
    seconds = list(map(float, in_new_process(path, code, threads).split()))
    assert len(seconds) == 11
    assert max(seconds) < 1


def test_a_handler_that_returns_lets_the_call_go_on(path):
    code = """
    def handler(*_):
        turns.append(int(kernels.generated(7 << 20)))
    turns, n = [], 7 << 20
    soon(handler, every=0.02)
    while len(turns) < 3:  # After a call, a handler has one turn at the most.
        turns, n = [], n * 2
        assert kernels.generated(n) == n * 3
    signal.setitimer(signal.ITIMER_REAL, 0)
    print({*turns} == {21 << 20})
    """
    assert in_new_process(path, code) == "True"


def test_a_handler_s_own_exception_comes_out_and_nothing_is_lost(path):
    code = """
    import gc, weakref
    class Late(Exception):
        pass
    def handler(*_):
        raise Late("too late")
    def size():
        return int(open("/proc/self/statm").read().split()[0]) * 4096
    references, errors, sizes = sys.getrefcount(x), [], []
    for _ in range(4):
        soon(handler)
        try:
            kernels.rows(x[::2])  # It has a result, and a dense copy of its argument.
        except Late as error:
            errors.append(weakref.ref(error))
        sizes.append(size())
    print([error() for error in errors], sys.getrefcount(x) - references, sizes[3] - sizes[1] < 1e7)
    """
    assert in_new_process(path, code) == "[None, None, None, None] 0 True"


def test_an_ignored_signal_and_another_thread_s_call_are_left_alone(path):
    code = """
    def work():
        n = 7 << 20
        while time.thread_time() < 0.4:
            n *= 2
            right.append(kernels.generated(n) == n * 3)
    right = []
    (thread := threading.Thread(target=work)).start()
    seconds_to_stop(lambda: kernels.generated(1 << 55))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    print(seconds_to_stop(work), end=" ")
    thread.join()
    print(all(right))
    """
    assert in_new_process(path, code) == "None True"


def test_the_runtime_may_start_on_any_thread(path):
    code = """
    import threading
    (thread := threading.Thread(target=pt.get_num_threads)).start()
    thread.join()
    """
    ask = "print(seconds_to_stop(lambda: kernels.generated(1 << 55)) < 1)"
    assert python(textwrap.dedent(code) + START + ask, path) == "True"


def test_ctrl_c_reaches_a_child_that_another_thread_forked(path):
    code = """
    def fork():
        if os.fork() == 0:
            os._exit(7 if seconds_to_stop(lambda: kernels.generated(1 << 55)) < 1 else 1)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    threading.Thread(target=fork).start()
    while threading.active_count() > 1:
        time.sleep(0.01)
    """
    assert in_new_process(path, code) == "7"


def test_a_handler_may_fork(path):
    code = """
    def handler(*_):
        if os.fork():
            os.wait()
            sys.exit()
    soon(handler)
    try:
        kernels.generated(1 << 55)
    except RuntimeError as error:
        print(error, kernels.generated(7 << 20) == 21 << 20)
    """
    message = "a signal handler forked during an op, which cannot go on in the child"
    assert in_new_process(path, code) == f"{message} True"


class Context2(ctypes.Structure):
    _fields_ = (
        *Context._fields_,
        ("stream", ctypes.c_void_p),
        ("device", ctypes.c_int32),
        ("stop", ctypes.c_int32),
        ("poll", ctypes.CFUNCTYPE(None, ctypes.c_void_p)),
        ("threads", ctypes.c_int32),
    )


@pytest.mark.parametrize(("version", "status", "polls"), [(1, 0, 0), (2, 8, 1)])
def test_a_c_caller_stops_a_call_through_a_context_of_version_2(path, version, status, polls):
    def poll(_):
        polled.append(caller.context.stop)
        caller.context.stop = 1

    caller, polled = Caller(path), []
    callbacks = (getattr(caller.context, name) for name in CALLBACKS)
    poll = dict(Context2._fields_)["poll"](poll)
    caller.context = Context2(version, 0, *callbacks, stop=version == 1, poll=poll)
    assert caller.call("opkiln_ops_rows_2", np.ones(4000, "f4")[::2]) == status
    assert polled.count(0) == polls
    assert caller.context.message == (b"rows: stopped by its caller" if status else None)
    assert not caller.scratch


def test_a_handler_ends_a_loop_of_launches_on_a_gpu(cuda):
    def handler(*_):
        raise TimeoutError

    op = pt.op("f32[n]")(lambda x: pt.while_loop(lambda y: y.sum() > 0, lambda y: y + y[::-1], x))
    ones = pt.asarray(np.ones(4, "f4")).to("cuda")
    op(zeros := pt.asarray(np.zeros(4, "f4")).to("cuda"))
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(TimeoutError):
            op(ones)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert op(zeros).tolist() == [0] * 4
