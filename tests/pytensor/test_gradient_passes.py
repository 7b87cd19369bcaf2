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


def all_used(cotangents):
    return [*cotangents, *[True] * len(cotangents) * (len(cotangents) > 1)]


def both_passes(func, given, run=interpreting):
    """The forward pass's results, a cotangent for each, and the gradients by their places."""
    forward, backward, kept, places, inputs, _ = func.gradient
    outputs, rng = run(forward)(*given), np.random.default_rng(1)
    seeds = {n: np.asarray(rng.standard_normal(outputs[n].shape), outputs[n].dtype) for n in places}
    gradients = run(backward)(*([*given, *outputs][n] for n in kept), *all_used(seeds.values()))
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


def check_order(func, given, order):
    """Against finite differences of the order below, along one direction of all its variables."""
    gradient, rng = func.gradient, np.random.default_rng(2)
    forward = interpreting(gradient.forward)
    passes = [interpreting(gradient.of_order(n)) for n in (order - 1, order)]

    def like(arrays):
        return [np.asarray(rng.standard_normal(x.shape)) for x in arrays]

    def run(backward, arguments, seeds):
        values = [*arguments, *forward(*arguments)]
        return backward(
            *(values[n] for n in gradient.kept), *(y for x in seeds for y in all_used(x))
        )

    variables, outputs = [given[n] for n in gradient.arguments], forward(*given)
    seeds = [like(outputs[n] for n in gradient.cotangents)]
    for _ in range(order - 1):
        seeds.append(like(variables))
        variables = variables + seeds[-2]

    def loss(*moved):
        moved, arguments = iter(moved), [*given]
        for n in gradient.arguments:
            arguments[n] = next(moved)
        lower = run(passes[0], arguments, [[next(moved) for _ in x] for x in seeds[:-1]])
        return sum((x * y).sum() for x, y in zip(lower, seeds[-1], strict=True))

    slopes.assert_slopes(loss, run(passes[1], given, seeds), variables)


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


def sampled(items, step, request):
    return list(items)[:: 1 if request.config.getoption("--exhaustive") else step]


def test_the_second_order_of_functions(request):
    for row in sampled(TABLE, 48, request):
        function, given = case(row)
        check_order(traced(signature_of(given, symbolic=True), function), given, 2)


def test_the_second_order_of_control_flow(request):
    for function in sampled(CASES.values(), 6, request):
        check_order(traced("f64[n, m], f64[m]", function), arguments(), 2)


@pytest.mark.parametrize("order", [2, 3])
def test_higher_orders_need_only_what_is_kept(order):
    """That is a sum and a mask, and not `x`."""

    def f(x, v):
        return pt.sin(pt.maximum(x, 0).sum()) * v * v

    x, v = arguments(4, 5)
    func = traced("f64[..., n], f64[n]", f)
    assert 0 not in func.gradient.kept
    check_order(func, (x.reshape(2, 2, 5), v), order)


def test_a_constant_stays_one_at_the_second_order():
    gradient = traced("f64[n]", lambda x: x * x * pt.stop_gradient(x)).gradient
    assert gradient.kept == (0,)
    x, ones = arguments()[1], np.ones(5)
    np.testing.assert_allclose(interpreting(gradient.of_order(2))(x, ones, ones)[0], 2 * x)


def test_an_unused_result_gives_no_nan():
    def f(x, y):
        shared = x * 3
        return shared * 2, pt.sqrt(shared)[::-1], pt.log(y)

    gradient, zeros = traced("f64[n], f64[n]", f).gradient, np.zeros(2)
    with np.errstate(all="ignore"):
        values = [zeros, zeros, *interpreting(gradient.forward)(zeros, zeros)]
        seeds = zeros + 1, zeros, zeros, True, False, False
        got = interpreting(gradient.backward)(*(values[n] for n in gradient.kept), *seeds)
    assert [x.tolist() for x in got] == [[6, 6], [0, 0]]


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
