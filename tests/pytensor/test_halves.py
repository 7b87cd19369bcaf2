"""f16 and bf16: conversions, rounding after every op, accumulation in f32, and promotion."""

import os
import subprocess
import sys

import numpy as np
import pytest
from folders import SUPPORT
from modes import assert_same, values

import opkiln.pytensor as pt
from opkiln.codegen.llvm import BF16, F16
from opkiln.ir import dtypes
from opkiln.ir.interpreter import interpret
from opkiln.ir.parser import parse_ir


@pytest.fixture(params=["f16", "bf16"])
def half(request):
    if request.param == "bf16":
        pytest.importorskip("ml_dtypes")
    return dtypes.parse(request.param)


@pytest.fixture
def bf16():
    return np.dtype(pytest.importorskip("ml_dtypes").bfloat16)


def every(half):
    return np.arange(1 << 16, dtype=np.uint16).view(half)


def boundaries(half, wide):
    """Numbers at and beside each midpoint, and what they must round to."""
    with np.errstate(invalid="ignore"):
        top = int(np.array(np.inf, half).view(np.uint16))
        exact = every(half)[: top + 1].astype(np.float64)
    exact[top] = 2 * exact[top - 1] - exact[top - 2]
    middle, below = ((exact[:-1] + exact[1:]) / 2).astype(wide), np.arange(top, dtype=np.uint16)
    ends = np.array([np.finfo(wide).max, np.inf], wide)
    x = np.concatenate([np.nextafter(middle, 0), middle, np.nextafter(middle, np.inf), ends])
    bits = np.concatenate([below, below + below % 2, below + 1, np.full(2, top, np.uint16)])
    return np.concatenate([x, -x]), np.concatenate([bits, bits | 0x8000]).view(half)


def test_conversions_round_once(mode, half):
    (x, from_x), (y, from_y) = (boundaries(half, wide) for wide in ("f4", "f8"))
    got = mode.run(
        lambda x, y, z: (x.astype(half), y.astype(half), z.astype("f4"), (z * 1.0).astype("f8")),
        x,
        y,
        every(half),
    )
    with np.errstate(invalid="ignore"):
        assert_same(got, (from_x, from_y, every(half).astype("f4"), every(half).astype("f8")))


def test_conversions_with_no_f16_instructions():
    code = """if True:
        import numpy as np, opkiln.pytensor as pt
        from test_halves import assert_same, boundaries, every
        x, wanted = boundaries(np.dtype("f2"), "f4")
        assert_same(pt.astype(np.append(x, x[0] * np.nan), "f2")[:-1], wanted)
        assert np.isnan(pt.astype(np.float32("nan"), "f2").item())
        assert_same(pt.astype(every("f2"), "f4"), every("f2").astype("f4"))
    """
    run_python(code, OPKILN_CPU="x86-64-v2")


def run_python(code, **settings):
    path = f"{os.path.dirname(__file__)}{os.pathsep}{SUPPORT}"
    environment = os.environ | {"PYTHONPATH": path, **settings}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


def test_literals_round_as_conversions_do(half):
    x, wanted = (array[::97] for array in boundaries(half, "f8"))
    type = BF16 if dtypes.is_bfloat16(half) else F16
    assert [int(type.literal(number)) for number in x.tolist()] == wanted.view("i2").tolist()


def test_every_op_rounds(mode, half):
    x, y = np.random.default_rng(0).normal(size=(2, 999)).astype(half)

    def rounded(z):
        return z.astype(half).astype("f4")

    def formula(x, y):
        return pt.sqrt(abs(x * y + x)) / y - 0.1, pt.floor(x * 8), x < y

    a, b = x.astype("f4"), y.astype("f4")
    first = rounded(rounded(np.sqrt(abs(rounded(rounded(a * b) + a)))) / b) - rounded(np.array(0.1))
    wanted = first.astype(half), np.floor(a * 8).astype(half), a < b
    assert_same(mode.run(formula, x, y), wanted)
    (func,) = parse_ir(pt.op(", ".join([f"{dtypes.name(half)}[n]"] * 2))(formula).ir())
    assert_same(interpret(func, x, y), wanted)


