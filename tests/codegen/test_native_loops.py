"""What becomes of Python's loops: sums, kernels, versions without checks, and threads."""

import numpy as np
import pytest
from modes import assert_same, values
from plans import func_of, fused, kernels, llvm, nodes, on_cpu, traced
from processes import python

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Branch, Check, Repeat, flattened


def loops(plan):
    return [step for step in flattened(plan.steps) if isinstance(step, Repeat)]


def positive_part(x):
    total = 0.0
    for i in range(1, len(x)):
        if x[i] > 2:
            total += 2 * x[i]
    return total


def smooth(x, w):
    out = np.zeros((x.shape[0], x.shape[1] - len(w) + 1), x.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            total = 0.0
            for tap in range(len(w)):
                total += x[i, j + tap] * w[tap]
            out[i, j] = total
    return out


def running(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] += y[i - 1]
    return y


def lagged(x, y, lag):
    out = x.copy()
    for i in range(1, len(x)):
        out[i] = out[i - 1] + y[i - lag]
    return out


def row_totals(starts, x):
    out = np.zeros(len(starts) - 1, x.dtype)
    for row in pt.prange(len(out)):
        seen = np.zeros(len(x) // 1000 + 1, x.dtype)
        for at in range(starts[row], starts[row + 1]):
            seen[at % len(seen)] += x[at]
        out[row] = seen.sum()
    return out


CASES = {
    positive_part: [values("f64", 70)],
    smooth: [values("f64", 3, 41), values("f64", 4)],
    running: [values("f64", 9)],
    lagged: [values("f64", 9), values("f64", 9), 3],
    row_totals: [np.array([0, 2, 2, 9]), values("f64", 9)],
}


@pytest.mark.parametrize("function", CASES, ids=lambda f: f.__name__)
def test_the_plain_functions_answer(compiled_mode, function):
    assert_same(
        compiled_mode.run(function, *CASES[function]), np.asarray(function(*CASES[function]))
    )


def test_a_conditional_accumulation_is_a_sum():
    plan = fused(traced("f64[n]", positive_part))
    assert [x.fn for x in k.reductions(nodes(plan))] == ["sum"]
    assert not loops(plan)


def test_a_nest_of_independent_steps_is_a_kernel():
    plan = fused(traced("f64[n, m], f64[t]", smooth))
    assert len(kernels(plan)[-1].axes) == 2
    assert not loops(plan)


def test_a_recurrence_stays_a_loop_and_launches_nothing():
    """The one task is the copy's."""
    assert len(loops(fused(traced("f64[n]", running)))) == 1
    assert llvm(pt.op("f64[n]")(running)).count('define internal void @"f.v3.kernel') == 1


def test_an_innermost_loop_has_a_version_without_checks():
    op, x = pt.op("f64[n], f64[m], i64")(lagged), np.arange(9.0)
    steps = flattened(on_cpu(traced("f64[n], f64[m], i64", lagged)).steps)
    (versions,) = (step for step in steps if isinstance(step, Branch) and step.may_overflow)
    counts = [sum(isinstance(x, Check) for x in flattened(side)) for side in versions.blocks()]
    assert counts[0] == 0 < counts[1]
    for lag in 0, 1, 2, 10:
        assert_same(op(x, x, lag), lagged(x, x, lag))
    for lag, index in (-1, 9), (11, -10), (3 - 2**63, 2**63 - 2):
        with pytest.raises(IndexError, match=f"index {index} is out of bounds"):
            op(x, x, lag)


def test_threads_share_a_prange_and_report_its_first_error():
    op, x = pt.op("i64[r], f64[n]")(row_totals), np.arange(100_000.0)
    starts = np.arange(0, 100_001, 5)
    assert "threads share its steps" in op.explain()
    assert '@"f.v3.steps0.task"' in llvm(op)
    assert_same(op(starts, x), x.reshape(-1, 5).sum(1))
    starts[[3000, 15_000]] = -200_000, -300_000
    with pytest.raises(IndexError, match="index -200000 is out of bounds"):
        op(starts, x)


def test_a_prange_that_carries_a_variable_says_so():
    @pt.op("f64[n]")
    def follow(x):
        last = 0.0
        for i in pt.prange(len(x)):
            x[i], last = last, x[i]

    assert "in order, as each step changes a number that the next one uses" in follow.explain()
    follow(x := np.arange(1.0, 100_001))
    assert_same(x, np.arange(100_000.0))


@pytest.mark.parametrize("loop", ["while x[0] < 1", "for _ in range(n)", "for _ in pt.prange(n)"])
def test_ctrl_c_ends_a_loop(loop, tmp_path):
    source = f"def spin(x, n):\n    {loop}:\n        x[1 + int(x[1]) % 2] = x[2] * 0.5\n"
    (tmp_path / "spin.py").write_text(f"import opkiln.pytensor as pt\n{source}")
    code = """
    import signal, spin
    op = pt.op("f64[3], i64")(spin.spin)
    op(np.ones(3), 1)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        op(np.zeros(3), 10**17)
    except KeyboardInterrupt:
        print("stopped")
    """
    assert python(code, cwd=tmp_path) == "stopped"


def test_adding_to_a_whole_view_in_a_prange_is_no_race():
    @pt.op("f64[n, k], f64[k]")
    def gather_up(rows, totals):
        view = totals[1:]
        for i in pt.prange(len(rows)):
            view += rows[i, 1:]

    assert [x.fn for x in k.reductions(nodes(fused(func_of(gather_up))))] == ["sum"]
    gather_up(np.ones((100_000, 30)), totals := np.zeros(30))
    assert totals.tolist() == [0] + [100_000] * 29
