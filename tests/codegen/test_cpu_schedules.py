"""Each way in which the CPU back end reorders work, at the sizes where it begins to.

Each test checks that the work is reordered, and then that the values are right.
"""

import numpy as np
import pytest
from guarded import guarded
from plans import func_of, llvm, on_cpu, work_at

import opkiln.pytensor as pt
from opkiln.codegen.explain.sizes import Sizes
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.ir import dtypes

RNG = np.random.default_rng(0)


def whole(dtype, *shape):
    """Small integers, whose sums are exact in any order. They end at a guard page."""
    return guarded(RNG.integers(0, 9, shape).astype(dtypes.parse(dtype)))


def check(op, *arrays):
    np.testing.assert_array_equal(op(*arrays), op.__wrapped__(*arrays), strict=True)


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("f32", 3), ("f32", 10), ("f64", 2), ("f64", 5), ("u8", 4), ("u8", 7), ("i16", 6), ("c64", 5)],
)
def test_the_fields_of_a_short_axis(dtype, width):
    op = pt.op(f"{dtype}[n, {width}]")(lambda x: x[:, ::-1] * x[:, :1] + x.max(1, keepdims=True))
    (step,) = work_at(op, n=100)
    assert len(step.kernel.stores) == width, "the short axis is unrolled"
    assert str(k.limit(step.best.vector_axis)) == "n"
    for n in (0, 1, 7, 8, 33, 100):
        check(op, whole(dtype, n, width))
        check(op, whole(dtype, 2 * n, width)[::-2])


def test_fields_move_together():
    """Lane by lane, eight lanes of eight fields would take 64 loads and as many stores."""
    text = llvm(pt.op("f32[n, 8]")(lambda x: x[:, ::-1] * x[:, :1] + x.max(1, keepdims=True)))
    assert text.count("load float,") < 8
    assert text.count("store float ") < 8


@pytest.mark.parametrize("name", ["argmax", "argmin"])
def test_a_short_search_finds_the_first_extreme_or_nan(name):
    x = RNG.choice(np.float32([0, -0.0, 1, 2, np.inf, -np.inf, np.nan]), (300, 10))
    op = pt.op("f32[n, 10]")(lambda x: getattr(x, name)(1))
    (step,) = work_at(op, n=300)
    assert not k.reductions(k.walk(step.kernel.roots)), "it is a chain of choices, not a loop"
    check(op, x)


@pytest.mark.parametrize("dtype", ["i8", "u16", "f16", "f64"])
def test_the_first_extreme_of_a_search_with_more_steps_than_its_counter_holds(dtype):
    op = pt.op(f"{dtype}[n, m]")(lambda x: x.argmax(1))
    for shape in (40, 7), (40, 70), (40, 40_000), (2, 4_300_000):
        x = np.zeros(shape, dtypes.parse(dtype))
        for row in x[1:]:
            row[RNG.integers(0, len(row), 4)] = 1, 2, 2, np.nan if x.dtype.kind == "f" else 2
        check(op, x)
        check(op, np.asfortranarray(x))


def test_column_sums_across_every_loop():
    op = pt.op("f32[n, m]")(lambda x: x.sum(0))
    (step,) = work_at(op, n=20, m=128)
    assert step.best.widths.each == [32, 8]
    assert step.best.is_banded != 0
    chunks, join = work_at(op, n=600, m=129)
    assert [x.buffer.name for x in chunks.writes()] == [x.buffer.name for x in join.reads()]
    for shape in [(3, 127), (20, 128), (600, 129), (70, 300), (0, 200)]:
        check(op, whole("f32", *shape))


def test_prefetched_gathers_stay_within_their_indices():
    table = whole("f32", 50, 200)
    bag = pt.op("f32[v, d], i64[n, k]")(lambda table, ids: table[ids].sum(1))
    rows = pt.op("f32[v, d], i64[n, k]")(lambda table, ids: table[ids])
    assert "llvm.prefetch" in llvm(bag)
    assert "llvm.prefetch" in llvm(rows)
    for shape in [(1, 1), (9, 20), (3, 0)]:
        check(bag, table, whole("i64", *shape))
        check(rows, table, whole("i64", *shape))


@pytest.mark.parametrize("dtype", ["f32", "f64", "i16"])
def test_results_that_are_streamed_past_the_cache(dtype):
    op = pt.op(f"{dtype}[n, m]")(lambda x: x[:, 1:] + x[:, :-1])
    rows, plan = (13 << 20) // dtypes.parse(dtype).itemsize // 1000, on_cpu(func_of(op))
    for m, streamed in (1000, 999), (100, 0):
        (step,) = work_at(op, n=rows, m=m)
        size = Sizes(plan, {"n": rows, "m": m})(step.best.streams)
        assert size == rows * streamed * dtypes.parse(dtype).itemsize
    assert "!nontemporal" in llvm(op)
    for columns in (1000, 1001):
        check(op, whole(dtype, rows, columns))


@pytest.mark.parametrize("dtype", ["f32", "f64", "i64"])
def test_running_sums_across_lanes_and_threads(dtype):
    op = pt.op(f"{dtype}[n, m]")(lambda x: x.cumsum(1))
    (step,) = work_at(op, n=3, m=16)
    assert step.best.scan_lanes == 32 // dtypes.parse(dtype).itemsize
    assert "shufflevector" in llvm(op)
    assert len(work_at(op, n=2, m=200_003)) == (3 if dtype == "i64" else 1)
    for shape in [(2, 0), (3, 7), (3, 16), (2, 45), (2, 200_003)]:
        check(op, whole(dtype, *shape))


def test_a_running_sum_of_positive_terms_never_steps_down():
    x = np.exp(RNG.normal(0, 8, 500_000)).astype("f4") * (RNG.random(500_000) < 0.5)
    sums = pt.op("f32[n]")(lambda x: x.cumsum())(x)
    assert (np.diff(sums) >= 0).all()
    np.testing.assert_allclose(sums, x.cumsum(dtype="f8"), rtol=1e-3)


@pytest.mark.parametrize("dtype", ["u8", "f32", "i64"])
def test_threads_share_a_long_sort(dtype):
    op = pt.op(f"{dtype}[n, m]")(lambda x: pt.argsort(x))
    (step,) = work_at(op, n=1, m=70_000)
    sizes = Sizes(on_cpu(func_of(op)), {"n": 1, "m": 70_000})
    assert step.execution(sizes, threads=4).threads == "4 threads on 4 tasks"
    steps = np.repeat([2, 1, 256, 0], 20_000)[None]  # Keys that differ only between its parts.
    for x in (RNG.integers(-1000, 1000, (2, 70_001)), steps, np.zeros((1, 70_000))):
        x = x.astype(dtypes.parse(dtype))
        np.testing.assert_array_equal(op(x), np.argsort(x, stable=True))


def test_softmax_computes_each_exponential_once():
    def multiply_adds(function):
        return llvm(pt.op("f32[n, m]")(function)).count('@"llvm.fma.')

    once = multiply_adds(lambda x: pt.exp(x - x.max(1, keepdims=True)))
    assert 0 < multiply_adds(pt.softmax) <= once
