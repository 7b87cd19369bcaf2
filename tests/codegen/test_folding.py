"""What depends only on constants is computed at build time, if it takes little more room."""

from dataclasses import replace

import numpy as np
import pytest
from chains import random_chain
from modes import ERRORS
from plans import fused, kernels, nodes, traced

import opkiln.pytensor as pt
from opkiln.codegen import pipeline
from opkiln.codegen.folding.folding import fold_constants
from opkiln.codegen.kernel_ir.nodes import Load
from opkiln.ir import blobs
from opkiln.ir.canonicalise import canonicalise
from opkiln.ir.graph import nested
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir
from opkiln.ir.printer import print_ir

RNG = np.random.default_rng(0)
W, V = RNG.normal(size=(2, 300, 200)).astype(np.float32)
Q = RNG.integers(-128, 128, W.shape, np.int8)
GAMMA, BETA, MEAN, VARIANCE = RNG.uniform(1, 2, (4, 200)).astype(np.float32)
ROWS = RNG.integers(-200, 200, (5, 7))


def function_of(formula, *arrays):
    """In an op they are traced values, so that NumPy does not get to them first."""
    return lambda x: formula(x, *(arrays if x is None else map(pt.asarray, arrays)))


def folded(formula, *arrays, signature="f32[]"):
    """The names of the ops that are left, and the constants among them that are not scalars."""
    func = fold_constants(canonicalise(traced(signature, function_of(formula, *arrays))))
    ops = list(nested(func.operations))
    constants = [op["value"] for op in ops if op.name == "constant" and op["value"].ndim]
    return [op.attributes.get("fn", op.name) for op in ops if op.name != "constant"], constants


FORMULAS = {
    "transpose": lambda w, v, q: w.T,
    "regrouped": lambda w, v, q: w.reshape(30, 10, 200).transpose(1, 2, 0).reshape(50, -1),
    "slices": lambda w, v, q: w[250:3:-2, 5:][::3],
    "narrowed": lambda w, v, q: (w * 3).astype(np.float16),
    "bits": lambda w, v, q: w.view(np.int32) >> 3,
    "rows joined": lambda w, v, q: np.concatenate([w, v[::-1]]),
    "columns joined": lambda w, v, q: np.concatenate([w[:, :7], v], axis=1),
    "stacked": lambda w, v, q: np.stack([w, v], axis=-1),
    "padded": lambda w, v, q: np.pad(w[:200], 2),
    "rows picked": lambda w, v, q: w[ROWS],
    "columns picked": lambda w, v, q: w[:, ROWS],
    "scaled": lambda w, v, q: w * (GAMMA / np.sqrt(abs(v[0]) + 1)),
    "chosen": lambda w, v, q: np.where(w > v, w, -v),
    "with an iota": lambda w, v, q: w + pt.arange(200, dtype="float32"),
    "zero points": lambda w, v, q: q.astype(np.int32).sum(axis=0, dtype=np.int32) * 3,
    "wrapped": lambda w, v, q: q.sum(axis=1, dtype=np.int8),
    "extremes": lambda w, v, q: q.max(axis=0),
    "broadcast": lambda w, v, q: np.broadcast_to(w[0], (7, 9, 200)).transpose(1, 2, 0)[2:] * 2,
}


@pytest.mark.parametrize("slab_bytes", [8 << 20, 500])
@pytest.mark.parametrize("name", FORMULAS)
def test_it_becomes_one_constant_with_the_same_bits(name, slab_bytes, monkeypatch):
    monkeypatch.setattr(blobs, "_SLAB_BYTES", slab_bytes)
    function = function_of(lambda x, *arrays: FORMULAS[name](*arrays), W, V, Q)
    func = fold_constants(canonicalise(traced("f32[]", function)))
    *_, last = (op for op in func.operations if op.name not in ("expand", "reshape", "check"))
    assert last.name == "constant"
    np.testing.assert_array_equal(*interpret(func, 0), np.asarray(function(None)), strict=True)


def test_random_programs_of_constants_keep_their_values(request, monkeypatch):
    monkeypatch.setattr(blobs, "_SLAB_BYTES", 3000)
    folds = 0
    for seed in range(1500 if request.config.getoption("--exhaustive") else 60):
        program = random_chain(seed)
        *arrays, s = program.inputs(program.worlds[0]).values()
        formula = program.function(pt)
        try:
            func = traced("f32[]", function_of(lambda x, *xs, f=formula, s=s: f(*xs, s), *arrays))
            func = canonicalise(func)
            values = [x for op in func.operations if op.operands for x in op.results]
            wanted = dict(zip(values, interpret(replace(func, results=values), 0), strict=True))
        except ERRORS:
            continue
        for op in fold_constants(func).operations:
            if op.name == "constant" and op.result in wanted:
                np.testing.assert_array_equal(op["value"], wanted[op.result], strict=True)
                folds += 1
    assert folds > 30


