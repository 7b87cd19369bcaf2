"""The forward and the backward pass that `grad=True` builds, and what is kept between them."""

import copy
import json
from functools import partial

import numpy as np
import pytest
import slopes
from control_flow import interpreting
from gradient_cases import CASES, arguments
from modes import signature_of
from plans import on_cpu
from test_gradient_table import TABLE, case

import opkiln.pytensor as pt
from opkiln.aot.building.build import Job
from opkiln.aot.building.targets import this_cpu
from opkiln.aot.format.schema import parse_manifest
from opkiln.codegen.cpu.planning.blocks import Blocks, Multiply
from opkiln.codegen.kernel_ir.plan import flattened
from opkiln.ir.graph import nested


def traced(signature, function):
    return pt.op(signature, grad=True)(function).__opkiln_ir__("f")[0]


def both_passes(func, given, run=interpreting):
    """The forward pass's results, a cotangent for each, and the gradients by their places."""
    forward, backward, kept, places, inputs = func.gradient
    outputs, rng = run(forward)(*given), np.random.default_rng(1)
    seeds = {n: np.asarray(rng.standard_normal(outputs[n].shape), outputs[n].dtype) for n in places}
    gradients = run(backward)(*([*given, *outputs][n] for n in kept), *seeds.values())
    return outputs[: len(func.results)], seeds, dict(zip(inputs, gradients, strict=True))


def check(func, given):
    _, seeds, gradients = both_passes(func, given)

    def loss(*moved):
        results = interpreting(func)(*moved)
        results = [*results] if func.returns_tuple else [results] * len(func.returned)
        results += (
            x for name, x in zip(func.arguments, moved, strict=True) if name in func.written
        )
        return sum((results[n] * seed).sum() for n, seed in seeds.items())

    found = [gradients.get(n, np.zeros_like(given[n])) for n in slopes.float_places(given)]
    slopes.assert_slopes(loss, found, given)


@pytest.mark.parametrize("row", TABLE[::2])
def test_a_function(row):
    function, given = case(row)
    check(traced(signature_of(given, symbolic=True), function), given)


@pytest.mark.parametrize("name", CASES)
def test_control_flow(name):
    func = traced("f64[n, m], f64[m]", CASES[name])
    for shape in (4, 5), (0, 6):
        check(func, arguments(*shape))


@pytest.mark.parametrize(
    "name", [x for x in CASES if x not in ("appends_rows", "a_stack_of_numbers")]
)
def test_batch_axes_with_a_shared_argument(name):
    """The sizes of a list are data, so it cannot be a result for each row."""
    x, v = arguments(12, 5)
    check(traced("f64[..., n, m], f64[m]", CASES[name]), (x.reshape(2, 2, 3, 5), v))


def test_sizes_that_are_expressions_or_numbers():
    def f(x, y, k):
        return pt.tanh(pt.sort(x[:k] * y[1:][:k]).cumsum())

    func = traced("f64[n], f64[n + 1], i64", f)
    x, v = arguments()
    forward, backward, kept, *_ = func.gradient
    outputs = [x[0, :4], v, 3, *interpreting(forward)(x[0, :4], v, 3)]
    gradients = interpreting(backward)(*(outputs[n] for n in kept), np.ones(3))
    slopes.assert_slopes(lambda *xs: f(*xs).sum().item(), gradients, outputs[:3])


def _attention(q, k):
    return pt.softmax(q @ k.T) @ k


@pytest.mark.parametrize(
    ("function", "wanted"),
    [
        (lambda x, y: x + y, []),
        (lambda x, y: pt.exp(x + y), ["result"]),
        (lambda x, y: pt.gelu(x) * y, ["x", "y"]),
        (lambda x, y: pt.where(x > 0, x, 0) + y, ["bool[n, d]"]),
        (lambda x, y: pt.layer_norm(x) * y, ["f32[n, 1]", "f32[n, 1]", "x", "y"]),
        (lambda x, y: pt.sin(x @ y.T), ["f32[n, n]", "x", "y"]),
        (lambda x, y: x.sum(), ["bool[d, 0]", "bool[n, 0]"]),
    ],
)
def test_what_is_kept(function, wanted):
    gradient = (func := traced("f32[n, d], f32[n, d]", function)).gradient
    names = ["x", "y", "result", *(str(x.type) for x in gradient.forward.results[1:])]
    assert sorted(names[n] for n in gradient.kept) == wanted
    assert [op.name for op in func.operations if op.name == "detach"] == []


