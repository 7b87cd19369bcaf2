"""Functions whose cost depends on the algorithm: they must be right, and take the cheap way."""

import numpy as np
import pytest
from plans import func_of, fused, nodes, temporaries, work_at

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir.nodes import Load, Reduce
from opkiln.codegen.kernel_ir.plan import Conditional, flattened
from opkiln.ir.expr import product

RNG = np.random.default_rng(0)


def test_a_chain_that_ends_in_a_vector_makes_no_matrix():
    op = pt.op("f64[i, j], f64[j, k], f64[k]")(lambda *xs: np.einsum("ij,jk,k->i", *xs))
    plan = fused(func_of(op))
    assert all(len(x.variables) == 1 for x in nodes(plan) if isinstance(x, Reduce))


def test_a_call_chooses_the_order_that_suits_its_sizes():
    op = pt.op("i64[i, j], i64[j, k], i64[k, l]")(lambda *xs: np.linalg.multi_dot(xs))
    assert any(isinstance(x, Conditional) for x in flattened(fused(func_of(op)).steps))
    # In the other order, each of these would need terabytes.
    for sizes in (2**20, 1, 2**20, 1), (1, 2**20, 1, 2**20), (2, 0, 3, 4):
        xs = [RNG.integers(0, 3, sizes[n : n + 2]) for n in range(3)]
        np.testing.assert_array_equal(op(*xs), np.linalg.multi_dot(xs))


def test_a_long_chain():
    def chain(x, v):
        return np.einsum("ab,bc,cd,de,ef,fg,gh,h,z->az", *[x] * 7, v, v)

    x, v = RNG.integers(0, 3, (5, 5)), RNG.integers(0, 3, 5)
    op = pt.op("i64[n, n], i64[n]")(chain)
    assert all(len(x.variables) == 1 for x in nodes(fused(func_of(op))) if isinstance(x, Reduce))
    np.testing.assert_array_equal(op(x, v), np.outer(np.linalg.matrix_power(x, 7) @ v, v))


@pytest.mark.parametrize("count", [lambda x: np.histogram(x, 256), np.bincount])
def test_counting_stores_nothing_as_long_as_the_data(count):
    plan = fused(func_of(pt.op("u8[n]")(lambda x: count(x))))
    assert plan.arguments[0].shape[0] not in {product(x.shape) for x in temporaries(plan)}


def test_counts_across_strips():
    op = pt.op("i16[n], f64[n]")(lambda x, w: (np.bincount(x, w), np.histogram(x, 7, (3, 40))[0]))
    for n in (0, 1, 31, 256, 257, 1000):
        x, w = RNG.integers(0, 50, n).astype("i2"), RNG.random(n)
        for got, wanted in zip(op(x, w), op.__wrapped__(x, w), strict=True):
            np.testing.assert_array_equal(got, wanted)
    with pytest.raises(ValueError, match="negative"):
        op(np.array([3, -1], "i2"), np.ones(2))


@pytest.mark.parametrize("how", ["full", "same", "valid"])
def test_a_tap_that_is_not_finite_meets_only_the_signal(how):
    op = pt.op("f64[n], f64[m]")(lambda x, w: np.convolve(x, w, how))
    for n, m, odd in (300, 4, np.inf), (4, 300, np.nan), (150, 150, 2), (1, 1, np.inf):
        x, w = (RNG.integers(1, 5, size).astype(float) for size in (n, m))
        min(x, w, key=len)[-1] = odd
        np.testing.assert_array_equal(op(x, w), np.convolve(x, w, how))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: np.convolve(x, w, "same"),
        lambda x, w: np.lib.stride_tricks.sliding_window_view(x, 50).sum(1),
    ],
)
def test_windows_are_loaded_as_vectors_in_one_pass(function):
    op = pt.op("i32[n], i32[m]")(function)
    assert not any(x.lookups for x in nodes(fused(func_of(op))) if isinstance(x, Load))
    assert not any(x.kernel.joins_partials for x in work_at(op, n=100_000, m=1000))


@pytest.mark.parametrize("dtype", ["?", "u1", "f2", "f8", "c16"])
def test_repeats_keep_every_bit(dtype):
    x = np.array([0, -0.0, 1, 3, 0, 0, 250, 1], float).astype(dtype)
    x[3] = np.nan if x.dtype.kind in "fc" else x[3]
    for counts in [0, 2, 0, 40, 1, 0, 3, 0], [0] * 8, [1] * 8:
        assert np.asarray(pt.repeat(x, counts)).tobytes() == np.repeat(x, counts).tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_runs_that_cross_the_shares_of_tasks(dtype):
    x, counts = np.arange(20_000).astype(dtype)[::-1], RNG.integers(0, 40, 20_000)
    counts[[7, -3]], counts[-2:] = 300_000, 0
    np.testing.assert_array_equal(pt.repeat(x, counts), np.repeat(x, counts))


def test_a_repeat_has_no_temporary_as_big_as_its_result():
    op = pt.op("f64[n], i64[n]")(lambda x, counts: np.repeat(x, counts))
    assert {str(product(x.shape)) for x in temporaries(fused(func_of(op)))} <= {"1", "n"}
    assert op(np.array([0.5, 2, 3]), np.array([2, 0, 1])).tolist() == [0.5, 0.5, 3]


@pytest.mark.parametrize("how", ["constant", "edge", "reflect", "symmetric", "wrap"])
def test_eager_padding_of_any_width(how):
    for shape in (1, 2), (3, 5):
        x = RNG.random(shape)
        for widths in [(0, 1), (2, 0)], [(3, 4), (5, 4)], [(17, 9), (1, 40)]:
            np.testing.assert_array_equal(pt.pad(x, widths, how), np.pad(x, widths, how))
