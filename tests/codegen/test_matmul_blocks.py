"""Matmuls, attention and transposes, at sizes around their register tiles, panels and blocks."""

from dataclasses import replace

import numpy as np
import pytest
from guarded import guarded
from plans import on_cpu, run_on, temporaries, traced, work_at

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks, Multiply, Pack, Transpose
from opkiln.codegen.kernel_ir.plan import Branch, flattened
from opkiln.ir import dtypes

RNG = np.random.default_rng(0)
SIZES = [
    *((n, 19, 35) for n in range(15)),
    *((7, k, 17) for k in (0, 1, 2, 3, 255, 256, 257, 600)),
    *((5, 40, m) for m in (0, 1, 2, 15, 16, 17, 63, 64, 65, 300)),
    *((7, k, m) for k in (0, 32, 33) for m in (3, 32, 33)),
    (1, 1, 1),
    (49, 300, 130),
    (1600, 9, 70),
    (3, 40_000, 4),
]


def whole(dtype, *shape):
    """Small integers, whose sums are exact in any order. They end at a guard page."""
    x = RNG.integers(-4, 5, shape)
    return guarded((x + 1j * np.roll(x, 1) if np.dtype(dtype).kind == "c" else x).astype(dtype))


def stages(signature, function):
    steps = flattened(on_cpu(traced(signature, function)).steps)
    return {type(s) for x in steps if isinstance(x, Blocks) for s in [*x.setup, *x.stages]}


@pytest.mark.parametrize("dtype", ["f32", "f64", "i32", "c64", "c128"])
def test_every_size(dtype):
    op = pt.op(f"{dtype}[n, k], {dtype}[k, m], {dtype}[m]")(lambda x, w, b: x @ w + b)
    dtype = dtypes.parse(dtype)
    for n, k, m in SIZES:
        x, w, b = whole(dtype, n, k), whole(dtype, k, m), whole(dtype, m)
        np.testing.assert_array_equal(op(x, w, b), x @ w + b, strict=True)


@pytest.mark.parametrize(
    ("signature", "function"),
    [
        ("f32[n, k], f32[m, k]", lambda x, y: x @ y.T),
        ("f32[k, n], f32[k, m]", lambda x, y: x.T @ y),
        ("f64[k, n], f64[m, k]", lambda x, y: (x.T @ y.T).T),
        ("f32[n, k], f32[k, m]", lambda x, y: x[::-1, ::2] @ y[::2, ::-1]),
        ("f32[3, n, k], f32[k, m]", lambda x, y: x @ y),
        ("f32[n, k], f32[3, k, m]", lambda x, y: x @ y),
        ("f32[n, k], f32[2, k, m]", lambda x, y: (x @ y[0]) * (x @ y[1])),
        ("f32[4, n, 8], f32[32, m]", lambda x, y: x.transpose(1, 0, 2).reshape(-1, 32) @ y),
        ("f32[n, k], f32[k, m]", lambda x, y: x @ y > 0),
        ("c64[k, n], c64[m, k]", lambda x, y: x.T @ y.T),
    ],
    ids=["right", "left", "both", "strided", "rows", "batch", "two", "heads", "mask", "complex"],
)
def test_every_layout(signature, function):
    op = pt.op(signature)(function)
    for n, k, m in [(1, 20, 9), (9, 20, 1), (50, 270, 81), (3, 0, 2), (0, 3, 2)]:
        types = [part.split("[") for part in signature.rstrip("]").split("], ")]
        sizes = {"n": n, "k": k, "m": m}
        arrays = [
            whole(dtypes.parse(dtype), *(int(sizes.get(d, d)) for d in shape.split(", ")))
            for dtype, shape in types
        ]
        np.testing.assert_array_equal(op(*arrays), function(*arrays), strict=True)


def test_a_transposed_left_operand_is_not_copied_whole():
    op = pt.op("f32[k, n], f32[k, m]")(lambda x, y: x.T @ y)
    assert [type(step) for step in work_at(op, k=500, n=400, m=300)] == [Blocks]


def test_small_matrices_are_not_packed():
    op = pt.op("f32[b, n, k], f32[b, k, m]")(lambda x, y: x @ y)
    assert Blocks not in map(type, work_at(op, b=1000, n=4, k=4, m=4))


@pytest.mark.parametrize(
    ("dtype", "view"),
    [
        ("f32", lambda w: w[:, :70]),
        ("f32", lambda w: w.T[:, 5:][:, ::-3]),
        ("c64", lambda w: w[:, :70]),
    ],
)
def test_constant_weights_are_packed_at_build_time(dtype, view):
    weights, signature = whole(dtypes.parse(dtype), 300, 300), f"{dtype}[n, 300]"

    def linear(x):
        return x @ view(pt.asarray(weights))

    assert Multiply in stages(signature, linear)
    assert Pack not in stages(signature, linear)
    op = pt.op(signature)(linear)
    for n in (0, 1, 5, 100):
        x = whole(weights.dtype, n, 300)
        np.testing.assert_array_equal(op(x), x @ view(weights))


