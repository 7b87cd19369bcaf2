"""Sums over all pairs of points, which have a short last axis, keep no pair in memory."""

import numpy as np
import pytest
from modes import CUDA_MODES
from plans import on_cpu, on_gpu, temporaries, traced, work_at

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.ir.expr import product, symbols_of


def gravity(a, b):
    gap = a[:, None] - b
    return (gap * ((gap * gap).sum(-1, keepdims=True) + 0.5) ** -1.5).sum(1)


def nearest(a, b):
    return np.linalg.norm(a[:, None] - b, axis=-1).min(1)


def biot_savart(a, b):
    gap = a[:, None] - b
    return (np.cross(b, gap) / ((gap * gap).sum(-1, keepdims=True) + 0.5)).sum(1)


def swirl(a, b):
    gap = a[:, None] - b
    turned = np.stack([-gap[..., 1], gap[..., 0]], -1)
    return (turned * np.exp(-(gap * gap).sum(-1))[..., None]).sum(1)


def areas(a, b):
    return np.linalg.norm(np.cross(a[:, None], b), axis=-1).max(0)


FUNCTIONS = [gravity, nearest, biot_savart, swirl, areas]
SIGNATURE = "f64[n, 3], f64[m, 3]"


def check(run, function, width=3):
    rng = np.random.default_rng(0)
    for n, m in (1, 1), (5, 70), (67, 9), (130, 101):
        a, b = rng.normal(size=(n, width)), rng.normal(size=(m, width))
        np.testing.assert_allclose(run(a, b), function(a, b), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("plan", [on_cpu, on_gpu])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_no_temporary_has_a_row_for_each_pair(function, plan):
    for buffer in temporaries(plan(traced(SIGNATURE, function))):
        is_partial = buffer.name.startswith("partial")
        assert is_partial or {*map(str, symbols_of(product(buffer.shape)))} != {"n", "m"}


@pytest.mark.parametrize("function", [gravity, biot_savart])
def test_the_components_share_each_distance(function):
    *_, step = work_at(pt.op(SIGNATURE)(function), n=1000, m=1000)
    sums = k.reductions(k.walk(step.kernel.roots))
    assert len(sums) == 3
    assert len({x.axes for x in sums}) == 1


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values(function):
    check(pt.op(SIGNATURE)(function), function)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_values_on_a_gpu(cuda, function):
    check(CUDA_MODES[-1].prepare(function, signature=SIGNATURE), function)


def test_a_stack_of_pairs_that_is_indexed_or_returned():
    def function(a, b):
        pairs = np.cross(a[:, None], b)
        return np.concatenate([pairs, pairs[..., [2, -3]], pairs[..., ::-1] + 1], -1)

    check(pt.op(SIGNATURE)(function), function)