def test_accumulation_is_in_f32(mode, half):
    def totals(x):
        return x.sum(0), x.sum(), x.T @ x, pt.cumulative_sum(x, axis=0), x.max(0), x.argmin(0)

    x = abs(values("f32", 3001, 3)) // 4
    wanted = x.sum(0), x.sum(), x.T @ x, x.cumsum(0), x.max(0)
    wanted = (*(z.astype(half) for z in wanted), x.argmin(0))
    assert_same(mode.run(totals, x.astype(half)), wanted)
    (func,) = parse_ir(pt.op(f"{dtypes.name(half)}[n, 3]")(totals).ir())
    assert_same(interpret(func, x.astype(half)), wanted)


def test_statistics_of_more_elements_than_f16_can_count(mode, half):
    x = np.tile(np.array([1, 5], half), 40_000)
    got = mode.run(lambda x: (x.mean(), x.var(), x.std()), x)
    assert_same(got, tuple(np.array(n, half) for n in (3, 4, 2)))


def test_movement_keeps_every_bit(mode, half):
    inputs = every(half).reshape(256, 256), values("bool", 256)

    def move(xp, x, mask):
        return x.T.reshape(-1), x[[5, 255], ::2], xp.where(mask, x, x[::-1])

    results = mode.run(lambda *inputs: move(pt, *inputs), *inputs)
    for got, wanted in zip(results, move(np, *inputs), strict=True):
        assert (got.dtype, got.tobytes()) == (half, wanted.tobytes())


def test_nextafter_steps_by_the_last_place(mode, half):
    x = every(half)[:0x7BFF]
    up, down = mode.run(lambda x: (pt.nextafter(x, np.inf), pt.nextafter(-x, -np.inf)), x)
    assert_same((up, down), (every(half)[1:0x7C00], -every(half)[1:0x7C00]))


def test_sorting_and_writing(mode, half):
    def formula(x):
        y = x.copy()
        y[::2] = 0.5
        return pt.sort(x), pt.scatter_add(y, [0, 0, 1], 1)

    got = mode.run(formula, np.array([2, np.nan, -np.inf, -1], half))
    wanted = np.array([[-np.inf, -1, 2, np.nan], [2.5, np.nan, 0.5, -1]], half)
    assert_same(got, tuple(wanted))


def test_half_scalars_and_constants(compiled_mode, half):
    name, x, table = dtypes.name(half), values("f64", 3), np.array([0.1, -np.inf, 1e-6], half)
    op = pt.op(f"f64[3], {name}")(lambda x, s: (x * s, pt.where(x == x, table, 0)))
    got = compiled_mode.get(op(compiled_mode.put(x), 0.1))
    assert_same(got, (x * float(table[0]), table))
    assert f"tensor<3x{name}>" in op.ir()


def test_bf16_promotes_as_f16_does(bf16):
    x = pt.ones(3, bf16)
    others = {"bool": bf16, "i1": bf16, "i2": "f4", "i8": "f8", "f2": "f4", "f4": "f4", "c8": "c8"}
    for other, wanted in others.items():
        y = pt.ones(3, other)
        assert (x + y).dtype == pt.where(True, y, x).dtype == pt.concat([x, y]).dtype == wanted
    assert [(x * n).dtype for n in (True, 2, 0.5, 1j)] == [bf16, bf16, bf16, pt.complex64]
    assert pt.exp(x).dtype == pt.softmax(x).dtype == (x + x).dtype == (x + x).dtype == bf16
    assert_same(x > 0.5, np.ones(3, bool))


def test_bf16_on_a_gpu_crosses_dlpack(cuda, bf16):
    x = values("f32", 3, 4).astype(bf16)
    assert_same(pt.from_dlpack(pt.asarray(x).to("cuda")).to("cpu"), x)


def test_ml_dtypes_is_optional():
    run_python("""if True:
        import sys, numpy as np, pytest, opkiln.pytensor as pt
        assert (pt.ones(3, "f2") * 2).astype("f4").sum().item() == 6
        assert "ml_dtypes" not in sys.modules
        sys.modules["ml_dtypes"] = None
        with pytest.raises(TypeError, match="needs the ml_dtypes package"):
            pt.ones(3, "bfloat16")
        double = pt.op("bf16[n]", "f32[n]")(lambda x: x + x)
        assert double(np.ones(1, "f4")) == 2
        from opkiln.pytensor.eager import library
        from opkiln.codegen.cpu.levels import LEVELS
        from opkiln.codegen.pipeline import Module, add_cpu
        for ops in library.definitions(False).values():
            for name in (name for name in ops if name.endswith("_bf16")):
                (func,) = ops[name]().__opkiln_ir__(name)
                add_cpu(Module(), {name: func}, [LEVELS["x86-64-v2"]])
    """)
