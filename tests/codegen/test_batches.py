"""Independent rows and columns: no copies, lanes for a band of them, and threads for both axes."""

from itertools import takewhile

import numpy as np
import pytest
from modes import CUDA_MODES, assert_same
from plans import fused, kernels, on_cpu, temporaries, traced

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.loop_cost import loop_work
from opkiln.codegen.cpu.tasks import Numbers, tasks_for
from opkiln.codegen.explain.sizes import Sizes
from opkiln.codegen.kernel_ir.plan import Definition, Repeat, flattened
from opkiln.ir.batching import batched


def numbers(*shape):
    """Small whole ones, whose sums are exact in any order."""
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(float)


def plan_of(signature, function, columns):
    return fused(batched(traced(signature, function), ["x"], columns))


def has_lanes(plan):
    return any(".lane" in axis.text for kernel in kernels(plan) for axis in kernel.axes)


def check(signature, function, *calls):
    op = pt.op(signature)(function)
    for arguments in calls:
        try:
            wanted = function(*arguments)
        except (IndexError, ValueError) as error:
            with pytest.raises(type(error), match=str(error).split(" for axis")[0]):
                op(*arguments)
        else:
            assert_same(op(*arguments), wanted)
    return fused(traced(signature, function))


def positives_in_window(x, window):
    out, total, count = np.empty_like(x), 0.0, 0
    for i in range(len(x)):
        if i >= window and x[i - window] > 0:
            total, count = total - x[i - window], count - 1
        if x[i] > 0:
            total, count = total + x[i], count + 1
        out[i] = total / count if count else -1.0
    return out


def down_columns(x, window):
    out = np.empty_like(x)
    for j in pt.prange(x.shape[1]):
        out[:, j] = positives_in_window(x[:, j], window)
    return out


def along_rows(x, window):
    out = np.empty_like(x)
    for i in pt.prange(len(x)):
        out[i] = positives_in_window(x[i], window)
    return out


def group_sums(x, labels):
    out = np.empty((3, x.shape[1]))
    for j in pt.prange(x.shape[1]):
        totals = np.zeros(3)
        for i in range(len(x)):
            if x[i, j] > 0:
                totals[labels[i]] += x[i, j]
        out[:, j] = totals
    return out


@pytest.mark.parametrize("columns", [False, True])
def test_a_new_row_is_built_in_the_result(columns):
    plan = plan_of("f64[n], i64", positives_in_window, columns)
    assert not any("n" in map(str, x.shape) for x in temporaries(plan))


def test_a_row_that_reads_its_target_is_built_apart():
    def reversing(x):
        out = x.copy()
        for i in range(len(x)):
            row = np.zeros(x.shape[1])
            for j in range(len(row)):
                row[j] = out[i, -1 - j] + row[j - 1]
            out[i] = row
        return out

    check("f64[m, n]", reversing, (numbers(3, 5),))


def test_columns_go_across_lanes():
    calls = [(numbers(n, m), w) for n, m, w in [(30, 3, 4), (30, 75, 4), (5, 9, 7), (0, 9, 1)]]
    assert has_lanes(check("f64[n, m], i64", down_columns, *calls, (numbers(4, 9), -1)))


def test_many_long_rows_go_across_lanes():
    shapes = [(3, 70, 4), (131, 70, 4), (131, 64, 99), (131, 9, 2), (131, 70, -1)]
    plan = check("f64[m, n], i64", along_rows, *((numbers(m, n), w) for m, n, w in shapes))
    assert any(kernel.stores_at_steps() for kernel in kernels(plan))


def test_rows_that_only_carry_a_choice_have_no_lanes():
    def last_positive(x):
        out, last = np.empty_like(x), 0.0
        for i in range(len(x)):
            out[i] = last = x[i] if x[i] > 0 else last
        return out

    assert not has_lanes(plan_of("f64[n]", last_positive, columns=False))
    assert has_lanes(plan_of("f64[n]", last_positive, columns=True))


def test_a_check_in_a_varying_branch_raises_only_where_the_branch_is_taken():
    x, labels = numbers(4, 40), np.array([2, 7, -1, 5])
    x[[1, 3]] = 0
    first, second = x.copy(), x.copy()
    first[1, 9] = second[1, 9] = second[3, 2] = 1
    calls = [(x, labels % 3), (x, labels), (first, labels), (second, labels)]
    assert has_lanes(check("f64[n, m], i64[n]", group_sums, *calls))


def test_a_check_of_data_raises_for_the_first_column():
    def checked(x):
        out = np.empty_like(x)
        for j in pt.prange(x.shape[1]):
            total = 0.0
            for i in range(len(x)):
                total += x[i, j]
                if total > 50:
                    raise ValueError(f"column {j} overflows")
                out[i, j] = total
        return out

    x = numbers(3, 40)
    bad = x.copy()
    bad[0, 9] = bad[2, 4] = 99
    assert has_lanes(check("f64[n, m]", checked, (x,), (bad,)))


def test_columns_with_indices_of_their_own_have_no_lanes():
    def histogram(x):
        counts = np.zeros(4)
        for value in x:
            counts[int(value)] += 1
        return counts

    assert not has_lanes(plan_of("f64[n]", histogram, columns=True))


def test_an_elementwise_core_is_one_kernel_in_the_order_of_memory():
    (kernel,) = kernels(plan_of("f64[n]", lambda x: 2 * x, columns=True))
    assert [str(axis.limit) for axis in kernel.axes] == ["batch0", "n", "batch1"]


def test_a_loop_that_is_split_at_its_borders_counts_toward_threads():
    plan = on_cpu(traced("f64[m, n], i64", along_rows))
    steps = list(flattened(plan.steps))
    loop = next(x for x in steps if isinstance(x, Repeat))
    named = [
        x.symbol for x in takewhile(lambda x: x is not loop, steps) if isinstance(x, Definition)
    ]
    work = loop_work(loop, [*plan.arguments[0].shape, *named])
    sizes = Sizes(plan, {"m": 8, "n": 1 << 20})
    list(sizes.work_in(plan.steps))
    assert tasks_for(work, Numbers(sizes)) > 100


def test_threads_share_both_of_two_pranges():
    def nested(x, bad):
        out = np.empty_like(x)
        for i in pt.prange(x.shape[0]):
            for j in pt.prange(x.shape[1]):
                if i * x.shape[1] + j >= bad:
                    raise ValueError(f"row {i}, {j} is bad")
                out[i, j] = np.sort(x[i, j])
        return out

    shapes = (1, 50, 4000), (3, 17, 4000), (50, 1, 4000), (2, 0, 4)
    calls = [(numbers(*shape), bad) for shape in shapes for bad in (20, 99)]
    check("f64[a, b, n], i64", nested, *calls)


@pytest.mark.parametrize("function", [along_rows, down_columns])
def test_on_cuda(cuda, function):
    call = CUDA_MODES[-1].prepare(function, signature="f64[m, n], i64")
    assert_same(call(numbers(7, 9), 3), function(numbers(7, 9), 3))
