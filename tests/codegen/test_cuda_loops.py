"""Python's loops on a GPU: one launch for a nest, a thread for each independent step."""

import gc
import runpy
import signal
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from folders import ROOT
from modes import CUDA_MODES, assert_same, values
from plans import on_gpu, traced
from processes import output, write_module
from random_ir import arguments, random_func

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import these_gpus
from opkiln.codegen.cuda.loops.launch import DeviceLoop
from opkiln.codegen.kernel_ir.plan import flattened
from opkiln.ir.interpreter import interpret
from opkiln.pytensor.pickles import TENSORS

GPU = CUDA_MODES[-1]


@pytest.fixture
def cuda(cuda):
    """In the emulator's usual order, threads would take the steps just as the plain loop does."""
    with cuda.configured(backwards=1) if cuda else nullcontext():
        yield cuda


def said(signature, function, **sizes):
    return pt.op(signature)(function).explain(target="cuda", sizes=sizes)


def launches(emulator, signature, function, *given):
    """Those of a call, which must give the plain function's answer."""
    call = GPU.prepare(function, signature=signature)
    emulator.reset()
    assert_same(call(*given), np.asarray(function(*given)))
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


def test_temporaries_whose_sizes_are_data_are_measured_first(emulated):
    def spreads(starts, x):
        out = np.zeros(len(starts) - 1)
        for row in pt.prange(len(out)):
            out[row] = -1
            if (count := starts[row + 1] - starts[row]) == 0:
                continue
            sums = np.zeros(count + 1)
            for n in range(count):
                sums[n + 1] = sums[n] + x[starts[row] + n]
            out[row] = np.sort(sums)[count // 2]
        return out

    signature, x = "i64[r], f64[n]", values("f64", 900)
    starts = np.sort(np.random.default_rng(0).integers(0, 900, 300))
    assert launches(emulated, signature, spreads, starts, x) <= 4
    assert "after a launch that measures" in said(signature, spreads)
    starts[[7, 200]] = 2000, 2**62
    with pytest.raises(IndexError, match="index 900 is out of bounds"):
        GPU.run(spreads, starts, x, signature=signature)


def test_the_error_is_the_earliest_steps(cuda):
    """Row 3 fails only after many steps, and later rows at once."""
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

    with cuda.configured(global_races=0) if cuda else nullcontext():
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


@pytest.mark.parametrize(
    ("statement", "is_independent"),
    [
        ("made[i, j] += made[i, 0]", True),
        ("made[i + 1, -1 - j % 2] += 1", True),
        ("made[n - i, at[i, j]] += 1", True),
        ("given[at[i, j], i] += 1", True),
        ("made[i + 1, j] += made[i, 0]", False),
        ("made[at[i, j], j] += 1", False),
        ("made[i // 2, at[i, j]] += 1", False),
        ("made.ravel()[i * m + at[i, j]] += 1", False),
        ("given[i, j] += given[j, i]", False),
        ("given[i - 1, at[i, j]] += given[-1, 0]", False),
    ],
)
def test_a_plain_range_has_threads_if_its_steps_keep_apart(statement, is_independent, tmp_path):
    source = f"""
    def f(given, at):
        n, m = at.shape
        made = np.zeros((n + 1, m))
        for i in range(n):
            for j in range(at[i, 0]):
                {statement}
        return made
    """
    function = runpy.run_path(write_module(tmp_path / "steps.py", source))["f"]
    steps = flattened(on_gpu(traced("f64[n, m], i64[n, m]", function)).steps)
    assert {x.threads != 1 for x in steps if isinstance(x, DeviceLoop)} == {is_independent}


def test_a_prange_reduces_across_threads(emulated):
    def tally(x):
        count, bins = 0, np.zeros(5, np.int64)
        for i in pt.prange(len(x)):
            for j in range(x[i, 0]):
                count += int(x[i, j] > 0)
        for i in pt.prange(len(x)):
            own = np.zeros(5, np.int64)
            own[x[i, 0] % 5] = count
            bins += own
        return bins

    assert launches(emulated, "i64[n, m]", tally, values("i64", 150, 9)) < 10
    assert said("i64[n, m]", tally).count("GPU threads share its steps") == 2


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

    steps = flattened(on_gpu(traced("f32[n, 40]", bubble)).steps)
    (loop,) = (step for step in steps if isinstance(step, DeviceLoop))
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


def test_a_list_grows_in_a_launch_for_each_doubling(emulated):
    """The variables that the thread must save are of every width."""

    def records(x):
        found, z, odd, small = [], 0j, False, np.int8(0)
        for i in range(len(x)):
            pair = x[i : i + 2] * 2
            if x[i] > 0:
                found.append(z.real + small + odd)
            else:
                for j in range(i % 3):
                    found.append(pair[-1] + j)
            z, odd, small = 0.5j * z + pair[0], not odd, small ^ np.int8(x[i])
        return np.array(found)

    assert launches(emulated, "f64[n]", records, values("f64", 600)) < 12


def test_lists_swap_and_shrink_on_the_gpu(emulated):
    def levels(links):
        depth, frontier = np.full(len(links), -1), [0]
        for level in range(len(links)):
            following = []
            while frontier:
                node = frontier.pop()
                if depth[node] < 0:
                    depth[node] = level
                    for other in links[node]:
                        following.append(other)
            frontier = following
        return depth

    links = np.random.default_rng(0).integers(0, 200, (200, 3))
    assert launches(emulated, "i64[n, k]", levels, links) < 20
    live, links[links[0, 0], 1] = emulated.counters().live_allocations, 200
    with pytest.raises(IndexError, match="index 200 is out of bounds"):
        GPU.run(levels, links, signature="i64[n, k]")
    gc.collect()
    pt.synchronize()
    assert emulated.counters().live_allocations <= live


def test_a_thread_sorts_and_searches(emulated):
    def ranks(x):
        out = np.empty((len(x), x.shape[1] + 1), np.int64)
        for i in pt.prange(len(x)):
            out[i, 1:] = order = np.argsort(x[i], kind="stable")
            out[i, 0] = np.searchsorted(x[i][order], x[i, 0], side="right")
        return out

    x = values("f32", 70, 13)
    x[::3, ::4], x[::2, 1] = np.nan, -0.0
    assert launches(emulated, "f32[n, m]", ranks, x) <= 2


def test_a_nest_deeper_than_python_allows_is_split():
    """Each axis of a statement is a loop too."""

    def descend(x, y, depth):
        while x[depth] > 0:
            x[depth] -= 1
            if depth:
                descend(x, y, depth - 1)
            else:
                y[x[0] % 2] *= 2

    text = said("i64[15], f32[2, 2, 2, 2, 2, 2, 2]", lambda x, y: descend(x, y, 14))
    assert "nested too deeply" in text


def test_random_ir(cuda, request):
    for seed in range(60) if request.config.getoption("--exhaustive") else [13]:
        func = random_func(seed)
        op = Job("random", [func], these_gpus()).load().op(func.name, TENSORS)
        for n, sizes in enumerate([(2, 2), (3, 41)]):
            given = dict(zip(func.arguments, arguments(seed + n, *sizes), strict=True))
            wanted = tuple(map(np.array, interpret(func, *given.values())))
            there = {name: GPU.put(x) for name, x in given.items()}
            assert_same(GPU.get([*op(*there.values()), *map(there.get, func.written)]), wanted)


def test_the_benchmarks_programs(cuda, request):
    sample = ["--only=sparse_matvec,spaced_peaks"] * (not request.config.getoption("--exhaustive"))
    command = [sys.executable, ROOT / "benchmarks/gpu_programs.py", "--check-only", *sample]
    lines = output(*command, **cuda.environment({}, backwards=1) if cuda else {}).splitlines()
    assert [line.split()[1] for line in lines] == ["right"] * (2 if sample else 16)