def test_no_product_or_reduction_is_done_twice():
    backward = traced("f32[n, d], f32[n, d]", _attention).gradient.backward
    heavy = [op.name for op in nested(backward.operations) if op.name in ("matmul", "reduce")]
    assert sorted(heavy) == ["matmul"] * 4 + ["reduce"]


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_has_one_for_its_gradient(stride):
    func = traced("f32[n, 32, h, w], f32[32, 32, 3, 3]", partial(pt.conv, stride=stride, padding=1))
    names = [op.name for op in func.gradient.backward.operations]
    assert [names.count(name) for name in ("window", "contract", "scatter")] == [2, 2, 0]
    steps = [x for x in flattened(on_cpu(func.gradient.backward).steps) if isinstance(x, Blocks)]
    products = [stage for x in steps for stage in x.stages if isinstance(stage, Multiply)]
    assert [x.columns for x in products] == [32, 32]


@pytest.mark.parametrize("stride", [1, 2, 3, 5])
@pytest.mark.parametrize("padding", [0, 1, (4, 0), (0, 7)], ids=str)
def test_the_convolutions_of_every_length(stride, padding):
    for width in 1, 3, 4:
        func = traced(
            f"f64[2, n], f64[3, 2, {width}]", partial(pt.conv, stride=stride, padding=[padding])
        )
        for length in range(4, 10):
            check(func, (arguments(2, length)[0], arguments(6, width)[0].reshape(3, 2, width)))


def test_only_floats_that_matter_have_gradients():
    func = traced("f32[n], f32[n], i64[n], f64", lambda x, y, i, s: (x[i] * s * (y > 0), i + 1))
    assert (func.gradient.arguments, func.gradient.cotangents) == ((0,), (0,))
    assert traced("i32[n]", lambda x: x * 0.5).gradient is None
    assert traced("f32[n]", pt.argsort).gradient is None


def test_what_has_no_rule_is_an_error_when_the_op_is_built():
    with pytest.raises(
        TypeError, match=r"test_gradient_passes\.py:\d+:.* `multiply` at .* complex numbers"
    ):
        traced("f32[n], c64[n]", lambda x, z: x * z)
    with pytest.raises(TypeError, match="grad is True or False"):
        pt.op("f32[n]", grad="x")


def test_the_passes_are_in_the_manifest_and_the_explanation():
    op = pt.op("f32[n], f32[n]", grad=True)(pt.multiply)
    assert op.ir() == pt.op("f32[n], f32[n]")(pt.multiply).ir()
    assert "multiply.backward" in op.explain("tensor")
    manifest = Job("f", op.__opkiln_ir__("f"), this_cpu()).manifest
    assert [*parse_manifest(json.dumps(manifest).encode(), 1)["ops"]] == ["f"]
    for key, damaged in ("kept", [9, 0]), ("arguments", [0]), ("cotangents", [1]), ("forward", {}):
        (changed := copy.deepcopy(manifest))["ops"]["f"]["overloads"][0]["gradient"][key] = damaged
        with pytest.raises(ValueError, match=r"\['gradient'\]"):
            parse_manifest(json.dumps(changed).encode(), 1)


@pytest.mark.parametrize("signature", ["f32[n, d], f32[d]", "f32[..., d], f32[d]"])
def test_the_passes_on_a_gpu(cuda, signature):
    op = pt.op(signature, grad=True)(
        lambda x, w: x / pt.sqrt(pt.mean(x * x, -1, keepdims=True)) * w
    )
    func, passes = op.__opkiln_ir__("f")[0], op._passes(op._variants[0], on_gpu=True)
    x, w = (z.astype("f4") for z in arguments(12, 40))
    given = x.reshape(12, 1, 40) if "..." in signature else x, w

    def on_gpu(part):
        run = passes["forward" if part is func.gradient.forward else "backward"]
        return lambda *xs: [
            y.to("cpu").numpy() for y in run(*(pt.asarray(y).to("cuda") for y in xs))
        ]

    got, wanted = both_passes(func, given, on_gpu)[2], both_passes(func, given)[2]
    for n in wanted:
        np.testing.assert_allclose(got[n], wanted[n], rtol=1e-4, atol=1e-5)
