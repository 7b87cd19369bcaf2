"""The native runtime: memory, references, threads and forks."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from processes import build, python, write_module

import opkiln.pytensor as pt

SOURCE = """
scale = pt.op("f32[n], f32")(lambda x, factor: x * factor)
repeat = pt.op("f32[1], i64")(lambda x, n: (x + 1, pt.expand(x, (n,))))
pick = pt.op("f32[n], i64[m]")(lambda x, rows: (x * 2, x[rows], x[x > 0]))

@pt.op("f32[n, m]")
def summary(x):
    return x.sum(), x.sum(axis=0), x.argmax(), pt.softmax(x), x[x > 1], x[:64] @ x[:64].T
"""
START = """
kernels = pt.load(sys.argv[1])
big = np.ones(1 << 21, np.float32)
def threads():
    return len(os.listdir("/proc/self/task"))
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return build(write_module(tmp_path_factory.mktemp("runtime") / "ops.py", SOURCE))


@pytest.fixture(scope="module")
def kernels(path):
    return pt.load(path)


def in_new_process(path, code, threads=3):
    lines = (line.removeprefix(" " * 4) for line in code.splitlines())
    return python(START + "\n".join(lines), path, OPKILN_NUM_THREADS=threads)


def test_a_call_works_after_one_that_had_no_memory(kernels):
    x = np.float32([7])
    with pytest.raises(MemoryError, match=f"cannot allocate {2**60} bytes for a tensor of shape"):
        kernels.repeat(x, 2**58)
    with pytest.raises(ValueError, match="too big"):
        kernels.repeat(x, 2**62)
    with pytest.raises(MemoryError):
        kernels.scale(np.broadcast_to(x, 2**58), 2)
    assert kernels.repeat(x, 2)[1].tolist() == [7, 7]
    assert np._core.multiarray.get_handler_name() == "default_allocator"


def test_kept_blocks_are_given_up_before_memory_runs_out(path):
    code = """
    import resource
    x = np.float32([7])
    kernels.repeat(x, 25 << 20)
    used = int(open("/proc/self/statm").read().split()[0]) * 4096
    resource.setrlimit(resource.RLIMIT_AS, (used + (40 << 20), -1))
    print(kernels.repeat(x, 30 << 20)[1][-1])
    """
    assert in_new_process(path, code, threads=1) == "7.0"


def test_calls_leak_no_references_or_objects(kernels):
    x, rows, out, factor = np.ones(4, "f4"), np.array([0]), np.ones(4, "f4"), float("1.5")
    t, bad_rows = pt.asarray(x), rows + 9
    good = [
        lambda: kernels.scale(x, factor),
        lambda: kernels.scale(t, factor=factor, out=out),
        lambda: kernels.pick(t, rows),
        lambda: (t + t, t * factor, t.sum()),
    ]
    bad = [
        lambda: kernels.scale(rows, factor),
        lambda: kernels.scale(x, 10**400),
        lambda: kernels.scale(x, factor, out=rows),
        lambda: kernels.pick(x, bad_rows),
        lambda: kernels.repeat(x[:1], 2**58),
    ]
    watched = [x, rows, out, factor, t, pt.Tensor]
    shared = [None, NotImplemented, x.dtype, rows.dtype]  # The whole process refers to these.

    def state_after(rounds):
        for _ in range(rounds):
            for call in good:
                call()
            for call in bad:
                with pytest.raises((TypeError, ValueError, IndexError, OverflowError, MemoryError)):
                    call()
        gc.collect()
        counts = (np.array([*map(sys.getrefcount, each)]) for each in (watched, shared))
        return *counts, sys.getallocatedblocks()

    before, after = state_after(20), state_after(500)
    assert after[0].tolist() == before[0].tolist()
    assert abs(after[1] - before[1]).max() < 250
    assert after[2] - before[2] < 250


def test_calls_leak_no_native_memory(path):
    code = """
    def size_after(rounds):
        for n in range(rounds):
            kernels.pick(big[: 200_000 + n % 7 * 50_000 : 2], np.array([0]))
            try:
                kernels.pick(big[:500_000:2], np.array([1 << 30]))
            except IndexError:
                pass
        return int(open("/proc/self/statm").read().split()[0]) * 4096
    before = size_after(20)
    print(size_after(300) - before)
    """
    assert int(in_new_process(path, code, threads=1)) < 20 << 20


