"""Arguments are read where they lie, by loops that follow their strides."""

import itertools

import numpy as np
import pytest
from guarded import guarded
from plans import run_on

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks, Transpose
from opkiln.codegen.kernel_ir import nodes as k

RNG = np.random.default_rng(0)


def whole(*shape):
    return guarded(RNG.integers(0, 9, shape).astype("f4"))


def check(op, *arrays):
    np.testing.assert_array_equal(op(*arrays), op.__wrapped__(*arrays), strict=True)


def orders(x):
    """Every permutation of its axes, with every choice of them reversed."""
    for axes in itertools.permutations(range(x.ndim)):
        for steps in itertools.product([1, -1], repeat=x.ndim):
            yield x.transpose(axes)[tuple(slice(None, None, step) for step in steps)]


def test_a_few_elements_are_read_in_place():
    """A copy would take 4 TiB."""
    op = pt.op("f32[n, m], i64[k]")(lambda x, i: x[i, i] + x[3, : len(i)])
    check(op, np.broadcast_to(whole(64, 1), (64, 2**34)), np.array([5, -1, 0]))


def test_a_few_elements_are_written_in_place():
    @pt.op("f32[n, m]")
    def mark(x):
        x[2, 1:4] += 1

    x = whole(50, 60).copy()
    want = x.copy()
    assert run_on(mark, x.T)[0] == []
    mark(x.T)
    mark.__wrapped__(want.T)
    np.testing.assert_array_equal(x, want)


def test_one_loop_serves_any_order_of_axes():
    op = pt.op("f32[a, b, c], f32[a, b, c]")(lambda x, y: (x * y).sum())
    x, y = whole(3, 40, 5), whole(3, 40, 5)
    for pair in zip(orders(x), orders(y), strict=True):
        check(op, *pair)
    copied, (step,) = run_on(op, *(z.transpose(2, 0, 1)[::-1] for z in (x, y)))
    (total,) = k.reductions(k.walk(step.kernel.roots))
    assert (copied, len(total.axes)) == ([], 1)
    cube = whole(6, 6, 6)
    overlapping = np.lib.stride_tricks.as_strided(cube, strides=(24, 24, 4))
    for other in [*orders(cube), overlapping, np.broadcast_to(cube[:1], cube.shape)]:
        check(op, cube, other)
        check(op, other, other)


def test_an_update_follows_memory():
    @pt.op("f32[n, m]")
    def double(x):
        x *= 2

    for x in orders(whole(30, 70).copy()):
        copied, (step,) = run_on(double, x)
        assert (copied, len(step.kernel.axes)) == ([], 1)
        want = 2 * x
        double(x)
        np.testing.assert_array_equal(x, want)


@pytest.mark.parametrize(("axis", "lanes"), [(0, None), (1, "n")])
def test_vectors_run_down_dense_columns(axis, lanes):
    op = pt.op("f32[n, m]")(lambda x: x.sum(axis))
    x = whole(50, 70).T[3:-2, 1:]
    copied, (step,) = run_on(op, x)
    across = step.best.vector_axis
    assert (copied, across and str(k.limit(across))) == ([], lanes)
    assert all(k.limit(axis).text == "n" for axis, _ in step.best.vector_loops())
    check(op, x)


def test_a_fortran_order_argument_is_transposed_tile_by_tile():
    op = pt.op("f32[n, m], f32[m]")(lambda x, y: x + y)
    x, y = whole(150, 131).T, whole(150)
    copied, (step,) = run_on(op, x, y)
    assert (copied, type(step)) == ([], Blocks)
    check(op, x, y)


@pytest.mark.parametrize("dtype", ["u1", "f2", "f4", "i8"])
@pytest.mark.parametrize(
    "function", [lambda x, i: x[:, i], lambda x, i: x[1:] + x[:-1], lambda x, i: x > x[0]]
)
def test_results_are_transposed_instead_if_that_moves_less(function, dtype):
    op = pt.op(f"{np.dtype(dtype)}[n, m], i64[k]")(function)
    for n, m in (300, 270), (9, 70), (65, 17), (257, 3):
        x, picks = guarded(whole(m, n).astype(dtype)).T, RNG.integers(-m, m, m + 1)
        check(op, x, picks)
    _, steps = run_on(op, x, picks)
    assert [isinstance(stage, Transpose) for stage in steps[-1].stages] == [False, True]


def test_big_transposed_results_are_streamed():
    op = pt.op("f32[n, n]")(lambda x: x + x.T)
    (step,) = run_on(op, x := whole(2052, 2052))[1]
    assert step.stages[-1].best.streams != 0
    check(op, x)


def test_a_copy_is_made_where_it_pays():
    op = pt.op("f32[n, m], f32[n, m], f32[m]")(lambda x, y, z: x * y + z)
    x, spaced, z = whole(64, 64), whole(64, 128)[:, ::2], whole(128)[::2]
    for y, copies in (x.T, ["y", "z"]), (spaced, ["z"]):
        assert sorted(run_on(op, x, y, z)[0]) == copies
        check(op, x, y, z)


def test_an_element_at_a_computed_index_of_a_reversed_argument():
    op, x = pt.op("i64[n]")(lambda x: x[x.argmin()] + x[x[0]]), np.arange(9)[::-1]
    assert op(x) == 0
