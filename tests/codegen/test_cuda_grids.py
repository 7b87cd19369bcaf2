"""Work that is big enough has a block for each multiprocessor of an H100."""

import math
from functools import partial

import numpy as np
import pytest
from plans import on_gpu, traced
from workloads import WORKLOADS

import opkiln.pytensor as pt
from opkiln.codegen.cuda.launches import GpuCall
from opkiln.codegen.explain.sizes import Sizes
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.analysis import longest

MULTIPROCESSORS = 132
#: The elements that a kernel must touch to have work for them all: 16 for each thread.
ENOUGH = MULTIPROCESSORS * 256 * 16
SHAPES = {
    name: (work.signature, partial(work.body, pt), work.dims) for name, work in WORKLOADS.items()
} | {
    "gram": ("f32[n, 64], f32[n, 64]", lambda x, y: x.T @ y, {"n": 10**6}),
    "half gram": ("f16[n, d], f16[n, d]", lambda x, y: x.T @ y, {"n": 10**6, "d": 64}),
    "one row": ("f32[n]", pt.softmax, {"n": 10**6}),
    "few rows": ("f32[n, d]", pt.layer_norm, {"n": 4, "d": 10**6}),
    "logsumexp": ("f32[n, d]", partial(pt.logsumexp, axis=1), {"n": 1, "d": 10**6}),
    "bins": ("i64[10], i64[n], i64[n]", pt.scatter_add, {"n": 10**7}),
    "float bins": ("f32[10], i64[n], f32[n]", pt.scatter_add, {"n": 10**7}),
    "histogram": ("i64[n]", partial(np.bincount, minlength=10), {"n": 10**7}),
    "sort": ("f32[n]", pt.sort, {"n": 10**7}),
    "last layer": ("f16[1, 512, 14, 14], f16[512, 512, 3, 3]", partial(pt.conv, padding=1), {}),
}


def work_of(step, sizes):
    """The elements that it reads and writes, or the runs of its innermost loop if they are more."""
    nodes = [] if isinstance(step, GpuCall) else k.walk(step.kernel.roots)
    runs = (math.prod(sizes(longest(k.limit(axis))) for axis in x.variables) for x in nodes)
    moved = sum(sizes(x.elements) for x in [*step.reads(), *step.writes()])
    return moved if step.label == "scatter" else max([moved, *runs])


@pytest.mark.parametrize("name", SHAPES)
def test_blocks(name):
    signature, function, dims = SHAPES[name]
    plan = on_gpu(traced(signature, function))
    sizes, has_work = Sizes(plan, dims), False
    for step, _ in sizes.work_in(plan.steps):
        if work_of(step, sizes) >= ENOUGH:
            code, has_work = step.first_kernel() if isinstance(step, GpuCall) else step.code, True
            assert sizes(code.blocks) >= MULTIPROCESSORS, "\n".join(step.lines())
    assert has_work == ("tiny" not in name)
