"""scan, fori_loop and while_loop."""

import re
from collections import namedtuple
from functools import partial

import numpy as np
import pytest
from loop_cases import CASES, REFERENCE
from modes import assert_same, signature_of, values
from plans import fused, kernels

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir.kernel import Recurrence
from opkiln.codegen.kernel_ir.plan import Launch, Repeat, flattened
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir


def traced(function, signature):
    (func,) = pt.op(signature)(function).__opkiln_ir__("f")
    return func


def host_loops(plan):
    """Those that do more than check sizes."""
    return [step for step in flattened(plan.steps) if isinstance(step, Repeat) and step.shared]


@pytest.fixture
def on_cuda_if_exhaustive(mode, request):
    if mode.device == "cuda" and not request.config.getoption("--exhaustive"):
        pytest.skip("it compiles many CUDA kernels")


many_kernels = pytest.mark.usefixtures("on_cuda_if_exhaustive")


@pytest.mark.parametrize("name", CASES)
def test_a_loop_gives_what_numpy_does(mode, name, request):
    if str(mode) == "static" and len(name) % 9 and not request.config.getoption("--exhaustive"):
        pytest.skip("a sample is enough with static sizes")
    function, arguments, _ = CASES[name]
    kept = [np.copy(x) for x in arguments]
    assert_same(mode.run(partial(function, mode.xp), *arguments), function(REFERENCE, *arguments))
    assert_same(arguments, tuple(kept), "the arguments")


@pytest.mark.parametrize("name", CASES)
def test_the_text_the_interpreter_and_the_form(name):
    function, arguments, refusal = CASES[name]
    text = print_ir([traced(partial(function, pt), signature_of(arguments, symbolic=True))])
    (func,) = parse_ir(text)
    assert print_ir([func]) == text
    wanted = function(REFERENCE, *arguments)
    assert_same(interpret(func, *arguments), wanted if isinstance(wanted, tuple) else (wanted,))
    loops = host_loops(plan := fused(func))
    if refusal:
        assert refusal in loops[0].shared[0].reason
    else:
        assert not loops
        assert any(isinstance(kernel.kind, Recurrence) for kernel in kernels(plan))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scan_at_sizes_around_vectors_bands_and_strips(axis):
    def step(carry, x):
        total, flag, count = carry
        return (total + x, flag ^ (x > 0), count + 1), (total - x, flag)

    def function(xp, x):
        zeros = xp.zeros(x.shape[1 - axis], x.dtype)
        carry, ys = xp.scan(step, (zeros, zeros > 0, 0), x, axis)
        return *carry, *ys

    compiled = pt.op("f32[n, m]")(partial(function, pt))
    for shape in [(1, 1), (31, 7), (32, 8), (33, 9), (70, 33), (3, 64), (300, 131), (40, 40_000)]:
        x = values("f32", *shape[:: -1 if axis else 1])
        for view in (x, x[::-1], np.pad(x, 3)[3:-3, 3:-3]):
            assert_same(compiled(view), function(REFERENCE, view), shape)


def test_a_result_too_big_for_the_cache():
    x = values("f32", 3100, 1031)
    sums = pt.op("f32[n, m]")(lambda x: pt.scan(lambda c, row: (c + row,) * 2, x[0] * 0, x)[1])
    assert_same(sums(x), x.cumsum(0), zero_signs=False)


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_a_scan_of_nothing(mode, shape):
    def function(x, table):
        def step(c, row):
            return c + 1, (pt.stack([table[c - 9] + row] * 2), row.sum() > 0)

        carry, ys = pt.scan(step, pt.zeros_like(x.sum(0)), x)
        return carry, *ys

    n, m = shape
    wanted = np.full(m, n), np.zeros((n, 2, m), int), np.zeros(n, bool)
    assert_same(mode.run(function, values("i64", n, m), values("i64", 5)), wanted)


def run_to_zero(table, start):
    """Each element walks along the table. One that has reached the end must not look there."""
    return pt.while_loop(lambda i: i < table.shape[0], lambda i: i + table[i], start)


def run_past_the_end(table, start):
    """With clamped indices and no check, this would never end."""
    return pt.while_loop(lambda i: table[i] > 0, lambda i: i + 1, start)


@many_kernels
def test_only_running_elements_raise(mode):
    table, start = np.arange(1, 7), np.array([0, 6, 5, 99, 2] * 7)
    walk = mode.prepare(run_to_zero, table, start)
    assert_same(walk(table, start), np.array([7, 6, 11, 99, 11] * 7))
    with pytest.raises(IndexError, match="index -9 is out of bounds for axis 0 with size 6"):
        walk(table, np.where(np.arange(35) == 33, -9, start))
    with pytest.raises(IndexError, match="index 6 is out of bounds"):
        mode.run(run_past_the_end, table, start % 6)


