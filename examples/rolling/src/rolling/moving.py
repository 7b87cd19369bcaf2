"""Statistics of a window that moves along a row, and ends at each element in turn.

NaNs are skipped. A window with fewer than `min_count` other values gives NaN.
"""

import numpy as np

import opkiln.pytensor as pt

ZERO = np.float64(0)


def _check(window):
    if window < 1:
        raise ValueError(f"window must be at least 1, got {window}")


def _of_sums(statistic, x, window, min_count):
    _check(window)
    out = np.empty_like(x)
    total, count = ZERO, 0
    for i in range(len(x)):
        if i >= window and not np.isnan(x[i - window]):
            total, count = total - x[i - window], count - 1
        if not np.isnan(x[i]):
            total, count = total + x[i], count + 1
        out[i] = statistic(total, count) if count >= min_count else np.nan
    return out


@pt.op("T[..., n], i64, i64", T="f32 f64")
def move_sum(x, window, min_count=1):
    """The sum of each window."""
    return _of_sums(lambda total, count: total, x, window, min_count)


@pt.op("T[..., n], i64, i64", T="f32 f64")
def move_mean(x, window, min_count=1):
    """The mean of each window."""
    return _of_sums(lambda total, count: total / count, x, window, max(min_count, 1))


def _of_variances(statistic, x, window, min_count):
    """It sums distances from the row's first value, so that a large offset costs no digits."""
    _check(window)
    out = np.empty_like(x)
    total, squares, count = ZERO, ZERO, 0
    origin = np.float64(np.nan)
    for i in range(len(x)):
        if np.isnan(origin):
            origin = np.float64(x[i])
        if i >= window and not np.isnan(x[i - window]):
            old = x[i - window] - origin
            total, squares, count = total - old, squares - old * old, count - 1
        if not np.isnan(x[i]):
            new = x[i] - origin
            total, squares, count = total + new, squares + new * new, count + 1
        n = float(count)
        variance = x.dtype.type(max(n * squares - total * total, ZERO) / (n * (n - 1)))
        out[i] = statistic(variance) if count >= max(min_count, 2) else np.nan
    return out


@pt.op("T[..., n], i64, i64", T="f32 f64")
def move_var(x, window, min_count=2):
    """The sample variance of each window."""
    return _of_variances(lambda variance: variance, x, window, min_count)


@pt.op("T[..., n], i64, i64", T="f32 f64")
def move_std(x, window, min_count=2):
    """The sample standard deviation of each window."""
    return _of_variances(np.sqrt, x, window, min_count)


@pt.op("T[..., n], i64, i64", T="f32 f64")
def move_max(x, window, min_count=1):
    """The greatest value of each window."""
    # Cut the row into blocks of that length. A window is a tail of one, and a head of the next.
    _check(window)
    out, lowest = np.empty_like(x), x.dtype.type(-np.inf)
    tails, count = np.full(min(window, len(x)), lowest), 0
    for start in range(0, len(x), window):
        stop, head, tail = min(start + window, len(x)), lowest, lowest
        for i in range(start, stop):
            if i >= window and not np.isnan(x[i - window]):
                count -= 1
            if not np.isnan(x[i]):
                count += 1
            head = max(head, x[i])
            greatest = max(head, tails[i - start])
            out[i] = greatest if count >= max(min_count, 1) else np.nan
        for i in range(stop - 1, start - 1, -1):
            tails[i - start] = tail
            tail = max(tail, x[i])
    return out


@pt.op("T[..., n], f64", T="f32 f64")
def move_exp_mean(x, alpha):
    """The mean so far, in which each value's weight shrinks by `1 - alpha` at every step."""
    out = np.empty_like(x)
    total = weight = ZERO
    for i in range(len(x)):
        total, weight = total * (1 - alpha), weight * (1 - alpha)
        if not np.isnan(x[i]):
            total, weight = total + x[i], weight + 1
        out[i] = total / weight
    return out


@pt.op("T[..., n], i64", T="f32 f64")
def ffill(x, limit=2**62):
    """The row, with each NaN replaced by the last value, if that is within `limit` steps."""
    out = np.empty_like(x)
    last, seen = x.dtype.type(np.nan), 0
    for i in range(len(x)):
        if not np.isnan(x[i]):
            last, seen = x[i], i
        out[i] = last if i - seen <= limit else np.nan
    return out
