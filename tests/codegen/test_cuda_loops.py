"""Python's loops on a GPU: one launch for a nest, a thread for each independent step."""

import signal

import numpy as np
import pytest
from modes import CUDA_MODES, assert_same, values
from plans import on_gpu, traced

import opkiln.pytensor as pt
from opkiln.codegen.cuda.loops.launch import DeviceLoop
from opkiln.codegen.kernel_ir.plan import flattened

GPU = CUDA_MODES[-1]


def device_loops(signature, function):
    steps = flattened(on_gpu(traced(signature, function)).steps)
    return [step for step in steps if isinstance(step, DeviceLoop)]


def said(signature, function, **sizes):
    return pt.op(signature)(function).explain(target="cuda", sizes=sizes)


def launches(emulator, signature, function, *arguments):
    """Those of a call, which must give the plain function's answer."""
    call = GPU.prepare(function, signature=signature)
    emulator.reset()
    assert_same(call(*arguments), np.asarray(function(*arguments)))
    return emulator.counters().launches


def sorted_by_insertion(x):
    y = x.copy()
    for i in range(1, len(y)):
        while i > 0 and y[i - 1] > y[i]:
            y[i - 1], y[i] = y[i], y[i - 1]
            i -= 1
    return y


def modes_of_rows(starts, x):
    out = np.empty(len(starts) - 1, np.int64)
    for row in pt.prange(len(out)):
        seen = np.zeros(len(x) // 100 + 7, np.int64)
        for at in range(starts[row], starts[row + 1]):
            seen[x[at] % len(seen)] += 1
        out[row] = seen.argmax()
    return out


def test_a_sequential_nest_is_one_launch(emulated):
    """The other is the copy's."""
    assert launches(emulated, "f32[n]", sorted_by_insertion, values("f32", 90)) == 2
    assert "in order on one GPU thread, as it is not" in said("f32[n]", sorted_by_insertion)


def test_each_step_of_a_prange_has_a_thread_and_its_own_temporaries(emulated):
    starts, x = np.arange(0, 701, 5), values("i64", 700)
    assert launches(emulated, "i64[r], i64[n]", modes_of_rows, starts, x) <= 2
    text = said("i64[r], i64[n]", modes_of_rows, r=141, n=700)
    assert "GPU threads share its steps" in text
    assert "3 blocks of 64 threads" in text


def test_the_error_is_the_earliest_steps(cuda):
    """Row 3 fails only after many steps, and a later one would all but never end."""
    starts, x = np.arange(0, 701, 5), values("i64", 700)
    starts[[4, 70, 100]] = 10**15, -800, -(10**15)
    with pytest.raises(IndexError, match=r"index 700 is out of bounds .* size 700"):
        GPU.run(modes_of_rows, starts, x, signature="i64[r], i64[n]")


def test_a_false_promise_stays_in_bounds(cuda):
    def chase(links):
        for i in pt.prange(len(links)):
            while links[links[i]] > 0:
                links[links[i]] -= 1
                links[i] = links[i] // 2

    GPU.run(lambda x: (chase(x), x)[1], np.arange(200)[::-1].copy())


def test_nested_pranges_are_one_grid(cuda):
    def divisors(x):
        out = np.zeros(x.shape, np.int64)
        for i in pt.prange(x.shape[0]):
            for j in pt.prange(x.shape[1]):
                for d in range(1, x[i, j] + 1):
                    if out[i, j] < 3 and x[i, j] % d == 0:
                        out[i, j] += 1
        return out

    assert "in one grid with the outer loop's" in said("i64[n, m]", divisors)
    call = GPU.prepare(divisors, signature="i64[n, m]")
    for x in values("i64", 7, 19), values("i64", 3, 0), values("i64", 0, 3):
        assert_same(call(x), divisors(x))


def test_big_statements_get_launches_of_their_own(emulated):
    def shuffle(x, steps):
        y = x.copy()
        for _ in range(steps):
            y[:] = (y[::-1] + y[0]) % 1001
        return y

    assert launches(emulated, "i64[n], i64", shuffle, values("i64", 9), 20) == 2
    assert launches(emulated, "i64[n], i64", shuffle, values("i64", 3000), 20) > 20
    assert "on the host, which launches each statement" in said("i64[n], i64", shuffle)


def test_a_loop_that_cannot_fail_or_last_is_only_queued():
    def bubble(x):
        for i in pt.prange(len(x)):
            for j in range(1, 40):
                x[i, j - 1], x[i, j] = min(x[i, j - 1], x[i, j]), max(x[i, j - 1], x[i, j])

    (loop,) = device_loops("f32[n, 40]", bubble)
    assert not loop.is_watched


def test_a_handler_ends_a_kernel(cuda):
    def spin(x):
        for i in pt.prange(len(x)):
            while x[i, x[i, 0] % 2] > 0:
                x[i, 0] = 3 - x[i, 0]
        return x

    def handler(*_):
        raise TimeoutError

    call, zeros = GPU.prepare(spin, signature="i64[n, 2]"), np.zeros((3, 2), np.int64)
    call(zeros)
    before = signal.signal(signal.SIGALRM, handler)
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        with pytest.raises(TimeoutError):
            call(zeros + 1)
    finally:
        signal.signal(signal.SIGALRM, before)
    assert_same(call(zeros), zeros)
