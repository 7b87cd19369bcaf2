"""One value, one rounding: a fused multiply-add never shows through a second use of a product."""

import re

import numpy as np
import pytest
from plans import fused, nodes, traced

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Repeat, flattened


def random(dtype, *shape, seed=0):
    return np.random.default_rng(seed).uniform(0.1, 9, shape).astype(dtype)


def contractions(signature, function):
    found = nodes(fused(traced(signature, function)))
    return sum(isinstance(node, k.Apply) and node.fn == "multiply_add" for node in found)


#: Each is NumPy's answer to the bit, as none may be contracted. `b` is a copy of `a`.
ROUNDED = [
    "(y := a * 1.1) - y.max()",
    "(y := a * 1.2) - y.min(1, keepdims=True)",
    "a * 1.3 - (1.3 * a).max(0)",
    "a[1:] * 1.4 - (a * 1.4).max()",
    "a * 1.5 - (b * 1.5).max()",
    "np.diff(a * 1.6)",
    "(a * 1.7)[:, [0, 2]] + c[:, :2]",
    "(a[0] * 1.8) + c",
    "a[0, 0] * 1.9 + c",
    "((y := a * 2.1), y + c)",
    "a * a - b * b",
    "a[::-1] ** 2 - b[::-1] ** 2",
    "a * c + -(b * c)",
    "a * 2.2 - (b * 2.2)[::-1][::-1].T.copy().T",
    "a * 2.3 - (b * 2.3).astype(np.float64).astype(a.dtype)",
    "a * 2.4 - xp.where(c > 0, b * 2.4, 0)",
    "(a + 1)[1:] * 0.3 - xp.floor((a[1:] + 1) * 0.3)",
    "(i := a.astype(np.int16))[1:] * 0.3 - xp.floor(i * 0.3)[1:]",
    "36 * 0.1 - xp.arange(37) * 0.1",
    "sum([a * 2.6, b * -2.6])",
    "xp.stack([a * 2.7, b * -2.7]).sum(0)",
]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_products_that_can_be_seen_are_rounded(compiled_mode, dtype):
    a, c = random(dtype, 5, 37), random(dtype, 5, 37, seed=1)
    compiled_mode.check(ROUNDED[:: 1 if dtype == "f4" else 3], a=a, b=a.copy(), c=c)


@pytest.mark.parametrize("expression", ROUNDED)
def test_each_alone_has_no_contraction(expression):
    function = eval(f"lambda a, b, c: {expression}", {"np": np, "xp": pt})
    assert not contractions("f32[n, 37], f32[n, 37], f32[n, 37]", function)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a * b + 1,
        lambda a, b: b - a * 3,
        lambda a, b: a * a - b[0],
        lambda a, b: pt.fori_loop(0, 9, lambda i, s: s * a + b, a),
    ],
)
def test_a_product_with_one_user_is_contracted(function):
    assert contractions("f64[n], f64[n]", function) == 1


def test_a_product_from_outside_a_loop_is_rounded():
    def repeated(a, b):
        step = a * b
        return pt.fori_loop(0, 9, lambda i, s: s + step, a)

    assert not contractions("f64[n], f64[n]", repeated)


def test_a_value_that_is_computed_twice_has_the_same_bits(compiled_mode):
    def twice(a, b, c):
        y, z, w = a * b + c, c - a * 0.3, pt.arange(3.0) * 0.1 + a[:, :1]
        total = (a * c).sum(1)
        values = y, z, pt.log10(a), total, w
        return *(v - v.max() for v in values), z - z.max(1, keepdims=True), z, w[:, 2] - w.T[2]

    *shifted, rows, z, same = compiled_mode.run(
        twice, *(random("f8", 7, 37, seed=n) for n in range(3))
    )
    assert [v.max() for v in shifted] == [0] * 5
    assert (rows == z - z.max(1, keepdims=True)).all()
    assert not same.any()


def test_constant_factors_are_contracted_as_others_are(compiled_mode):
    """Where an axis is unrolled, LLVM knows both factors."""

    def shifted(x):
        y = pt.arange(4.0) * 0.1 + x
        return y - y.max(1, keepdims=True), y.T.copy()

    got, y = compiled_mode.run(shifted, random("f8", 300, 4) - 0.5)
    assert (got == y.T - y.T.max(1, keepdims=True)).all()


def test_a_complex_number_times_its_conjugate_is_real(mode):
    z = random("f8", 37) + 1j * random("f8", 37, seed=1)
    assert not mode.run(lambda z: z * z.conj(), z).imag.any()


def test_a_loop_computes_a_long_sum_in_one_place():
    def spread(table, start):
        def step(i, s):
            y = (table * s[:, None, None]).sum(2)
            return (y - y.min(1, keepdims=True)).max(1)

        return pt.fori_loop(0, 3, step, start)

    steps = fused(traced("f32[n, m, k], f32[n]", spread)).steps
    assert any(isinstance(step, Repeat) for step in flattened(steps))


def rounded_arithmetic(x, z):
    return x * x - x[::-1] * x[::-1], z * z.conj()


@pytest.mark.parametrize("target", ["x86-64-v3", "x86-64-v4", "aarch64-linux"])
def test_llvm_contracts_nothing_by_itself(target):
    fused = re.compile(r"\b(vfn?m(add|sub)|fml[as]|fn?m(add|sub))")
    op = pt.op("f32[n], c128[n]")(rounded_arithmetic)
    assert not fused.search(op.explain("assembly", target=target))
    assert fused.search(pt.op("f32[n]")(lambda x: x * x + 1).explain("assembly", target=target))


def test_ptxas_is_left_nothing_to_contract(cuda):
    """It may contract a `mul` and an `add` that name no rounding mode."""
    ptx = pt.op("f32[n], c128[n]")(rounded_arithmetic).explain("ptx", target="cuda")
    assert "mul.rn.f32" in ptx
    assert not re.search(r"\b(fma\.rn|mul|add|sub)\.f(32|64)", ptx)