def test_kernels_give_those_bits():
    def formulas(x, *arrays):
        return tuple(FORMULAS[name](*arrays) for name in ("scaled", "narrowed", "zero points"))

    of_arguments = pt.op("f32[], f32[300, 200], f32[300, 200], i8[300, 200]")(formulas)
    x = np.zeros((), np.float32)
    constants = pt.op("f32[]")(function_of(formulas, W, V, Q))(x)
    for got, wanted in zip(constants, of_arguments(x, W, V, Q), strict=True):
        np.testing.assert_array_equal(got, wanted, strict=True)


def batch_norm(x, gamma, beta, mean, variance):
    scale = gamma / np.sqrt(variance + 1e-5)
    return x * scale[:, None] + (beta - mean * scale)[:, None]


def test_batch_norm_is_a_scale_and_a_shift():
    function = function_of(batch_norm, GAMMA, BETA, MEAN, VARIANCE)
    plan = fused(traced("f32[n, 200, w]", function))
    assert len(kernels(plan)) == 1
    assert sum(isinstance(x, Load) for x in nodes(plan)) == 3


def test_inside_a_loop():
    def formula(x, w):
        return pt.fori_loop(0, 100, lambda i, s: s + (w.T * 2)[i, 0], x)

    assert not {"permute", "multiply"} & {*folded(formula, W)[0]}
    x = np.zeros((), np.float32)
    np.testing.assert_allclose(
        pt.op("f32[]")(function_of(formula, W))(x), 2 * W[0, :100].sum(), 1e-5
    )


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, g: x + pt.full((1000, 1000), 2.0, dtype="float32") * 3,
        lambda x, g: x + pt.arange(1000, dtype="float32") * 3,
        lambda x, g: x + g[:, None] * g[None, :],
        lambda x, g: x + np.tile(g, 1000),
        lambda x, g: x + np.broadcast_to(g, (1000, 200)),
    ],
    ids=["fill", "iota", "outer product", "tile", "broadcast"],
)
def test_what_would_grow_stays_lazy(formula):
    assert sum(x.nbytes for x in folded(formula, GAMMA)[1]) <= GAMMA.nbytes


def test_a_fill_in_text_takes_no_room():
    text = pt.op("f32[]")(lambda x: x + np.float32([1, 2])).ir()
    text = text.replace("[1.0, 2.0]> : tensor<2x", "1.5> : tensor<2000000000x")
    (func,) = parse_ir(text := text.replace("[2]", "[2000000000]"))
    assert print_ir([func]) == print_ir([func], names_blobs=True) == text
    assert [op.name for op in canonicalise(func).operations] == ["constant", "expand", "map"]


@pytest.mark.parametrize("narrow", [Q, W.astype(np.float16), Q[:8]], ids=["i8", "f16", "small"])
def test_weights_that_are_widened_stay_narrow(narrow):
    def formula(x, w, gamma):
        return x @ (w.astype(np.float32) * (gamma / 2)).T

    ops, constants = folded(formula, narrow, GAMMA, signature="f32[b, n, 200]")
    assert sorted(x.nbytes for x in constants) == [GAMMA.nbytes, narrow.nbytes]
    assert "divide" not in ops


def test_weights_are_not_stored_twice_but_their_sums_are_folded():
    def formula(x, q):
        return x * q, x * (q ^ 1), x * q.T, x * q.sum(axis=0, dtype=np.int32)

    ops, constants = folded(formula, Q)
    assert sorted(x.nbytes for x in constants) == [200 * 8, Q.nbytes]
    assert "sum" not in ops


def test_the_parts_of_one_matrix_replace_it():
    ops, constants = folded(lambda x, w: (x + w[:100] * 2, x + w[100:]), W)
    assert (ops, sum(x.nbytes for x in constants)) == (["add", "add"], W.nbytes)


@pytest.mark.parametrize("name", ["exp", "sum"])
def test_what_each_level_rounds_in_its_own_way_is_left_to_it(name):
    assert folded(lambda x, w: x + getattr(np, name)(w * 2), W)[0] == [name, "add"]


def test_it_makes_no_product_fuse_that_would_not_have():
    """In a difference of two products, both are rounded."""
    function = function_of(lambda x, w, v: x * v - w * v, W, V)
    plan = pipeline.plans(traced("f32[300, 200]", function), pipeline.CUDA)[0]
    assert "multiply" in "".join(plan.lines())
    assert not pt.op("f32[300, 200]")(function)(W).any()
