"""What the passes of `codegen/nests/` make of loops, and that each keeps the plain answer."""

import copy
import math

import numpy as np
import pytest
from modes import assert_same
from plans import fused, kernels, nodes, traced, work_at

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Check, Conditional, Independent, Launch, Repeat, Wrap


def usual(steps):
    """The steps that run where every guard holds, but for those on a border."""
    for step in steps:
        if not (isinstance(step, Repeat) and step.is_fallback):
            yield step
            for block in step.blocks()[: 1 if getattr(step, "may_overflow", False) else None]:
                yield from usual(block)


def loops(plan):
    return [step for step in usual(plan.steps) if isinstance(step, Repeat)]


def launched(plan):
    return [x.kernel for x in usual(plan.steps) if isinstance(x, Launch) and x.kernel.axes]


def numbers(*shape):
    """Small whole ones, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(float)


def check(signature, function, *calls):
    op = pt.op(signature)(function)
    for arguments in calls:
        ours = copy.deepcopy(arguments)
        try:
            wanted = function(*arguments)
        except (IndexError, ValueError) as error:
            with pytest.raises(type(error)):
                op(*ours)
        else:
            assert_same(op(*ours), np.asarray(wanted))
            assert_same(tuple(map(np.asarray, ours)), tuple(map(np.asarray, arguments)))
    return fused(traced(signature, function))


def test_three_loops_are_a_matmul_with_no_fill():
    def product(a, b):
        c = np.zeros((a.shape[0], b.shape[1]))
        for i in range(a.shape[0]):
            for n in range(a.shape[1]):
                for j in range(b.shape[1]):
                    c[i, j] += a[i, n] * b[n, j]
        return c

    calls = [(numbers(5, n), numbers(n, 19)) for n in (0, 1, 33)]
    (kernel,) = launched(check("f64[m, k], f64[k, n]", product, *calls))
    assert [x.dot for x in k.reductions(k.walk(kernel.roots))] == [True]


def test_a_fill_stays_if_an_element_is_left_or_read():
    def all_but_last(x):
        out = np.ones(len(x))
        for i in range(len(x) - 1):
            out[i] = x[i]
        return out

    def reads_ahead(x):
        out = np.ones(len(x))
        for i in range(len(x)):
            out[i] = x[i] + out[len(x) - 1 - i]
        return out

    for function in all_but_last, reads_ahead:
        plan = check("f64[n]", function, (numbers(1),), (numbers(9),))
        assert isinstance(kernels(plan)[0].stores[0].value, k.Const)


def test_a_loop_with_an_early_exit_runs_in_each_lane():
    def halvings(x, limit):
        out = np.zeros(len(x), np.int32)
        for i in range(len(x)):
            value = x[i]
            for step in range(limit):
                value /= 2
                if abs(value) < 1:
                    out[i] = step + 1
                    break
        return out

    plan = check("f64[n], i64", halvings, *((numbers(37), n) for n in (-1, 2, 9)))
    assert any(isinstance(x, k.Loop) and x.stops for x in nodes(plan))
    assert not loops(plan)


def test_pythons_min_and_max_are_reductions_that_keep_its_answers():
    def extent(x):
        low = high = x[0]
        for value in x:
            low, high = min(low, value), max(high, value)
        return np.array([low, high])

    cases = [numbers(70), [np.nan, 1, 2], [1, np.nan, 2], [0.0, -0.0] * 40, [-0.0, 0.0] * 40]
    op = pt.op("f64[n]")(extent)
    for x in map(np.array, cases):
        assert np.asarray(op(x)).tobytes() == extent(x).tobytes()
    assert not loops(fused(traced("f64[n]", extent)))


def wrapped(x, radius):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[(i + 1) % len(x)] - x[i - 1] + x[(i - radius) % len(x)]
    return out


def clamped(x, radius):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[min(i + radius, len(x) - 1)] - x[max(i - 2, 0)]
    return out


def guarded(x, radius):
    out = np.zeros_like(x)
    for i in range(len(x)):
        if i == 0 or i == len(x) - 1:
            out[i] = 7
        elif i >= radius:
            out[i] = x[i + 1] + x[i - radius]
    return out


def windows(x, radius):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[max(i - radius, 0) : i + radius + 1].sum()
    return out


@pytest.mark.parametrize("function", [wrapped, clamped, guarded, windows], ids=lambda f: f.__name__)
def test_between_its_borders_a_stencil_is_a_plain_kernel(function):
    radii = [0, 1, 3, 50, -2, 2**40, -(2**40)]
    calls = [(numbers(n), radius) for n in (0, 1, 2, 5, 45) for radius in radii]
    plan = check("f64[n], i64", function, *calls)
    assert not loops(plan)
    assert all(x.index.depth == 0 for x in launched(plan)[-1].loads())


def test_slices_that_fit_need_no_clamps():
    def overlap_add(frames, hop, out):
        for f in range(len(frames)):
            out[f * hop : f * hop + frames.shape[1]] += frames[f]
        return out

    calls = [(numbers(4, 6), hop, numbers(20)) for hop in (0, 3, 5, -1, 2**40)]
    (loop,) = loops(check("f64[f, w], i64, f64[n]", overlap_add, *calls))
    (kernel,) = (x.kernel for x in loop.body if isinstance(x, Launch))
    assert str(k.limit(kernel.axes[0])) == "w"


def test_a_test_of_an_index_proves_its_check():
    def tally(places, counts):
        for place in places:
            at = int(place)
            if 0 <= at < len(counts):
                counts[at] += 1
        return counts

    plan = check("i32[n], f64[m]", tally, (numbers(50).astype(np.int32), numbers(4)))
    assert not any(isinstance(x, Check) for x in usual(loops(plan)))


def test_a_side_that_is_not_taken_touches_nothing():
    def far(x, counts):
        for _ in range(len(x)):
            if len(counts) > 10**9:
                counts[10**9] += 1
        return counts

    check("f64[n], f64[m]", far, (numbers(50), numbers(4)))


def swapped(x, steps):
    old, new = x.copy(), x + 1
    for _ in range(steps):
        new[1:] = old[:-1] + new[1:]
        old, new = new, old
    return old * 3 + new


def rotated(x, steps):
    before, now, after = x.copy(), x + 1, x * 2
    for _ in range(steps):
        after[1:] = now[:-1] - before[1:]
        before, now, after = now, after, before
    return before * 5 + now * 3 + after


def shifted(x, steps):
    before, now = x.copy(), x + 1
    for _ in range(steps):
        before, now = now, now[::-1] - before
    return before * 3 + now


@pytest.mark.parametrize("function", [swapped, rotated, shifted], ids=lambda f: f.__name__)
def test_arrays_that_change_names_are_not_copied(function):
    plan = check("f64[n], i64", function, *((numbers(n), t) for n in (0, 7) for t in range(6)))
    (loop,) = loops(plan)
    assert sum(len(x.kernel.stores) for x in loop.body if isinstance(x, Launch)) == 1


def triangle(x):
    total, pairs = 1.0, 3
    for i in pt.prange(1, len(x)):
        for j in range(i):
            if x[i] > x[j]:
                total -= x[j]
                pairs += 1
    return total + pairs * 1000


def profile(x):
    totals = np.ones(3)
    for i in pt.prange(len(x)):
        if x[i] > 0:
            totals += np.sort(x[:3] * x[i])
    return totals


@pytest.mark.parametrize("function", [triangle, profile], ids=lambda f: f.__name__)
def test_threads_share_a_prange_that_accumulates(function):
    plan = check("f64[n]", function, *((numbers(n),) for n in (3, 64, 65, 300)))
    assert isinstance(loops(plan)[0].order, Independent)


def test_a_total_that_a_step_reads_keeps_the_order():
    def running(x):
        total = 0.0
        for i in pt.prange(len(x)):
            total += x[i]
            x[i] = total
        return total

    plan = check("f64[n]", running, (numbers(5000),))
    assert not any(x.is_threaded for x in loops(plan))


def test_a_python_integer_cannot_overflow_between_chunks():
    @pt.op("f64[n]")
    def total(x):
        whole = 0
        for i in pt.prange(len(x)):
            whole += math.floor(x[i])
        return whole

    x = np.zeros(5000)
    x[[0, -1]] = 2.0**62, 2.0**61
    assert int(total(x)) == 3 * 2**61
    x[2500] = 2.0**62
    with pytest.raises(OverflowError):
        total(x)


def test_a_recurrence_gets_its_logarithms_in_vectors():
    def smooth(x, y):
        out, mean = np.empty_like(x), 0.0
        for i in range(len(x)):
            out[i] = mean = np.log2(x[i] * y[i]) + mean
        return out

    powers = [2 ** numbers(n) for n in (0, 1, 255, 256, 257, 600)]
    calls = [*((x, x) for x in powers), (powers[-1], powers[-2])]
    plan = check("f64[n], f64[m]", smooth, *calls)
    (ahead,) = (x for x in launched(plan) if x.stores[0].buffer.kind == "temporary")
    assert "log2" in [x.fn for x in k.walk(ahead.roots) if isinstance(x, k.Apply)]


def test_an_index_from_data_takes_one_test():
    def chase(links, steps):
        at = 0
        for _ in range(steps):
            at = links[at]
        return at

    rings = [[1, 2, 0], [-1, -3, -2], [1, 3, 0], [1, -4, 0], [2**63 - 1], [-(2**63)], []]
    plan = check("i64[n], i64", chase, *((np.array(x, np.int64), 4) for x in rings))
    assert not any("select" in str(x.index) for x in nodes(plan) if isinstance(x, k.Load))


def test_a_count_under_a_test_needs_no_branch():
    def running_mean(x):
        out, total, count = np.empty_like(x), 0.0, 1
        for i in range(len(x)):
            if x[i] > 0:
                total += x[i]
                count += 1
            out[i] = total / count
        return out

    plan = check("f64[n]", running_mean, (numbers(40),))
    assert not any(isinstance(x, Conditional) for x in usual(plan.steps))


def test_an_element_that_each_step_updates_is_loaded_once():
    def gather(starts, columns, x, y):
        for row in range(len(starts) - 1):
            for at in range(starts[row], starts[row + 1]):
                y[row] += x[columns[at]]
        return y

    columns = np.array([0, -1, 2, 1, 7])
    rows = [[0, 3, 3, 4], [0, 0, 0, 0, 0, 0], [0, 0, 0, 0, 1], [2, 5]]
    calls = [(np.array(x), columns, numbers(3), numbers(3)) for x in rows]
    inner = loops(check("i64[r], i64[z], f64[n], f64[m]", gather, *calls))[-1]
    assert "y" not in [x.buffer.name for x in inner.writes()]


def test_a_strip_with_an_odd_value_raises_at_its_step():
    def bins(x, counts):
        for value in x:
            at = math.floor(value * 0.5 + 1) + 2
            if 0 <= at < len(counts):
                counts[at] += 1
        return counts

    odd = [np.concatenate([numbers(300), [x], numbers(300)]) for x in (1, 2.0**63, np.nan)]
    plan = check("f64[n], f64[m]", bins, *((x, numbers(5)) for x in odd))
    assert launched(plan)
    assert not any(isinstance(x, Wrap) for x in usual(plan.steps))


def test_short_distances_run_across_their_results():
    def distances(x, y):
        out = np.empty((len(x), len(y)))
        for i in range(len(x)):
            for j in range(len(y)):
                out[i, j] = np.abs(x[i] - y[j]).sum()
        return out

    calls = [(numbers(9, d), numbers(m, d)) for d, m in ((5, 37), (5, 3), (0, 40), (99, 40))]
    check("f64[n, d], f64[m, d]", distances, *calls)
    _, step = work_at(pt.op("f64[n, d], f64[m, d]")(distances), n=99, m=99, d=5)
    assert step.best.vector_axis is step.kernel.axes[-1]


def test_a_kernel_leaves_huge_python_integers_to_the_fallback():
    def quantise(x):
        out = np.empty(len(x), np.int64)
        for i in range(len(x)):
            out[i] = max(int(x[i] * 0.5) + 5, 0)
        return out

    odd = [np.concatenate([numbers(40), [x]]) for x in (1, 2.0**63, np.nan)]
    assert not loops(check("f64[n]", quantise, *((x,) for x in odd)))
