"""What shares a kernel, and why the rest does not."""

import pytest
from modes import assert_same, values

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks
from opkiln.codegen.cpu.planning.planner import plan_for_cpu
from opkiln.codegen.fusion.lower import lower
from opkiln.codegen.kernel_ir.plan import Allocate, Branch, Launch, flattened


def traced(signature, function):
    (func,) = pt.op(signature)(function).__opkiln_ir__("f")
    return func


def launches(steps):
    """The most kernels that one call runs."""
    return sum(
        max(launches(s.then), launches(s.otherwise)) if isinstance(s, Branch) else type(s) is Launch
        for s in steps
    )


def temporaries(plan):
    allocated = (step.buffer for step in flattened(plan.steps) if isinstance(step, Allocate))
    return [buffer for buffer in allocated if buffer.kind == "temporary"]


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / pt.sqrt(x.var(-1, keepdims=True) + 1e-5) * x[0] + x[-1]


@pytest.mark.parametrize("signature", ["f32[n, 768]", "f32[n, m]", "f64[8, 16, 100]"])
@pytest.mark.parametrize(
    "function",
    [pt.softmax, layer_norm, lambda x: pt.tanh(x[1:, ::2].T * 2), lambda x: (x + 1, x * x)],
    ids=["softmax", "layer norm", "views", "two results"],
)
def test_one_kernel(function, signature):
    plan = lower(traced(signature, function))
    for stage in (plan, plan_for_cpu(plan)):
        assert launches(stage.steps) == 1
        assert not temporaries(stage)


def test_a_chain_of_assignments_shares_one_buffer():
    def bordered(x, i):
        y = x * 2
        y[0], y[1:, -1] = 1, 2
        y[i] = x[0]
        return y

    assert not any(
        buffer.shape for buffer in temporaries(lower(traced("f32[n, m], i64[k]", bordered)))
    )


def test_a_matmul_takes_its_epilogue():
    func = traced("f32[n, k], f32[k, m], f32[m]", lambda x, w, b: pt.maximum(x @ w + b, 0))
    assert launches(lower(func).steps) == 1
    steps = flattened(plan_for_cpu(lower(func)).steps)
    stored = [[s.buffer.name for s in x.stages[-1].stores] for x in steps if isinstance(x, Blocks)]
    assert stored == [["partial0"], ["result0"]], "with its sums cut into chunks, and whole"


@pytest.mark.parametrize("signature", ["f32[n]", "f32[n, m]"])
def test_mask_selection_stores_no_positions(signature):
    plan = plan_for_cpu(lower(traced(signature, lambda x: x[x > 0] * 2)))
    assert launches(plan.steps) == 2
    assert not temporaries(plan)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x[x.argmax() % 2], "a size or a check depends on it"),
        (lambda x: pt.concat([x, x]) + 1, "a concat is written by loops of its own"),
        (lambda x: x + pt.exp(x[0]), "computed again all along a broadcast"),
        (lambda x: (y := pt.exp(x))[1:] + y[:-1], "computing it 2 times"),
        (lambda x: x - x.sum(0), "reduction would be done again"),
        (lambda x: x / x.sum(), "a reduction to one value"),
        (lambda x: pt.nonzero(x.sum(1)), "a mask or a scan may be computed twice"),
        (lambda x: (x @ x.T).sum(1), "a matmul fuses only"),
    ],
)
def test_a_refusal_has_a_reason(function, reason):
    allocated = temporaries(lower(traced("f32[n, m]", function)))
    assert reason in "; ".join(buffer.reason for buffer in allocated)


@pytest.mark.parametrize(
    ("step", "count"),
    [
        (lambda x: x - x.max(-1, keepdims=True) + 1, 30),
        (lambda x: x.T.reshape(x.shape), 30),
        (lambda x: x[1:] + x[:-1], 12),
        (lambda x: x + 1, 600),
    ],
    ids=["reductions", "reshapes", "stencils", "more ops than a kernel holds"],
)
def test_compile_time_does_not_explode_along_a_chain(compiled_mode, step, count):
    def chain(x):
        for _ in range(count):
            x = step(x)
        return x

    x = values("f32", 20, 11)
    assert_same(compiled_mode.run(chain, x), chain(x))
