"""Matmuls, convolutions and attention on a GPU: on tensor cores, and in the fallback for sm_75."""

from functools import partial

import numpy as np
import pytest
from cuda_code import assert_assembles_with_no_spills, ptx_of, templates_at, work_at
from modes import CUDA_MODES, assert_same

import opkiln.pytensor as pt
from opkiln.ir import dtypes

EAGER, _, COMPILED = CUDA_MODES
F16, F32 = np.float16, np.float32


def small(dtype, *shape):
    """Whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng([*shape, np.dtype(dtype).num])
    is_byte = np.dtype(dtype).itemsize == 1
    return rng.integers(*(-128, 128) if is_byte else (-3, 4), shape).astype(dtype)


def run(op, *arrays):
    return COMPILED.get(op(*map(COMPILED.put, arrays)))


def run_on_turing(emulator, op, *arrays):
    """The second device has yet to load the op's kernels."""
    with emulator.configured(compute_capability=75):
        result = COMPILED.get(op(*(COMPILED.put(x).to("cuda:1") for x in arrays)))
    assert any("sm_80 cannot run on sm_75" in report for report in emulator.reports())
    return result


def biased(x, y, bias):
    return pt.maximum(x @ y + bias, 0)


HALF = pt.op("f16[b, n, k], f16[b, k, m], f16[m]")(biased)


def check_half(runner, b, n, k, m):
    x, y, bias = small(F16, b, n, k), small(F16, b, k, m), small(F16, m)
    expected = np.maximum((x.astype(F32) @ y.astype(F32)).astype(F16) + bias, 0)
    assert_same(runner(HALF, x, y, bias), expected, zero_signs=False)


@pytest.mark.parametrize(
    ("sizes", "templates", "blocks"),
    [
        ((1, 1, 1, 1), ["matmul"], 1),
        ((1, 3, 0, 2), ["matmul"], 1),
        ((2, 70, 104, 72), ["matmul"], 8),
        ((1, 65, 33, 67), ["matmul"], 4),
        ((1, 9, 328, 16), ["matmul", "rows"], 3),
        ((33, 129, 40, 136), ["matmul"], 132),
    ],
    ids=["one", "no terms", "aligned", "ragged", "split", "big tiles"],
)
def test_a_half_matmul_reads_its_arguments_as_they_are(cuda, sizes, templates, blocks):
    given = dict(zip("bnkm", sizes, strict=True))
    assert templates_at(HALF, **given) == templates
    assert f" {blocks} block" in HALF.explain(target="cuda", sizes=given)
    check_half(run, *sizes)


def test_two_products_share_a_kernel(cuda):
    op = pt.op("f16[33, 40], f16[40, 17], f16[40, 17]")(lambda x, w, v: (x @ w) * (x @ v))
    x, w, v = small(F16, 33, 40), small(F16, 40, 17), small(F16, 41, 17)[1:]
    assert templates_at(op) == ["matmul"]
    assert_same(run(op, x, w, v), (x @ w) * (x @ v), zero_signs=False)


def test_repeated_layers_share_their_kernels():
    def layers(x, w):
        for layer in [pt.tanh] * 4:
            x = layer(x @ w)
        return x

    steps = work_at(pt.op("f32[300, 300], f32[300, 300]")(layers))
    assert len({step.code.source for step in steps}) <= 4 < len(steps)


def test_any_strides(cuda):
    x, y, bias = small(F16, 1, 40, 24).mT, small(F16, 1, 81, 48)[:, 1::2, ::-1], small(F16, 48)
    assert_same(run(HALF, x, y, bias), np.maximum(x @ y + bias, 0), zero_signs=False)


def test_turing_has_a_fallback(emulated):
    check_half(partial(run_on_turing, emulated), 2, 70, 100, 72)


def test_each_architecture_has_its_own_instructions(cuda, tmp_path):
    texts = ptx_of(HALF)
    for text in texts:
        used = [word in text for word in ("mma.sync", "ldmatrix", "cp.async")]
        assert used == [".target sm_80" in text] * 3
    assert sum(".target sm_80" in text for text in texts) == 3
    assert_assembles_with_no_spills(texts, tmp_path)


def test_explain_shows_both_and_f32_stays_f32(cuda):
    text = pt.op("f32[8, 16], f32[16, 8]")(pt.matmul).explain("ptx", target="cuda")
    assert all(
        word in text for word in (".target sm_80", ".target sm_75", "cp.async", "fma.rn.f32")
    )
    assert "mma" not in text


def test_bf16_with_both_operands_transposed(cuda):
    bf16 = pytest.importorskip("ml_dtypes").bfloat16
    op = pt.op("bf16[72, 40], bf16[24, 72]")(lambda x, y: x.T @ y.T)
    x, y = small(bf16, 72, 40), small(bf16, 24, 72)
    assert_same(
        run(op, x, y), (x.T.astype(F32) @ y.T.astype(F32)).astype(x.dtype), zero_signs=False
    )
    assert "f32.bf16.bf16.f32" in ptx_of(op)[0]


@pytest.mark.parametrize(("left", "sums", "types"), [("u8", "i32", "u8.s8"), ("i8", "i8", "s8.s8")])
def test_bytes(cuda, left, sums, types, tmp_path):
    dtype = dtypes.parse(sums)
    op = pt.op(f"{left}[70, 112], i8[112, 20]")(partial(pt.matmul, dtype=dtype))
    x, y = small(dtypes.parse(left), 70, 112), small(np.int8, 112, 20)
    assert_same(run(op, x, y), np.matmul(x, y, dtype=dtype))
    assert f"m16n8k32.row.col.s32.{types}.s32" in "".join(ptx_of(op))
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)
    if cuda:
        assert_same(run_on_turing(cuda, op, x, y), np.matmul(x, y, dtype=dtype))


