"""Statistics of the values in a row that have the same label, from 0 up to `groups`.

NaNs are skipped, and so are values whose label is negative.
"""

import numpy as np

import opkiln.pytensor as pt


@pt.op("T[..., n], i64[n], i64", T="f32 f64")
def group_sum(x, labels, groups):
    """The sum of each group."""
    totals = np.zeros(groups)
    for value, label in zip(x, labels, strict=True):
        if label >= 0:
            totals[label] += 0.0 if np.isnan(value) else value
    return totals.astype(x.dtype)


@pt.op("T[..., n], i64[n], i64", T="f32 f64")
def group_mean(x, labels, groups):
    """The mean of each group, or NaN for one with no values."""
    totals, counts = np.zeros(groups), np.zeros(groups)
    for value, label in zip(x, labels, strict=True):
        if label >= 0:
            totals[label] += 0.0 if np.isnan(value) else value
            counts[label] += 0.0 if np.isnan(value) else 1.0
    return (totals / counts).astype(x.dtype)


@pt.op("T[..., n], i64[n], i64", T="f32 f64")
def group_var(x, labels, groups):
    """The sample variance of each group, or NaN for one with fewer than two values."""
    totals, squares, counts = np.zeros(groups), np.zeros(groups), np.zeros(groups)
    for value, label in zip(x, labels, strict=True):
        if label >= 0:
            term = 0.0 if np.isnan(value) else np.float64(value)
            totals[label] += term
            squares[label] += term * term
            counts[label] += 0.0 if np.isnan(value) else 1.0
    spread = np.maximum(squares - totals * totals / counts, 0)
    return np.where(counts > 1, spread / (counts - 1), np.nan).astype(x.dtype)


@pt.op("T[..., n], i64[n], i64", T="f32 f64")
def group_max(x, labels, groups):
    """The greatest value of each group, or NaN for one with no values."""
    greatest = np.full(groups, np.nan, x.dtype)
    for value, label in zip(x, labels, strict=True):
        if label >= 0:
            greatest[label] = np.fmax(greatest[label], value)
    return greatest
