"""Convolutional networks keep their channels last, and make no matrix of patches."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from plans import func_of, on_cpu, on_gpu, temporaries, work_at

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks, Taps
from opkiln.codegen.kernel_ir.plan import flattened

RNG = np.random.default_rng(0)


def weights(*shape):
    return np.float32(RNG.standard_normal(shape) / math.sqrt(math.prod(shape[1:])))


def convolutions(steps):
    return sum(
        isinstance(x, Taps) for step in steps if isinstance(step, Blocks) for x in step.stages
    )


W = weights(24, 16, 3, 3)
SPELLINGS = {
    "einsum": lambda p: np.einsum("nchwij,ocij->nohw", p, W),
    "tensordot": lambda p: np.tensordot(p, W, ([1, 4, 5], [1, 2, 3])),
    "weights first": lambda p: np.tensordot(W, p[:, :, ::2, 1::2], ([1, 2, 3], [1, 4, 5])),
    "im2col": lambda p: p.transpose(0, 2, 3, 1, 4, 5).reshape(-1, 144) @ W.reshape(24, -1).T,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_numpys_spellings_get_the_same_code(name):
    def layer(x):
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        return SPELLINGS[name](sliding_window_view(padded, (3, 3), (2, 3)))

    op, x = pt.op("f32[n, 16, 20, 21]")(layer), weights(2, 16, 20, 21)
    np.testing.assert_allclose(op(x), layer(x), atol=1e-6)
    assert convolutions(work_at(op, n=2)) == 1
    assert max(math.prod(y.shape[1:]) for y in temporaries(on_cpu(func_of(op)))) < 2 * x[0].size


STEM, FIRST, SECOND = weights(16, 3, 3, 3), weights(32, 16, 3, 3), weights(32, 32, 3, 3)
SHORTCUT, DEPTHWISE, GATE = weights(32, 16, 1, 1), weights(32, 1, 3, 3), weights(32, 32, 1, 1)
UP, HEAD, BIAS = weights(32, 16, 2, 2), weights(2, 32, 1, 1), weights(32)


def residual(x):
    x = pt.max_pool(pt.maximum(pt.conv(x, STEM, padding=1), 0), 3, 2, 1)
    y = pt.maximum(pt.conv(x, FIRST, BIAS, stride=2, padding=1), 0)
    return x, pt.maximum(pt.conv(y, SECOND, padding=1) + pt.conv(x, SHORTCUT, stride=2), 0)


def u_net(x):
    skip, y = residual(x)
    y = pt.clip(pt.conv(y, DEPTHWISE, padding=1, groups=32), 0, 6)
    y = y * pt.sigmoid(pt.conv(y.mean((2, 3), keepdims=True), GATE))
    y = pt.conv_transpose(y, UP, stride=2)[..., : skip.shape[2], : skip.shape[3]]
    return pt.softmax(pt.conv(pt.concat([y, skip], axis=1), HEAD), axis=1)


def test_a_residual_network_has_one_step_for_each_layer():
    op = pt.op("f32[n, 3, h, w]")(lambda x: residual(x)[1].mean((2, 3)))
    steps = work_at(op, n=2, h=30, w=25)
    assert convolutions(steps) == 4
    # Besides those: the image and its two margins, the pool, and the mean.
    assert len(steps) == 3 + 5
    assert {x.shape[-1] for x in temporaries(on_cpu(func_of(op))) if len(x.shape) > 3} <= {
        3,
        16,
        32,
    }


def test_a_network_of_every_kind_of_layer_agrees_with_eager_use():
    op = pt.op("f32[n, 3, h, w]")(u_net)
    for shape in (2, 3, 30, 25), (1, 3, 1, 1):
        x = np.float32(RNG.standard_normal(shape))
        np.testing.assert_allclose(op(x), u_net(pt.asarray(x)), atol=1e-5)


@pytest.mark.parametrize("stride", [1, 2])
def test_neighbouring_pixels_of_a_depthwise_layer_share_their_loads(stride):
    def layer(x):
        image = x.transpose(0, 3, 1, 2)
        y = pt.conv(image, DEPTHWISE, BIAS, stride=stride, padding=1, groups=32)
        return y.transpose(0, 2, 3, 1)

    op = pt.op("f32[n, h, w, 32]")(layer)
    (step,) = work_at(op, n=1, h=9, w=20)
    assert len(step.kernel.stores) == 4
    for width in 1, 3, 4, 9, 20:
        x = np.float32(RNG.standard_normal((2, 5, width, 32)))
        np.testing.assert_allclose(op(x), layer(pt.asarray(x)), atol=1e-5)


def test_on_a_gpu(cuda):
    op, x = pt.op("f32[n, 3, 9, 10]")(lambda x: residual(x)[1]), weights(2, 3, 9, 10)
    got = op(pt.asarray(x, device="cuda")).to_device("cpu")
    np.testing.assert_allclose(got, residual(pt.asarray(x))[1], atol=1e-5)
    templates = [getattr(x, "template", "") for x in flattened(on_gpu(func_of(op)).steps)]
    assert templates.count("matmul") == 3
