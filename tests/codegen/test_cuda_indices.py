"""Sorts, scatters and checks of indices on a GPU."""

from functools import partial

import numpy as np
import pytest
from cuda_code import assert_assembles_with_no_spills, ptx_of, templates_at
from modes import CUDA_MODES, assert_same

import opkiln.pytensor as pt
from opkiln.ir import dtypes

EAGER, _, COMPILED = CUDA_MODES


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(op, *arrays):
    return COMPILED.get(op(*map(COMPILED.put, arrays)))


@pytest.mark.parametrize("dtype", ["i8", "f32", "i64"])
def test_a_radix_sort_is_stable(cuda, dtype, rng, tmp_path):
    op = pt.op(f"{dtype}[n, m]")(pt.argsort)
    words = np.frombuffer(rng.bytes(8 * 700), dtypes.parse(dtype)).copy()
    if dtype == "f32":
        words[:6] = 0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan
    for shape in ((3, 128), (2, 129), (1, 2048), (2, 4100)):
        x = rng.choice(words[: shape[1] // 3], shape)
        assert_same(run(op, x), np.argsort(x, stable=True))
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)


def test_a_sort_takes_a_pass_for_each_byte(emulated, rng):
    x = COMPILED.put(rng.standard_normal((1, 5000), np.float32))
    pt.op("f32[n, m]")(pt.argsort)(x)
    assert len(emulated.launches()) == 1 + 4 * 3


def added(x, indices, terms, axis=0):
    np.add.at(x := x.copy(), (slice(None),) * axis + (indices,), terms)
    return x


@pytest.mark.parametrize("dtype", ["i32", "u64"])
def test_integers_are_added_atomically(cuda, dtype, rng, tmp_path):
    op = pt.op(f"{dtype}[n], i64[m], {dtype}[m]")(pt.scatter_add)
    assert templates_at(op, n=10, m=10**7)[-2:] == ["points", "atomic_scatter"]
    terms = np.frombuffer(rng.bytes(40_000), dtypes.parse(dtype))[:5000]
    for bins in (10, 1500):
        x, indices = terms[:bins], rng.integers(-bins, bins, 5000)
        assert_same(run(op, x, indices, terms), added(x, indices, terms))
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)


def test_atomics_follow_the_strides_of_a_written_argument(cuda, rng):
    op = pt.op("i64[n, 3], i64[m]")(lambda x, i: np.add.at(x, i, np.arange(3)))
    x, indices = EAGER.put(np.zeros((9, 6), int)), rng.integers(0, 9, 700)
    op(x[::-1, ::2], EAGER.put(indices))
    assert_same(EAGER.get(x[::-1, ::2]), added(np.zeros((9, 3), int), indices, np.arange(3)))
    assert not EAGER.get(x[:, 1::2]).any()


def test_equal_floats_are_added_atomically(cuda, rng):
    op = pt.op("f32[10], i64[3000]")(lambda x, i: pt.scatter_add(x, i, 0.1))
    x, indices = rng.standard_normal(10, np.float32), rng.integers(0, 10, 3000)
    assert templates_at(op)[-1] == "atomic_scatter"
    assert_same(run(op, x, indices), added(x, indices, np.float32(0.1)))


@pytest.mark.parametrize("shape", [(2, 300), (2, 300, 3)])
def test_other_floats_keep_their_order(cuda, shape, rng, tmp_path):
    x, indices = rng.standard_normal(shape, np.float32), rng.zipf(1.3, 2500) % 600 - 300
    terms = rng.standard_normal((2, 2500, *shape[2:]), np.float32)
    op = pt.op(f"f32{[*shape]}, i64[2500], f32{[*terms.shape]}")(partial(pt.scatter_add, axis=1))
    assert_same(run(op, x, indices, terms), added(x, indices, terms, axis=1))
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)


@pt.op("i64[n], i64[2], i64[2], i64[k]")
def lookups(table, i, j, other):
    return (table[i] + other) * table[table[j]]


def waits(emulator, call, *arrays):
    tensors = [*map(EAGER.put, arrays)]
    call(*tensors)  # Constants are uploaded once.
    emulator.reset()
    result = call(*tensors)
    return emulator.counters().synchronisations, result.tolist()


def test_all_the_indices_of_a_call_are_checked_in_one_wait(emulated):
    arrays = np.array([2, 0, 1]), np.array([0, -1]), np.array([1, 2]), np.array([5, 6])
    assert waits(emulated, lookups, *arrays) == (1, lookups.__wrapped__(*arrays).tolist())
    assert waits(emulated, lambda x, i: x[i, i], np.eye(3), arrays[1]) == (1, [1, 1])


@pytest.mark.parametrize(
    ("i", "j", "others", "error", "text"),
    [
        (7, 9, 2, IndexError, "index 7 is"),
        (0, -9, 2, IndexError, "index -9 is"),
        (0, 2, 2, IndexError, "index 5 is"),
        (7, 0, 3, IndexError, "index 7 is"),
        (0, 9, 3, ValueError, "broadcast"),
    ],
)
def test_the_first_error_is_the_one_raised(cuda, i, j, others, error, text):
    arrays = np.array([1, 0, 5]), np.array([0, i]), np.array([0, j]), np.arange(others)
    for call in lookups.__wrapped__, partial(run, lookups):
        with pytest.raises(error, match=text):
            call(*arrays)
