"""An eager call that repeats is replayed natively, and gives what its Python would."""

import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import opkiln.pytensor as pt
from opkiln.pytensor.eager import tapes

#: `x` and `y` are 4 by 4, `i` has indices, and `k` is a new number at each call.
REPLAYED = """
    x * k; k - x; x < k; xp.where(x > 3, x, k); xp.clip(x, k, k + 9); xp.full((2, 3), k); -x; x**2
    x + y[0]; x + x.T; x[1:] - x[:-1]; x.T; x.reshape(-1); x.copy(); x.astype('f4'); x[:, None]
    x.sum(); x.max(0); xp.mean(x, axis=1, keepdims=True); x.any(); x.argmax(); x.std(); x.cumsum()
    x @ y; x[0] @ y; x[i]; x[i, i]; x[:, 0][i]; x[:, [0, 2]]; x[x > 3]; xp.nonzero(x > 3)
    x.T.copy().T[:, y[0] > 3]; x.copy()[y[0] > 3]
    x.copy()[:, None][y[0] > 3]; x // k; xp.eye(3); xp.tile(x, 2)
    xp.zeros(3); xp.arange(5); xp.asarray([1, 2]); xp.concat([x, y]); xp.stack([x, y], axis=1)
    xp.roll(x, 1); xp.tril(x); xp.sort(x); xp.exp(x / 99); x[1, 2]; x[1, 2] + y[2, 1]
    x.__iadd__(y); x.__isub__(x.T); x.__setitem__(0, y[1]); x.__setitem__(i, k)
    x.__setitem__(x > 3, k); x.__setitem__((1, 2), k); x.__setitem__(np.s_[1:], x[:-1])
"""
#: What these do depends on elements.
DATA_DEPENDENT = """
    xp.repeat(x[0, :3], abs(i)); x[: i[0]]; x[i[0]]; x[x[:, 0] > 3]; xp.asarray([x[0, 0], y[1, 1]])
    xp.unique_values(x % 5) * 1; x[x > 3] + 1; xp.zeros(abs(np.asarray(i)) + 1)
    x[np.asarray(i, "i4")]
"""
LAYOUTS = [lambda x: x[:, :4].copy(), lambda x: x[:, :4].copy().T, lambda x: x[::-1, ::2]]


def expressions(text):
    return [x.strip() for line in text.strip().splitlines() for x in line.split(";")]


def python_calls(function, *arguments):
    """The result, and the modules that did any work for it."""
    modules = set()
    sys.setprofile(lambda frame, *_: modules.add(frame.f_globals["__name__"].rpartition(".")[2]))
    try:
        return function(*arguments), modules
    finally:
        sys.setprofile(None)


def check_calls(expression, dtype, layout):
    """Gives the modules that the last call ran."""
    rng, function = np.random.default_rng(0), eval(f"lambda xp, x, y, i, k: {expression}")
    for n in range(6):
        x, y = rng.integers(0, 9, (2, 4, 8)).astype(dtype)
        i, k = rng.integers(-4, 4, 3), 300 + n if dtype == "i8" else n + 0.5
        theirs, ours = [layout(x.copy()), layout(y), i], [layout(x), layout(y), i]
        wanted = function(np, *theirs, k)
        got, modules = python_calls(function, pt, *map(pt.asarray, ours), k)
        np.testing.assert_array_equal(ours[0], theirs[0])
        if wanted is not None:
            wanted = np.sort(wanted) if "unique" in expression else wanted
            np.testing.assert_allclose(np.asarray(got), np.asarray(wanted), rtol=1e-6, strict=True)
            assert getattr(got, "_is_scalar", False) == np.isscalar(wanted)
            if isinstance(wanted, np.ndarray):
                assert np.shares_memory(got.numpy(), ours[0]) == np.shares_memory(wanted, theirs[0])
    return modules


@pytest.mark.parametrize("expression", expressions(REPLAYED))
def test_a_repeated_call_runs_no_primitive(expression):
    for dtype in "f8", "i8":
        for layout in LAYOUTS:
            assert not check_calls(expression, dtype, layout) & {"primitives", "cpu"}


@pytest.mark.parametrize("expression", expressions(DATA_DEPENDENT))
def test_a_call_that_reads_elements_reads_them_each_time(expression):
    check_calls(expression, "i8", LAYOUTS[0])


def test_errors_outlast_a_recording():
    x, small = pt.arange(4.0), pt.zeros(2, pt.int16)
    for _ in range(5):
        x[pt.asarray([1, 3])], small + 20000, x.astype(pt.float32) * 1.5
        x[pt.asarray([1, 3])] = 7.0
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        x[pt.asarray([1, 4])]
    with pytest.raises(IndexError, match="index -5 is out of bounds"):
        x[pt.asarray([0, -5])] = 9.0
    with pytest.raises(OverflowError):
        small + 40000
    with pytest.warns(RuntimeWarning, match="overflow"):
        x.astype(pt.float32) * 1e300
    with pytest.raises(ValueError, match="read-only"):
        pt.broadcast_to(x, (2, 4))[0, 1] = 1.0
    assert x.tolist() == [0, 7, 2, 7]


def test_an_overflow_warns_each_time():
    for _ in range(5):
        with pytest.warns(RuntimeWarning, match="overflow"):
            pt.asarray([1e300], pt.float32)


def test_a_mask_that_chose_nothing_may_choose_something():
    x, row = pt.zeros((3, 2)), pt.asarray([[1.0, 2.0]])
    for flags in [[False] * 3] * 5 + [[False, True, False]]:
        x[pt.asarray(flags)] = row
    assert x.tolist() == [[0, 0], [1, 2], [0, 0]]


def test_an_ndarray_may_be_both_elements_and_sizes():
    for count in 2, 2, 2, 2, 3:
        both = np.array([count])
        assert pt.tile(both, both).tolist() == [count] * count


def test_threads_record_and_replay_side_by_side():
    def work(seed):
        x = np.arange(6.0).reshape(2, 3) + seed
        for n in range(200):
            got = pt.roll(pt.asarray(x), n // 5).sum(0) * (n + 0.5)
            assert got.tolist() == (np.roll(x, n // 5).sum(0) * (n + 0.5)).tolist()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_operands_that_overlap_have_a_key_of_their_own():
    x, y = pt.arange(5.0), pt.ones(5)
    for _ in range(5):
        y[1:] = x[:-1]
    x[1:] = x[:-1]
    assert x.tolist() == [0, 0, 1, 2, 3]


def test_a_recording_keeps_no_array_alive():
    array = np.ones((3, 5))
    results = [pt.asarray(array).T.sum(0) * 2.5 for _ in range(5)]
    references = [weakref.ref(x) for x in (array, *(x._storage for x in results))]
    del array, results
    gc.collect()
    assert not any(x() is not None for x in references)


def test_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(tapes, "_MOST_KEYS", 8)
    for size in [*range(1, 30)] * 4:
        assert [pt.ones(size).shape for _ in range(4)] == [(size,)] * 4
    assert len(tapes.programs) <= 9
