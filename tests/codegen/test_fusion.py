"""What shares a kernel, and why the rest does not."""

import pytest
from modes import assert_same, values
from plans import fused, kernels, nodes, on_cpu, temporaries, traced

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Branch, Launch, flattened


def launches(steps):
    """The most kernels that one call runs."""
    return sum(
        max(launches(s.then), launches(s.otherwise))
        if isinstance(s, Branch)
        else isinstance(s, Launch)
        for s in steps
    )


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
    func = traced(signature, function)
    for stage in fused(func), on_cpu(func):
        assert launches(stage.steps) == 1
        assert not temporaries(stage)


def test_a_chain_of_assignments_shares_one_buffer():
    def bordered(x, i):
        y = x * 2
        y[0], y[1:, -1] = 1, 2
        y[i] = x[0]
        return y

    assert not any(
        buffer.shape for buffer in temporaries(fused(traced("f32[n, m], i64[k]", bordered)))
    )


def test_a_matmul_takes_its_epilogue():
    func = traced("f32[n, k], f32[k, m], f32[m]", lambda x, w, b: pt.maximum(x @ w + b, 0))
    assert launches(fused(func).steps) == 1
    steps = flattened(on_cpu(func).steps)
    stored = [
        [s.buffer.name for s in x.stages[-1].kernel.stores] for x in steps if isinstance(x, Blocks)
    ]
    assert stored == [["partial0"], ["result0"]], "with its sums cut into chunks, and whole"


@pytest.mark.parametrize("signature", ["f32[n]", "f32[n, m]"])
def test_mask_selection_stores_no_positions(signature):
    plan = on_cpu(traced(signature, lambda x: x[x > 0] * 2))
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
    allocated = temporaries(fused(traced("f32[n, m]", function)))
    assert reason in "; ".join(buffer.reason for buffer in allocated)


#: Each step, and the length of a chain of them that is run.
CHAINS = {
    "reductions": (lambda x: x - x.max(-1, keepdims=True) + 1, 30),
    "reshapes": (lambda x: x.T.reshape(x.shape), 30),
    "stencils": (lambda x: x[1:] + x[:-1], 12),
    "more ops than a kernel holds": (lambda x: x + 1, 600),
}


def chain(step, count):
    def function(x):
        for _ in range(count):
            x = step(x)
        return x

    return function


def code_size(step, count):
    """The nodes that a back end must emit, with the characters of their indices."""
    found = nodes(fused(traced("f32[n, m]", chain(step, count))))
    return len(found) + sum(len(str(x.index)) for x in found if isinstance(x, k.Indexed)) // 10


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_gives_its_value(compiled_mode, name):
    function, x = chain(*CHAINS[name]), values("f32", 20, 11)
    assert_same(compiled_mode.run(function, x), function(x))


@pytest.mark.parametrize(("name", "count"), [("reshapes", 5), ("stencils", 6)])
def test_the_nodes_of_a_chain_grow_in_step_with_it(name, count):
    step, _ = CHAINS[name]
    assert code_size(step, 2 * count) <= 2.5 * code_size(step, count)


def test_a_chain_of_reductions_has_one_loop_for_each():
    """Every later pass over the row uses each of them, so they must be shared, not repeated."""
    step, count = CHAINS["reductions"]
    plan = fused(traced("f32[n, m]", chain(step, count)))
    assert (len(kernels(plan)), len(k.reductions(nodes(plan)))) == (1, count)


def test_no_kernel_grows_with_a_chain():
    """LLVM's time grows faster than a function's length."""
    step, count = CHAINS["more ops than a kernel holds"]
    found = kernels(fused(traced("f32[n, m]", chain(step, count))))
    assert len(found) == 3
    assert max(len(list(k.walk(kernel.roots))) for kernel in found) < 300
