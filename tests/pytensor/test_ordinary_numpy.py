"""Code that was written for NumPy compiles with only a decorator, and SciPy takes Tensors."""

import os
import runpy
import subprocess
import sys

import numpy as np
import pytest
from folders import ROOT
from modes import signature_of
from scipy import ndimage
from scipy.cluster.vq import vq

import opkiln.pytensor as pt


def softmax(x):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def attention(q, k, v):
    scores = np.einsum("id,jd->ij", q, k) / np.sqrt(q.shape[-1])
    return np.dot(softmax(np.where(np.tril(np.ones_like(scores)) > 0, scores, -np.inf)), v)


def cross_entropy(logits, labels):
    return -np.mean(np.log(softmax(logits)[np.arange(logits.shape[0]), labels]))


def standardise(x):
    x = np.asarray(x, dtype=float)
    return np.clip((x - x.mean(0)) / x.std(0, ddof=1), -3, 3)


def cosine_similarity(a, b):
    a = a / np.linalg.norm(a, axis=1, keepdims=True)
    return a @ b.T / np.linalg.norm(b, axis=1)


def haversine(lat, lon):
    lat, lon = np.radians(lat), np.radians(lon)
    a = np.sin(np.subtract.outer(lat, lat) / 2) ** 2
    a += np.outer(np.cos(lat), np.cos(lat)) * np.sin((lon[:, None] - lon) / 2) ** 2
    return 2 * 6371 * np.arcsin(np.sqrt(a))


def moving_average(x, width):
    totals = np.cumsum(np.concatenate(([0.0], x)))
    return (totals[width:] - totals[:-width]) / width


def heat_step(u, rate):
    new = np.zeros(u.shape)
    new[1:-1, 1:-1] = np.diff(u, 2, 0)[:, 1:-1] + np.diff(u, 2, 1)[1:-1]
    new *= rate
    return np.add(new, u, out=new)


def life(board):
    neighbours = sum(np.roll(board, (i, j), (0, 1)) for i in (-1, 0, 1) for j in (-1, 0, 1)) - board
    return np.logical_or(neighbours == 3, (board == 1) & (neighbours == 2)).astype(np.uint8)


def equalise(image):
    counts = np.bincount(image.ravel(), minlength=256)
    table = np.round(255 * counts.cumsum() / image.size).astype(np.uint8)
    return table[image]


def inliers(x):
    low, high = np.percentile(x, [25, 75])
    return x[np.abs(x - np.median(x)) < high - low]


RNG = np.random.default_rng(0)
A, B, X = RNG.normal(size=(9, 5)), RNG.normal(size=(7, 5)), RNG.normal(size=40)
IMAGE = RNG.integers(0, 200, (11, 13), np.uint8)
CASES = {
    attention: (A, A[::-1], A * 2),
    cross_entropy: (A, RNG.integers(0, 5, 9)),
    standardise: (IMAGE,),
    cosine_similarity: (A, B),
    haversine: (X * 20, X[::-1] * 50),
    moving_average: (X, 4),
    heat_step: (A, 0.2),
    life: (IMAGE % 2,),
    equalise: (IMAGE,),
    inliers: (X,),
}


@pytest.mark.parametrize("function", CASES, ids=lambda function: function.__name__)
def test_a_function_needs_only_the_decorator(function):
    op = pt.op(signature_of(CASES[function], symbolic=True))(function)
    assert op.__wrapped__ is function
    np.testing.assert_allclose(
        op(*CASES[function]), function(*CASES[function]), 1e-12, 1e-12, strict=True
    )


def test_the_sobel_example(capsys):
    sobel = runpy.run_path(ROOT / "examples/sobel.py", run_name="__main__")["sobel"]
    assert "4.2" in capsys.readouterr().out
    for shape in (37, 53), (1, 9), (2, 1):
        image = RNG.random(shape, np.float32)
        wanted = np.hypot(*(ndimage.sobel(image, axis, mode="reflect") for axis in (0, 1)))
        np.testing.assert_allclose(sobel(image), wanted, 1e-5, 1e-6, strict=True)


def test_the_kmeans_example():
    names = runpy.run_path(ROOT / "examples/kmeans.py", run_name="__main__")
    np.testing.assert_allclose(np.sort(names["centres"][:, 0]), [-5, 0, 5], atol=0.2)
    points = RNG.random((501, 3), np.float32)
    centres = np.vstack([points[:6], np.full(3, 99, np.float32)])
    moved, labels = names["kmeans_step"](points, centres)
    np.testing.assert_array_equal(labels, vq(points, centres)[0])
    wanted = [*(points[labels == n].mean(0) for n in range(6)), centres[6]]
    np.testing.assert_allclose(moved, wanted, 1e-5)


SCIPY = """
import numpy as np, opkiln.pytensor as pt
from scipy.special import logsumexp
from scipy.stats import zscore

for dtype, tolerance in ("f4", 1e-5), ("f8", 1e-13):
    x = np.random.default_rng(0).normal(size=(6, 5)).astype(dtype)
    for function in (
        logsumexp,
        lambda x: logsumexp(x * 1000, axis=1, keepdims=True),
        lambda x: logsumexp(x, axis=0, b=x * x),
        zscore,
        lambda x: zscore(x, axis=1, ddof=1),
        lambda x: zscore(x, axis=None),
    ):
        got = function(pt.asarray(x))
        assert type(got) is pt.Tensor
        np.testing.assert_allclose(got.numpy(), function(x), tolerance, tolerance, strict=True)
"""


def test_scipy_takes_and_gives_tensors():
    environment = os.environ | {"SCIPY_ARRAY_API": "1"}
    subprocess.run([sys.executable, "-c", SCIPY], env=environment, check=True)