@many_kernels
def test_only_running_elements_raise_in_a_host_loop(mode):
    def function(x):
        return pt.while_loop(lambda s: s[:, 0] >= 0, lambda s: s - (2**s).max(1)[:, None], x)

    x = np.tile(np.array([[1], [-5], [0]]), 20)
    compiled = mode.prepare(function, x)
    assert_same(compiled(x), np.tile(np.array([[-1], [-5], [-1]]), 20))
    x[2, 7] = -1
    with pytest.raises(ValueError, match="negative integer powers"):
        compiled(x)


def test_a_finished_element_does_not_run_an_inner_loop(mode):
    def function(x):
        def down_to_zero(s):  # For a negative element, this would take 2**64 steps.
            return pt.while_loop(lambda t: t != 0, lambda t: t - 1, s) - 1

        return pt.while_loop(lambda s: s > 0, down_to_zero, x)

    x = values("i64", 37)
    assert_same(mode.run(function, x), np.where(x > 0, -1, x))


def test_sizes_are_checked_only_for_steps_that_run():
    @pt.op("f32[n], f32[m], i64")
    def added(x, y, count):
        return pt.fori_loop(0, count, lambda i, s: s + y[i], x)

    @pt.op("f32[n], f32[m]")
    def raised(x, y):
        return pt.while_loop(lambda s: s < 0, lambda s: s + y[2], x)

    x, y = np.float32([1, -2]), np.float32([1, 2, 3])
    assert_same(added(x, y, 3), x + 6)
    assert_same(added(x, y[:0], -1), x)
    assert_same(raised(x, y), np.float32([1, 1]))
    assert_same(raised(abs(x), y[:0]), abs(x))
    with pytest.raises(IndexError, match="index 3 is out of bounds for axis 0 with size 3"):
        added(x, y, 2**62)
    with pytest.raises(IndexError, match="index 2 is out of bounds for axis 0 with size 2"):
        raised(x, y[:2])


@pytest.mark.parametrize(
    "loop",
    [
        lambda x, n: pt.fori_loop(0, n, lambda i, s: s + x[i + 2], x),
        lambda x, n: pt.while_loop(lambda s: s < n, lambda s: s + x[2], x),
        lambda x, n: pt.fori_loop(
            0, n + 1, lambda i, s: pt.fori_loop(0, i, lambda *_: x[[2, 0]], s), x
        ),
    ],
)
def test_an_index_that_is_never_in_bounds_raises_only_if_a_step_runs(loop):
    x = np.float32([0, 5])
    for way in pt.op("f32[2], i64")(loop), loop:
        assert_same(np.asarray(way(pt.asarray(x), 0)), x)
        with pytest.raises(IndexError, match="out of bounds for axis 0 with size 2"):
            way(pt.asarray(x), 1)


def test_a_trace_raises_for_a_step_that_must_run_and_for_the_users_own_index():
    with pytest.raises(IndexError, match=r"test_loops.py:\d+.*index 2 is out of bounds"):
        traced(lambda x: pt.fori_loop(0, 1, lambda i, s: s + x[2], x), "f32[2]")
    with pytest.raises(IndexError, match="list index out of range"):
        traced(lambda x, n: pt.fori_loop(0, n, lambda i, s: [s].copy()[1], x), "f32[2], i64")


def test_a_host_loop_writes_its_state_in_place():
    def body(i, out):
        out[i] = out[i - 1] + out[i - 2]
        return out

    func = traced(lambda x: pt.fori_loop(2, x.shape[0], body, x), "i64[n]")
    (loop,) = host_loops(fused(func))
    assert not any(step.kernel.axes for step in loop.body if isinstance(step, Launch))


@pytest.mark.parametrize("stack", [False, True], ids=["assigned", "stacked"])
def test_a_short_axis_of_a_state_stays_in_registers(compiled_mode, stack):
    def function(xp, x):
        def step(z, row):
            y = row + z[:, 0] - (z @ np.float32([1, 2, -1])) % 5
            if stack:
                return xp.stack([z[:, 1], z[:, 2], y], axis=1), y
            z[:, :2] = z[:, 1:].copy()
            z[:, 2] = y
            return z, y

        return xp.scan(step, xp.zeros((x.shape[1], 3), x.dtype), x)

    x = values("f32", 7, 21)
    assert len(kernels(fused(traced(partial(function, pt), "f32[t, n]")))) == 1
    assert_same(compiled_mode.run(partial(function, pt), x), function(REFERENCE, x))


