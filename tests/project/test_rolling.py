"""examples/rolling, against NumPy's NaN-aware functions. `make rolling` compares with numbagg."""

import importlib
import sys
from functools import partial

import numpy as np
import pytest
from folders import ROOT
from numpy.lib.stride_tricks import sliding_window_view

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

LENGTH = 70
LABELS = np.arange(LENGTH) ** 2 % 7 - 1
variance, deviation = partial(np.nanvar, ddof=1), partial(np.nanstd, ddof=1)


def moving(statistic, x, window, min_count):
    padded = np.concatenate([np.full((*x.shape[:-1], window - 1), np.nan), x], -1)
    windows = sliding_window_view(padded, window, -1)
    return np.where((~np.isnan(windows)).sum(-1) >= min_count, statistic(windows, -1), np.nan)


def grouped(statistic, x, labels, groups):
    return np.stack([statistic(np.where(labels == n, x, np.nan), -1) for n in range(groups)], -1)


def exp_mean(x, alpha):
    ages = np.subtract.outer(*[np.arange(LENGTH)] * 2).T
    weights = np.where(ages >= 0, (1 - alpha) ** ages, 0)
    return np.nan_to_num(x) @ weights / (~np.isnan(x) @ weights)


def filled(x, limit):
    steps = np.arange(LENGTH)
    last = np.maximum.accumulate(np.where(np.isnan(x), 0, steps), -1)
    return np.where(steps - last <= limit, np.take_along_axis(x, last, -1), np.nan)


WINDOWS, GROUPS = [(5, 3), (LENGTH + 9, 2)], [(LABELS, 5)]
#: An oracle, its arguments, and the one dtype and axis that are compiled, as each takes a second.
CASES = {
    "move_sum": (partial(moving, np.nansum), WINDOWS, "f4", 0),
    "move_mean": (partial(moving, np.nanmean), WINDOWS, "f8", -1),
    "move_var": (partial(moving, variance), WINDOWS, "f8", 1),
    "move_std": (partial(moving, deviation), WINDOWS, "f4", -1),
    "move_max": (partial(moving, np.nanmax), WINDOWS, "f4", 0),
    "move_exp_mean": (exp_mean, [(0.25,)], "f8", -1),
    "ffill": (filled, [(1,), (LENGTH,)], "f4", 1),
    "group_sum": (partial(grouped, np.nansum), GROUPS, "f8", 0),
    "group_mean": (partial(grouped, np.nanmean), GROUPS, "f4", -1),
    "group_var": (partial(grouped, variance), GROUPS, "f8", 1),
    "group_max": (partial(grouped, np.nanmax), GROUPS, "f4", -1),
}


@pytest.fixture(scope="module")
def rolling():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "examples/rolling/src")
        yield importlib.import_module("rolling")
    for name in [x for x in sys.modules if x.partition(".")[0] == "rolling"]:
        del sys.modules[name]


@pytest.mark.parametrize("name", CASES)
@pytest.mark.sampled(6)
def test_a_statistic_matches_numpy(rolling, name):
    oracle, calls, dtype, axis = CASES[name]
    random = np.random.default_rng(0)
    for batch in (2, 3), (3, 45):
        rows = random.normal(size=(*batch, LENGTH)).astype(dtype)
        rows[random.random(rows.shape) < 0.3] = np.nan
        for arguments in calls:
            got = getattr(rolling, name)(np.moveaxis(rows, -1, axis).copy(), *arguments, axis=axis)
            wanted = np.moveaxis(oracle(rows.astype(float), *arguments), -1, axis).astype(dtype)
            tolerance = 1e3 * np.finfo(dtype).eps
            np.testing.assert_allclose(np.asarray(got), wanted, tolerance, tolerance, strict=True)


def test_every_function_has_a_case(rolling):
    assert sorted(CASES) == rolling.__all__


def test_a_bad_window_or_label_is_refused(rolling):
    with pytest.raises(ValueError, match="window must be at least 1, got 0"):
        rolling.move_mean(np.ones(3), 0)
    with pytest.raises(IndexError):
        rolling.group_sum(np.ones((LENGTH, 9)), LABELS, 2, axis=0)