def test_a_big_result_is_an_ordinary_array(kernels):
    x = np.arange(100_000, dtype=np.float32)
    tracemalloc.start()
    y = kernels.scale(x, 2)
    counted, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert counted >= y.nbytes
    assert (y.flags.owndata, y.ctypes.data % 64) == (True, 0)
    y.resize(300_000, refcheck=False)
    np.testing.assert_array_equal(y, np.pad(x * 2, (0, 200_000)))
    y.resize(3, refcheck=False)
    assert y.tolist() == [0, 2, 4]


def test_live_results_never_share_a_block(kernels):
    x, live = np.ones(50_000, np.float32), {}
    for n in range(200):
        live[n * n % 37] = n, kernels.scale(x, n)
    assert all((y == n).all() for n, y in live.values())


def test_many_python_threads(kernels):
    fresh = pt.op("f32[n], f32")(lambda x, factor: x * factor)

    def work(n):
        x = np.full(10 if n % 3 else 1 << 19, n, np.float32)
        results = (kernels.scale(x, 2), fresh(x, 2), (pt.asarray(x) * 2).numpy())
        return all((y == 2 * n).all() for y in results)

    fresh.ir()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(300)))


def test_bits_do_not_depend_on_the_number_of_threads(path):
    code = """
    import hashlib
    x = np.random.default_rng(0).standard_normal((3001, 701), np.float32)
    t = pt.asarray(x)
    results = [*kernels.summary(x), t.sum(), t.sum(axis=0), pt.exp(t)]
    print(threads(), hashlib.sha256(b"".join(np.asarray(y).tobytes() for y in results)).hexdigest())
    """
    counts, digests = zip(*(in_new_process(path, code, n).split() for n in (1, 2, 7)), strict=True)
    assert counts == ("1", "2", "7")
    assert len(set(digests)) == 1


def test_small_work_starts_no_threads(path):
    assert in_new_process(path, "kernels.scale(big[:100], 2); print(threads())") == "1"


def test_a_forked_child_has_threads_and_a_compiler_of_its_own(path, tmp_path, monkeypatch):
    monkeypatch.setenv("OPKILN_CACHE_DIR", str(tmp_path))
    code = """
    import threading
    def shifted(k):
        return pt.op("f32[n]")(lambda x: x + k)(big)[-1]
    def keep_the_pool_busy():
        while busy:
            kernels.scale(big, 2)
    shifted(1)
    busy = True
    (thread := threading.Thread(target=keep_the_pool_busy)).start()
    for n in range(5):
        if os.fork() == 0:
            right = (kernels.scale(big, 3) == 3).all() and threads() == 3
            os._exit(0 if right and (n or shifted(2) == 3) else 1)
        print(os.wait()[1], end=" ", flush=True)
    busy = False
    print(shifted(3))
    """
    assert in_new_process(path, code) == "0 0 0 0 0 4.0"


def test_workers_round_as_the_caller_does(path):
    code = """
    import ctypes
    x = big * np.float32(1 + 2**-23)
    for mode in (0, 0x800, 0):  # to nearest, upward, to nearest
        ctypes.CDLL("libm.so.6").fesetround(mode)
        results = [kernels.scale(x, 1 + 2**-23).view("i4") for _ in range(20)]
        print(*{int(end) & 7 for y in results for end in (y.min(), y.max())}, end=" ")
    """
    assert in_new_process(path, code) == "2 3 2"


def test_workers_leave_signals_to_the_application(path):
    code = """
    import signal
    kernels.scale(big, 2)
    for task in sorted(os.listdir("/proc/self/task"), key=lambda task: int(task) != os.getpid()):
        blocked = open(f"/proc/self/task/{task}/status").read().split("SigBlk:")[1].split()[0]
        print(int(blocked, 16) >> signal.SIGINT - 1 & 1, end=" ")
    """
    assert in_new_process(path, code) == "0 1 1"
