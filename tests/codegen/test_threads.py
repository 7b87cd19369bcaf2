"""The number of threads, the GIL, and leaving Python while kernels run."""

import sys
import textwrap
import threading

import numpy as np
import pytest
from processes import python, run
from test_signals import build_for_this_cpu

import opkiln.pytensor as pt

SOURCE = """
scale = pt.op("f32[n], f32")(lambda x, factor: x * factor)
pick = pt.op("f32[n], i64[m]")(lambda x, rows: (x[rows], x[x > 0]))
generated = pt.op("i64")(lambda n: pt.sum(pt.arange(n) % 7))
"""
START = """
import threading, time
kernels = pt.load(sys.argv[1])
big = np.ones(1 << 21, np.float32)
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build_for_this_cpu(tmp_path_factory.mktemp("threads"), SOURCE)


def in_new_process(path, code, **settings):
    return python(START + textwrap.dedent(code), path, **settings)


def test_workers_beyond_the_limit_never_run(path):
    code = """
    def clocks():
        "Each worker's nanoseconds on a core, through the clock that Linux has for each thread."
        workers = {*map(int, os.listdir("/proc/self/task"))} - {os.getpid()}
        return {worker: time.clock_gettime_ns(~worker << 3 | 6) for worker in workers}
    def all_asleep():
        states = (open(f"/proc/self/task/{worker}/stat").read() for worker in clocks())
        return all(state.rpartition(")")[2].split()[0] == "S" for state in states)
    def work():
        assert kernels.generated(7 << 22) == 21 << 22
        while not (all_asleep() and all_asleep()):
            time.sleep(0.001)
    for threads in 4, 2, 1, 3, 6, 1:
        pt.set_num_threads(threads)
        work()
        before = clocks()
        work()
        print(pt.get_num_threads(), sum(t > before[w] for w, t in clocks().items()), end=", ")
    print(len(clocks()))
    """
    assert in_new_process(path, code) == "4 3, 2 1, 1 0, 3 2, 6 5, 1 0, 5"


def test_the_limit_may_change_while_calls_run(path):
    kernels, x, before = pt.load(path), np.ones(1 << 19, np.float32), pt.get_num_threads()
    right = []
    thread = threading.Thread(
        target=lambda: right.extend((kernels.scale(x, n) == n).all() for n in range(300))
    )
    thread.start()
    while thread.is_alive():
        pt.set_num_threads(len(right) % 5 + 1)
        thread.join(0.0005)
    pt.set_num_threads(before)
    assert right == [True] * 300


@pytest.mark.parametrize(
    ("n", "error"), [(0, ValueError), (-1, ValueError), (1025, ValueError), (2.0, TypeError)]
)
def test_a_bad_limit_changes_nothing(n, error):
    before = pt.get_num_threads()
    with pytest.raises(error, match=r"must be from 1 to 1024|integer"):
        pt.set_num_threads(n)
    assert pt.get_num_threads() == before


def test_a_forked_child_keeps_the_limit_and_may_raise_it(path):
    code = """
    kernels.scale(big, 2)
    pt.set_num_threads(2)
    kernels.scale(big, 2)
    if os.fork() == 0:
        for threads in pt.get_num_threads(), 5:
            pt.set_num_threads(threads)
            print(kernels.scale(big, 2).min(), len(os.listdir("/proc/self/task")), end=" ")
    else:
        os.wait()
    """
    assert in_new_process(path, code, OPKILN_NUM_THREADS=4) == "2.0 2 2.0 5"


@pytest.mark.parametrize("first", ["threadpoolctl", "opkiln.pytensor"])
def test_threadpoolctl(first):
    pytest.importorskip("threadpoolctl")
    code = f"""if True:
    import importlib.util, {first}
    assert importlib.util.find_spec("threadpoolctl")
    import opkiln.pytensor as pt, threadpoolctl
    with threadpoolctl.threadpool_limits(2):
        print(pt.get_num_threads())
        with threadpoolctl.threadpool_limits(1, user_api="blas"):
            print(pt.get_num_threads())
    (info,) = (x for x in threadpoolctl.threadpool_info() if x["user_api"] == "opkiln")
    print(info["num_threads"], info["version"], type(threadpoolctl.__loader__).__name__)
    """
    done = run(sys.executable, "-c", code, OPKILN_NUM_THREADS=3)
    assert (done.stderr, done.stdout) == ("", f"2\n2\n3 {pt.__version__} SourceFileLoader\n")


@pytest.mark.parametrize("threads", [1, 3])
def test_python_exits_with_daemon_threads_in_kernels(path, threads):
    """That the main thread gets so far shows, too, that those calls have released the GIL."""
    code = """
    def forever(call):
        started.release()
        while True:
            call()
    class SlowExit:
        def __del__(self, sleep=time.sleep):
            sleep(0.25)  # Long enough for every thread to poll while Python is finalising.
    slow, started, t = SlowExit(), threading.Semaphore(0), pt.asarray(big)
    for call in [
        lambda: kernels.generated(1 << 55),
        lambda: kernels.generated(1 << 55),
        lambda: kernels.pick(big, np.arange(9)),
        lambda: pt.exp(t + t),
    ]:
        threading.Thread(target=forever, args=(call,), daemon=True).start()
        started.acquire()
    time.sleep(0.05)
    print(kernels.scale(big, 2).min())
    """
    assert in_new_process(path, code, OPKILN_NUM_THREADS=threads) == "2.0"


def test_a_thread_with_a_small_stack(path):
    code = """
    def work():
        t = pt.asarray(big[:360_000].reshape(600, 600))
        mixed = t.T + t.astype(pt.complex128)[::-1]
        print(kernels.pick(big[::2], np.array([0]))[1].size, mixed.sum(), pt.sort(t @ t).min())
    threading.stack_size(128 << 10)
    threading.Thread(target=work).start()
    """
    assert in_new_process(path, code) == "1048576 (720000+0j) 600.0"


def test_a_million_calls_leak_nothing(path, request):
    """A fifth of them fail. The calls that go through Python are extra, and in CI they are few."""
    code = """
    import ctypes, gc
    class Info(ctypes.Structure):
        _fields_ = [(f"field{n}", ctypes.c_size_t) for n in range(10)]
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = Info
    x, rows, out = np.ones(80, "f4"), np.array([0]), np.ones(80, "f4")
    t, strided, bad_rows, factor = pt.asarray(x), x[::2], rows + 99, float("1.5")
    native = [
        lambda: kernels.scale(x, factor),
        lambda: kernels.scale(strided, factor),
        lambda: kernels.pick(t, rows),
        lambda: t + t,
        lambda: kernels.pick(strided, bad_rows),
    ]
    general = [
        lambda: kernels.scale(t, factor=factor, out=out),
        lambda: kernels.scale(rows, factor),
        lambda: kernels.scale(x, factor, out=rows),
        lambda: t * factor,
    ]
    def state_after(rounds, share):
        failures = 0
        for calls, count in (native, rounds), (general, rounds // share):
            for call in calls:
                for _ in range(count):
                    try:
                        call()
                    except (IndexError, TypeError, ValueError):
                        failures += 1
        assert failures == rounds + 2 * (rounds // share)
        gc.collect()
        watched, info = [x, rows, out, t, factor, x.dtype, pt.Tensor, IndexError], mallinfo()
        return info.field4 + info.field7, sys.getallocatedblocks(), *map(sys.getrefcount, watched)
    before, after = state_after(1000, 1), state_after(200_000, int(os.environ["SHARE"]))
    print(*(y - x for x, y in zip(before, after)))
    """
    share = 1 if request.config.getoption("--exhaustive") else 40
    grown = list(map(int, in_new_process(path, code, SHARE=share).split()))
    assert grown[0] < 20_000, "bytes from malloc"
    assert grown[1] < 100, "Python's blocks"
    assert not any(grown[2:]), "references"
