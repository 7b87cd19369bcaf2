"""Programs up to each stated limit compile, and those past it are refused with the reason."""

from functools import reduce

import numpy as np
import pytest
from ir_samples import constant, func
from modes import assert_same, values
from plans import fused

import opkiln.pytensor as pt
from opkiln.codegen.kernel_ir import nodes as k
from opkiln.codegen.kernel_ir.plan import Launch
from opkiln.ir import expr, lexer, limits
from opkiln.ir.parser import parse_ir


def chain(step, count):
    def function(x):
        x = x.copy()
        for n in iter(range(count)):  # A loop over an iterator is always unrolled.
            x = step(x, n)
        return x

    return function


def assigned(x, n):
    x[n % 7] = n
    return x


STEPS = {
    "maps": lambda x, n: x + 1,
    "assignments": assigned,
    "concats": lambda x, n: pt.concat([x, np.float32([n])]),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_chain_does_not_recurse_and_its_code_grows_in_step(name):
    def nodes(count):
        (traced,) = pt.op("f32[7]")(chain(STEPS[name], count)).__opkiln_ir__("f")
        kernels = [step.kernel for step in fused(traced).steps if isinstance(step, Launch)]
        return sum(len(kernel.stores) + len(list(k.walk(kernel.roots))) for kernel in kernels)

    assert nodes(1000) <= 11 * nodes(100)


def test_a_chain_of_ten_thousand_ops(request):
    if not request.config.getoption("--exhaustive"):
        pytest.skip("it takes ten seconds")
    x = values("f32", 9)
    assert_same(pt.op("f32[n]")(chain(STEPS["maps"], 10_000))(x), x + 10_000)


def test_rank():
    x = values("f32", 2, *[1] * 62, 3)
    signature = f"f32[n, {'1, ' * 62}m]"
    assert_same(pt.op(signature)(lambda x: x.T * 2)(x), x.T * 2)
    with pytest.raises(ValueError, match="at most 64 axes"):
        pt.op(signature)(lambda x: x[None]).ir()


def nest(depth):
    if not depth:
        return lambda x: x + 1
    return lambda x: pt.fori_loop(0, 2, lambda i, s: nest(depth - 1)(s), x)


def test_nesting():
    x, deepest = np.arange(3), pt.op("i64[n]")(nest(16))
    assert_same(deepest(x), x + 2**16)
    with pytest.raises(ValueError, match="loops nest more than 16 deep"):
        pt.op("i64[n]")(nest(17)).ir()
    loops = (f"@for() <{{count = 1, counter = S<i{n}>}}> ({{" for n in range(5000))
    with pytest.raises(ValueError, match=":19:3: loops nest more than 16 deep"):
        parse_ir(func("", *loops))


def test_operations(monkeypatch):
    text = pt.op("f32[n]")(chain(lambda x, n: -x, 51)).ir()
    monkeypatch.setattr(limits, "MAX_OPERATIONS", 50)
    assert pt.op("f32[n]")(chain(lambda x, n: -x, 50)).ir()
    with pytest.raises(ValueError, match=r"test_limits.py:\d+:.*at most 50 operations"):
        pt.op("f32[n]")(chain(lambda x, n: -x, 10**12)).ir()
    with pytest.raises(ValueError, match=r":53:3: .*at most 50 operations"):
        parse_ir(text + "never read ?")


def test_the_results_of_a_loop():
    with pytest.raises(ValueError, match="at most 1024 results, got 1025"):
        pt.op("f32[n]")(lambda x: pt.fori_loop(0, 2, lambda i, s: s, (x,) * 1025)[0]).ir()


def test_text_and_constants(monkeypatch):
    with pytest.raises(ValueError, match="may take 17,179,869,184 bytes, and these take 20,000,"):
        parse_ir(constant("dense<1> : tensor<5000000000xi32>", "i32[5000000000]"))
    monkeypatch.setattr(limits, "MAX_CONSTANT_BYTES", 100)
    with pytest.raises(ValueError, match="these take 128; pass big tensors as arguments"):
        pt.op("f64[8]")(lambda x: x + np.ones(8) + np.zeros(8)).ir()
    monkeypatch.setattr(lexer, "MAX_TEXT", 10)
    with pytest.raises(ValueError, match="IR text has at most 10 characters, got 11"):
        parse_ir(" " * 11)


@pytest.mark.parametrize(
    "size",
    [
        " * ".join(f"(a + b + c + {n})" for n in range(999)),
        "mod(" * 49 + "a" + ", b) + c" * 49,
        " * ".join("a" * 999),
        " * ".join(["9" * 99] * 999),
        f"min({', '.join(f'{n} * a - b' for n in range(999))})",
    ],
    ids=["terms", "calls", "factors", "digits", "arguments"],
)
def test_sizes_in_text(size):
    with pytest.raises((ValueError, OverflowError), match=r":3:\d+: .*(too|overflows|at most)"):
        parse_ir(func("%x: T<f32[a, b, c]>", f"%0 = @size() {{value = S<{size}>}}"))


def test_a_size_that_doubles_at_each_step(monkeypatch):
    assert "opkiln.let" in pt.op("f32[n]")(chain(lambda x, n: x[x.shape[0] // 3 :], 40)).ir()
    monkeypatch.setattr(expr, "MAX_SIZE_TEXT", 1000)
    with pytest.raises(ValueError, match=r"test_limits.py:\d+:.*is too complicated"):
        pt.op("i64")(lambda k: reduce(lambda k, _: k - k // 3, range(99), k)).ir()
    assert "f32[n]" in pt.op("f32[n]")(chain(lambda x, n: pt.concat([x[1:], x[:1]]), 20)).ir()