def test_states_keep_their_form_and_share_no_memory():
    Point = namedtuple("Point", ["x", "y"])
    x = pt.ones(3)

    def body(i, state):
        state[0].x[i] = 5
        return Point(state[0].y, x), None, 7

    point, nothing, number = pt.fori_loop(0, 3, body, (Point(x, x), None, np.int8(0)))
    assert (type(point), nothing, number.dtype, int(number)) == (Point, None, np.int8, 7)
    point.y[0] = 2
    assert_same((np.asarray(x), np.asarray(point.x)), (np.ones(3), np.ones(3)))


MISUSES = {
    "pt.fori_loop(0, 3, lambda i, s: s.sum(0), x)": "the state changes shape from (4, 2) to (2,)",
    "pt.fori_loop(0, 3, lambda i, s: s + x, 0.0)": "the state changes shape from () to (4, 2)",
    "pt.fori_loop(0, 3, lambda i, s: (x, s[1] / 2), (x, 1))": "state[1] changes dtype from i64",
    "pt.fori_loop(0, 3, lambda i, s: x, (x, x))": "(a tensor, a tensor), but a step gives a tensor",
    "pt.fori_loop(0, 3, lambda i, s: None, x)": "the state is a tensor, but a step gives None",
    "pt.fori_loop(0, 3, lambda i, s: s, {'x': x})": "a tensor or a tuple of them, got dict",
    "pt.fori_loop(0, x[0], lambda i, s: s, x)": "stop must be one integer, got f32[2]",
    "pt.fori_loop(0.5, 3, lambda i, s: s, x)": "start must be one integer, got 0.5",
    "pt.scan(lambda c, row: c + row, x[0], x)": "step must return (carry, y), got a tensor",
    "pt.scan(lambda c, row: (c, c), 0, x, axis=2)": "axis 2 is out of bounds",
    "pt.scan(lambda c, row: (c, c), 0, x, axis=1)": "axis 1 is out of bounds",
    "pt.scan(lambda c, row: (c, c), 0, (x, x.T))": "xs have sizes 4 and 2 along axis 0",
    "pt.scan(lambda c, row: (c, c), 0, None)": "at least one tensor in xs",
    "pt.while_loop(lambda s: s, lambda s: s, x)": "cond must return bool, got f32",
    "pt.while_loop(lambda s: None, lambda s: s, x)": "cond must return one bool tensor, got None",
    "pt.while_loop(lambda s: s[0] > 0, lambda s: s, x)": "(2,) must be a prefix of the shape",
    "pt.while_loop(lambda s: s[0] > 0, lambda s: s, (x, 0))": "the shape () of state[1]",
}


@pytest.mark.parametrize("code", MISUSES)
def test_a_misuse_is_named_at_the_users_line(code):
    function, x = eval(compile(f"\nlambda x: {code}", "user.py", "eval")), values("f32", 4, 2)
    with pytest.raises((TypeError, ValueError), match=re.escape(MISUSES[code])) as eager:
        function(pt.asarray(x))
    with pytest.raises(eager.type, match=rf"^user\.py:2:.*{re.escape(MISUSES[code])}"):
        traced(function, "f32[4, 2]")


def test_what_only_a_trace_must_refuse():
    def leaks(x):
        seen = []
        pt.fori_loop(0, 3, lambda i, s: seen.append(s + 1) or s, x)
        return seen[0]

    def leaks_its_index(x):
        seen = []
        pt.fori_loop(0, 3, lambda i, s: seen.append(i) or s, x)
        return x[seen[0]]

    def writes_outside(x):
        y = x.copy()
        return pt.while_loop(lambda s: s > 0, lambda s: y.fill(0) or s - 1, x)

    for function in (leaks, leaks_its_index):
        with pytest.raises(TypeError, match="is used after the loop; make it part of the state"):
            traced(function, "f32[n]")
    with pytest.raises(TypeError, match="cannot write to a tensor from outside it"):
        traced(writes_outside, "f32[n]")
    with pytest.raises(ValueError, match="whose shape may change from step to step"):
        traced(lambda x: pt.scan(lambda c, row: (c, row[row > 0]), 0, x), "f32[n, m]")


@many_kernels
def test_a_state_whose_shape_depends_on_data_is_checked_at_the_call(mode):
    x = np.arange(4.0)
    shrunk = mode.prepare(lambda x: pt.fori_loop(0, 2, lambda i, s: s[s > 0] - 1, x), x)
    assert_same(shrunk(x + 2), x)
    with pytest.raises(ValueError, match=r"changes shape from \(4,\) to \(3,\)"):
        shrunk(x + 1)


def test_the_argmax_of_one_element_in_a_loop():
    @pt.op("f32[1], i64")
    def steps(x, most):
        def step(state):
            return state[0] + 1 + state[1].argmax(), state[1] * 2

        return pt.while_loop(lambda state: state[0] < most, step, (pt.zeros((), "i8"), x))

    assert [x.tolist() for x in steps(np.ones(1, "f4"), 3)] == [3, [8]]
