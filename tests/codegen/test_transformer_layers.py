"""A transformer's layer, spelt as exporters spell it, takes a step for each product and norm."""

import numpy as np
import pytest
from plans import work_at

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks

HEADS, HEAD, WIDTH = 3, 32, 96
RNG = np.random.default_rng(0)
QUERY, KEY, VALUE, OUT = np.float32(RNG.standard_normal((4, WIDTH, WIDTH)) / 10)
BIAS = np.float32(RNG.standard_normal(WIDTH))


def linear(x, weights):
    return (x.reshape(-1, WIDTH) @ weights + BIAS).reshape(x.shape)


def normalised(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def softmax(x):
    weights = np.exp(x - x.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def attention(x):
    q, k, v = (
        linear(x, w).reshape(*x.shape[:2], HEADS, HEAD).transpose(0, 2, 1, 3)
        for w in (QUERY, KEY, VALUE)
    )
    scores = q @ (k.transpose(0, 1, 3, 2) * HEAD**-0.5)
    return linear((softmax(scores) @ v).transpose(0, 2, 1, 3).reshape(x.shape), OUT)


@pytest.mark.parametrize(
    ("layer", "products", "others"),
    [
        (lambda x: normalised(linear(x, OUT) + x), 1, 1),
        (lambda x: softmax(linear(x, OUT)), 1, 1),
        (attention, 5, 0),
    ],
    ids=["norm", "softmax", "attention"],
)
def test_steps(layer, products, others):
    op = pt.op(f"f32[b, n, {WIDTH}]")(layer)
    are_blocks = [isinstance(step, Blocks) for step in work_at(op, b=4, n=100)]
    assert are_blocks.count(True) <= products
    assert are_blocks.count(False) <= others
    for shape in (4, 100), (1, 1), (2, 7), (3, 0):
        x = np.float32(RNG.standard_normal((*shape, WIDTH)))
        if x.size or layer is not attention:
            np.testing.assert_allclose(op(x), layer(x), atol=1e-4)
