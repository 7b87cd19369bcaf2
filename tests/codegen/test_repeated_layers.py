"""A model compiles each of its kernels once, however many layers repeat it."""

import re

import numpy as np
from plans import func_of

import opkiln.pytensor as pt
from opkiln.codegen import pipeline
from opkiln.codegen.cpu.levels import LEVELS
from opkiln.codegen.llvm import Module
from opkiln.codegen.llvm.machine import optimised_text

WEIGHTS = np.random.default_rng(0).normal(size=(4, 48, 48)).astype(np.float32)


def model(scales):
    def layers(x):
        for w, scale in zip(list(WEIGHTS), scales, strict=False):
            x = x @ w
            x = x / abs(x).max(axis=0) * scale
        return x

    return pt.op("f32[n, 48]")(layers)


def tasks(op):
    """How many there are for each level."""
    levels = [LEVELS["x86-64-v2"], LEVELS["x86-64-v3"]]
    pipeline.add_cpu(module := Module(), {"f": func_of(op)}, levels, any_layout=False)
    return [sum(bool(re.match(rf"f\.kernel\d+\.v{n}", x)) for x in module.functions) for n in "23"]


def test_more_layers_add_no_code():
    assert tasks(model([2, 2, 2, 2])) == tasks(model([2, 2, 2])) < tasks(model([2, 2, 3]))


def test_layers_that_share_code_keep_their_own_weights():
    op, x = model([2, 2, 3, 2]), WEIGHTS[0, :30]
    np.testing.assert_allclose(op(x), op.__wrapped__(x), atol=1e-4)


def test_many_temporaries_make_no_phis_where_the_failures_meet():
    """LLVM took minutes over those of a model of a few dozen layers and one branch."""

    @pt.op("i32[n]")
    def layers(x):
        if x[0] > 0:
            x = pt.sort(x)
        for _ in [None] * 40:
            x = pt.sort(x)[::-1]
        return x

    pipeline.add_cpu(module := Module(), {"f": func_of(layers)}, [LEVELS["x86-64-v2"]])
    blocks = optimised_text(str(module)).split("\n\n")
    assert max(x.count(" = phi ptr ") for x in blocks) < 20