def test_a_strided_constant_beside_an_argument():
    weights = RNG.integers(-4, 5, (10_000, 9)).astype(np.float32)
    op = pt.op("f32[n, 5000], f32[5000, 3]")(lambda x, y: x @ pt.asarray(weights)[::2, ::3] + x @ y)
    x, y = whole("f4", 4, 5000), whole("f4", 5000, 3)
    np.testing.assert_array_equal(op(x, y), x @ weights[::2, ::3] + x @ y)


def test_a_nan_stays_in_its_row_and_column():
    x, w = np.ones((20, 30), "f4"), np.ones((30, 21), "f4")
    x[19, 29], w[0, 20] = np.nan, np.inf
    result = pt.op("f32[n, k], f32[k, m]")(lambda x, w: x @ w)(x, w)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(result, (x[:, :, None] * w).sum(1))


def attention(xp, q, k, v, mask):
    scores = q @ k.mT / 4 + mask
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


ATTENTION = "f32[h, t, d], f32[h, s, d], f32[h, s, e], f32[t, s]"


def test_attention():
    op = pt.op(ATTENTION)(lambda *arrays: attention(pt, *arrays))
    for h, t, s, d, e in [
        (1, 3, 5, 7, 9),
        (9, 1, 70, 16, 1),
        (3, 100, 300, 33, 20),
        (9, 2, 1, 0, 3),
    ]:
        arrays = [whole("f4", *x) / 2 for x in [(h, t, d), (h, s, d), (h, s, e), (t, s)]]
        np.testing.assert_allclose(op(*arrays), attention(np, *arrays), rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(
    ("signature", "function"),
    [
        (ATTENTION, lambda *arrays: attention(pt, *arrays)),
        ("f32[t, 64], f32[t, 64], f32[t, 64]", lambda q, k, v: pt.softmax(q @ k.T) @ v),
        ("f32[2, h, 512, 32]", lambda x: pt.softmax(x @ x.mT) @ x),
        ("f32[n, d], f32[m, d]", lambda x, y: (x @ y.T).argmax(1)),
    ],
    ids=["masked", "one head", "static", "nearest"],
)
def test_scores_are_not_stored(signature, function):
    plan = on_cpu(traced(signature, function))
    branches = (step for step in flattened(plan.steps) if isinstance(step, Branch))
    (choice,) = (
        x for x in branches if temporaries(replace(plan, steps=x.otherwise)) == temporaries(plan)
    )
    assert [type(step) for step in choice.then] == [Blocks]


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: (x @ y).max(0),
        lambda x, y: ((s := x @ y) - s.max(0)).sum(1),
        lambda x, y: ((s := x @ y) + s.T).max(1),
        lambda x, y: (x @ y)[::-1].max(1),
        lambda x, y: (s := x @ y).max(1)[:, None] * (y @ s),
        lambda x, y: (s := x @ y).max(1) + s.min(1)[::-1],
        lambda x, y: (x @ y).argmax(1),
    ],
)
def test_rows_that_meet_are_not_taken_apart(function):
    x, y = whole("f4", 200, 200), whole("f4", 200, 200)
    result = pt.op("f32[n, n], f32[n, n]")(function)(x, y)
    np.testing.assert_array_equal(result, function(x, y))


@pytest.mark.parametrize("dtype", ["bool", "i16", "f32", "f64", "c128"])
def test_transposes(dtype):
    def function(x, y):
        return x.transpose(0, 2, 1) * y

    signature = f"{dtype}[2, n, m], {dtype}[m, n]"
    assert Transpose in stages(signature, function)
    op = pt.op(signature)(function)
    for n, m in [(0, 3), (1, 1), (8, 8), (7, 9), (129, 260), (300, 3)]:
        x, y = whole(dtypes.parse(dtype), 2, n, m), whole(dtypes.parse(dtype), m, n)
        np.testing.assert_array_equal(op(x, y), function(x, y), strict=True)


def test_no_layout_of_an_operand_is_copied_whole():
    op = pt.op("f32[n, k], f32[k, m]")(lambda x, y: x @ y)
    for n, k, m in [(1, 300, 200), (200, 300, 1), (90, 300, 70), (20, 9, 8)]:
        for order in np.asfortranarray, lambda x: x.repeat(2, 1)[:, ::2]:
            x, y = order(whole("f4", n, k)), order(whole("f4", k, m))
            np.testing.assert_array_equal(op(x, y), x @ y)
            assert {*run_on(op, x, y)[0]} <= {
                name for name, z in zip("xy", (x, y), strict=True) if z.size <= k
            }


def perceptron(x, first, second, third):
    return np.maximum(np.maximum(x @ first, 0) @ second, 0) @ third


def test_the_hidden_layers_of_a_narrow_perceptron_are_not_stored():
    op = pt.op("f32[n, a], f32[a, b], f32[b, c], f32[c, d]")(perceptron)
    assert [type(step) for step in work_at(op, n=10_000, a=20, b=70, c=33, d=5)] == [Blocks]
    assert len(work_at(op, n=10_000, a=20, b=4000, c=4000, d=50)) == 3
    for n in 10_001, 30:
        arrays = [whole("f4", *shape) for shape in [(n, 20), (20, 70), (70, 33), (33, 5)]]
        np.testing.assert_array_equal(op(*arrays), perceptron(*arrays))
