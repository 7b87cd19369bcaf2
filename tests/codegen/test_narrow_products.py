"""Products that read bytes and half floats as they are."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level, compiled
from guarded import guarded
from plans import func_of, llvm, on_cpu, temporaries, traced, work_at

import opkiln.pytensor as pt
from opkiln.codegen.cpu.planning.blocks import Blocks, Multiply
from opkiln.codegen.kernel_ir.plan import flattened
from opkiln.pytensor.pickles import TENSORS

RNG = np.random.default_rng(0)
SIZES = [(2, 40, 35), (13, 0, 40), (7, 41, 113), (50, 1030, 70), (5, 1027, 2), (1, 67, 40)]


def any_bytes(dtype, *shape):
    """Half of them are extremes, where a saturating instruction would be wrong."""
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    x = RNG.integers(least, most, shape, dtype, endpoint=True)
    return guarded(
        np.where(RNG.random(shape) < 0.5, RNG.choice([least, most], shape), x).astype(dtype)
    )


def multiplies(steps):
    stages = (x for step in steps if isinstance(step, Blocks) for x in step.stages)
    return [x for x in stages if isinstance(x, Multiply)]


def arithmetics(op, **sizes):
    return [str(x.arithmetic) for x in multiplies(work_at(op, **sizes))]


@pytest.mark.parametrize(("left", "right"), list(itertools.product(["uint8", "int8"], repeat=2)))
def test_bytes_are_summed_exactly(left, right):
    op = pt.op(f"{left}[n, k], {right}[k, m]")(lambda x, y: pt.matmul(x, y, dtype=pt.int32))
    for n, k, m in SIZES:
        x, y = any_bytes(left, n, k), any_bytes(right, k, m)
        wanted = x.astype(np.int32) @ y.astype(np.int32)
        np.testing.assert_array_equal(op(x, y), wanted, strict=True)
        np.testing.assert_array_equal(op(np.asfortranarray(x), np.asfortranarray(y)), wanted)
    np.testing.assert_array_equal(pt.matmul(x, y, dtype=pt.int32), wanted, strict=True)
    assert arithmetics(op, n=50, k=99, m=70) == [f"i32.{left[0]}8.{right[0]}8"]
    assert "vpdpbusd" in llvm(op)


def test_unsigned_pairs_are_added_by_one_instruction_at_each_level():
    op = pt.op("u8[n, 70], u8[70, 35]")(lambda x, y: pt.matmul(x, y, dtype=pt.int32))
    assert "vpmaddwd" in op.explain("assembly", target="x86-64-v3")
    built = compiled([func := func_of(op)], CPU_ENGINES).op(func.name, TENSORS)
    x, y = any_bytes("uint8", 11, 70), any_bytes("uint8", 70, 35)
    for engine in CPU_ENGINES:
        with at_level(engine):
            np.testing.assert_array_equal(built(x, y), x.astype(np.int32) @ y, engine)


def test_constant_bytes_are_packed_in_fours():
    weights = any_bytes("int8", 1031, 83)
    op = pt.op("u8[b, n, 1031]")(
        lambda x: x.astype(np.int32) @ pt.asarray(weights).astype(np.int32) * 0.5
    )
    x = any_bytes("uint8", 3, 5, 1031)
    np.testing.assert_array_equal(op(x), x.astype(np.int32) @ weights * 0.5)
    assert arithmetics(op, b=3, n=5) == ["i32.u8.i8"]


@pytest.mark.parametrize("left", ["uint8", "int8"])
@pytest.mark.parametrize("most", [64, 65])
def test_pairs_are_added_in_16_bits_only_if_none_can_saturate(left, most):
    weights = RNG.choice(np.int8([-most, most, 3]), (263, 35))
    func = traced(f"{left}[n, 263]", lambda x: pt.matmul(x, weights, dtype=pt.int32))
    op, x = compiled([func], CPU_ENGINES).op(func.name, TENSORS), any_bytes(left, 11, 263)
    for engine in CPU_ENGINES:
        with at_level(engine):
            np.testing.assert_array_equal(op(x), x.astype(np.int32) @ weights, engine)
    assert multiplies(flattened(on_cpu(func).steps))[0].arithmetic.has_headroom == (most == 64)


@pytest.mark.parametrize("channels", [12, 9])
def test_a_convolution_of_bytes(channels):
    x, w = any_bytes("uint8", 2, channels, 6, 5), any_bytes("int8", 20, channels, 3, 3)

    def layer(x):
        return pt.conv(x.astype(np.int32), pt.asarray(w).astype(np.int32), padding=1)

    op = pt.op(f"u8[n, {channels}, 6, 5]")(layer)
    np.testing.assert_array_equal(op(x), layer(pt.asarray(x)))
    assert arithmetics(op, n=2) == ["i32.u8.i8"]


SCALE, ZERO = np.float32(2.0 ** RNG.integers(-2, 2, 83)), RNG.integers(0, 9, 83).astype(np.uint8)
WIDENED = {
    "f16": (np.float16, lambda w: w.astype(np.float32)),
    "bf16": (ml_dtypes.bfloat16, lambda w: w.astype(np.float32)),
    "i8": (np.int8, lambda w: SCALE * w.astype(np.float32)),
    "u8": (np.uint8, lambda w: (w.astype(np.int32) - ZERO).astype(np.float32) * SCALE),
}


@pytest.mark.parametrize("name", WIDENED)
@pytest.mark.parametrize("is_constant", [True, False])
def test_weights_are_widened_in_registers(name, is_constant):
    dtype, widened = WIDENED[name]
    weights = RNG.integers(0, 100, (300, 83)).astype(dtype)

    def linear(x, w):
        return x @ widened(pt.asarray(weights) if is_constant else w)

    signature = f"f32[n, 300], {name}[300, 83]"
    op = pt.op(signature)(linear)
    for n in 1, 7, 61:
        x = np.float32(RNG.integers(-4, 5, (n, 300)))
        np.testing.assert_array_equal(op(x, weights), x @ widened(weights), strict=True)
    assert [x.split(".")[2] for x in arithmetics(op, n=7)] == [name]
    assert not [x for x in temporaries(on_cpu(traced(signature, linear))) if x.shape == (300, 83)]


def test_a_dtype_that_would_lose_a_kind_is_refused():
    with pytest.raises(TypeError, match="matmul cannot sum f32 in i32"):
        pt.matmul(pt.ones((2, 2), dtype=pt.float32), pt.ones((2, 2), dtype=pt.int8), dtype=pt.int32)