@pytest.mark.parametrize("dtype", ["bool", "i64", "c128"])
def test_other_dtypes_share_the_tiles(cuda, dtype, tmp_path):
    op = pt.op(f"{dtype}[35, 66], {dtype}[35, 9]")(lambda x, y: x.T @ y)
    x, y = ((small(int, 35, n) // 3).clip(0).astype(dtypes.parse(dtype)) for n in (66, 9))
    assert_same(run(op, x, y), x.T @ y, zero_signs=False)
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)


@pytest.mark.parametrize(
    ("left", "right", "sums"), [(F16, F16, F16), (np.uint8, np.int8, np.int32)]
)
def test_an_eager_matmul_makes_no_wider_copy(emulated, left, right, sums):
    x, y = small(left, 20, 32), small(right, 16, 32).T
    product = pt.matmul(EAGER.put(x), EAGER.put(y), dtype=sums)
    assert_same(EAGER.get(product), np.matmul(x, y, dtype=sums), zero_signs=False)
    assert len(emulated.launches()) == 1


@pytest.mark.parametrize("layer", [pt.conv, partial(pt.conv_transpose, stride=3)])
def test_an_eager_half_convolution_rounds_once(cuda, layer):
    arrays = small(F16, 1, 4, 5) * 100 + 1, small(F16, 4, 4, 2) * 9, small(F16, 4)
    assert_same(EAGER.run(layer, *arrays), layer(*arrays).numpy(), zero_signs=False)


@pytest.mark.parametrize("channels", [3, 40])
def test_half_convolutions(cuda, channels, tmp_path):
    conv = partial(pt.conv, stride=(1, 2), padding=1)
    op = pt.op(f"f16[2, {channels}, 7, 9], f16[24, {channels}, 3, 3]")(conv)
    x, w = small(F16, 2, channels, 7, 9), small(F16, 24, channels, 3, 3)
    patches = np.lib.stride_tricks.sliding_window_view(
        np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3)
    )
    expected = np.einsum("bchwij,ocij->bohw", patches[:, :, :, ::2].astype(F32), w.astype(F32))
    assert_same(run(op, x, w), expected.astype(F16), zero_signs=False)
    assert {x.buffer.dtype for step in work_at(op) for x in step.writes()} == {np.dtype(F16)}
    (text,) = (text for text in ptx_of(op) if "mma.sync" in text)
    assert text.count("cp.async.cg") == (2 if channels == 40 else 0)
    assert_assembles_with_no_spills([text], tmp_path)


def attend(xp, q, k, v):
    queries, keys = xp.arange(q.shape[-2])[:, None], xp.arange(k.shape[-2])
    scores = xp.where(keys <= queries + 40, q @ k.mT / 4, -np.inf)
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def test_attention_stores_no_scores_unless_they_are_few():
    op = pt.op("f32[h, n, d], f32[h, t, d], f32[h, t, d]")(partial(attend, pt))
    assert templates_at(op, h=12, n=512, t=512, d=64) == ["attention"]
    assert templates_at(op, h=32, n=4096, t=4096, d=128) == ["attention"]
    assert "attention" not in templates_at(op, h=12, n=1, t=4096, d=64)


def test_attention_between_the_projections_of_its_heads():
    def layer(x, w):
        q, k, v = (
            y.reshape(len(x), -1, 4, 32).transpose(0, 2, 1, 3) for y in np.split(x @ w, 3, -1)
        )
        return (pt.softmax(q @ k.mT) @ v).transpose(0, 2, 1, 3).reshape(x.shape)

    op = pt.op("f16[b, t, 128], f16[128, 384]")(layer)
    assert templates_at(op, b=16, t=128) == ["matmul", "attention"]


@pytest.mark.parametrize("keys", [70, 1030], ids=["fused", "stored"])
def test_attention_that_divides_afterwards(cuda, keys):
    def late(xp, q, k):
        weights = xp.exp((scores := q @ k.T) - scores.max(-1, keepdims=True))
        return weights @ k / weights.sum(-1, keepdims=True)

    op = pt.op(f"f32[35, 12], f32[{keys}, 12]")(partial(late, pt))
    assert templates_at(op).count("matmul") == (2 if keys > 1024 else 0)
    assert "stages" in op.explain(target="cuda") or keys > 1024
    q, k = small(F32, 35, 12) / 2, small(F32, keys, 12)
    np.testing.assert_allclose(run(op, q, k), late(np, q, k), 0, 1e-5)


def test_scores_that_have_another_use_are_stored():
    op = pt.op("f32[40, 16], f32[50, 16]")(lambda q, k: ((p := pt.softmax(q @ k.T)) @ k, p))
    assert "attention" not in templates_at(op)


@pytest.mark.parametrize(("dtype", "width", "tolerance"), [("f16", 72, 4e-3), ("f32", 20, 1e-5)])
def test_attention(cuda, dtype, width, tolerance, tmp_path):
    shapes = (2, 37, 24), (2, 71, 24), (2, 71, width)
    op = pt.op(", ".join(f"{dtype}{[*shape]}" for shape in shapes))(partial(attend, pt))
    arrays = [small(dtypes.parse(dtype), *shape) / 2 for shape in shapes]
    arrays[0][1, 5, 0] = np.nan
    assert templates_at(op) == ["attention"]
    for runner in [run, partial(run_on_turing, cuda)] if cuda else [run]:
        expected = attend(np, *arrays)
        np.testing.assert_allclose(runner(op, *arrays), expected, 0, tolerance, strict=True)
    assert ("mma.sync" in ptx_of(op)[0]) == (dtype == "f16")
    assert_assembles_with_no_spills(ptx_of(op), tmp_path)
