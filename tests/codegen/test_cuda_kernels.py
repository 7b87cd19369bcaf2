"""Every shape of GPU kernel gives NumPy's values, and compiles to the PTX that it should."""

import dataclasses
import re
from functools import partial

import numpy as np
import pytest
from cuda_code import assert_assembles_with_no_spills, ptx_of, work_at
from modes import CUDA_MODES, assert_same, values
from workloads import WORKLOADS

import opkiln.pytensor as pt
from opkiln.pytensor.eager import library, shards

SYMBOLIC = CUDA_MODES[-1]
COMPILED = [name for name, work in WORKLOADS.items() if work.group in ("fused", "matmul")]
LIBRARY = [(shard, name) for shard, ops in library.definitions(True).items() for name in ops]


def uses_float64(kernels):
    return any(
        re.search(r"\b(add|sub|mul|div|fma|sqrt|rcp)(\.\w+)*\.f64", text) for text in kernels
    )


@pytest.mark.parametrize("name", COMPILED)
@pytest.mark.sampled(8)
def test_a_workload(cuda, name, tmp_path):
    work = WORKLOADS[name]
    dims = {dim: min(size, 69 + 6 * n) for n, (dim, size) in enumerate(work.dims.items())}
    work = dataclasses.replace(work, dims=dims, index_limit=53)
    op, inputs = pt.op(work.signature)(partial(work.body, pt)), work.inputs()
    results, expected = SYMBOLIC.get(op(*map(SYMBOLIC.put, inputs))), work.body(np, *inputs)
    pairs = (
        zip(results, expected, strict=True) if type(expected) is tuple else [(results, expected)]
    )
    for got, want in pairs:
        tolerance = {"float32": 1e-5, "float64": 1e-12}.get(want.dtype.name, 0) * np.abs(want).max()
        np.testing.assert_allclose(got, want, rtol=0, atol=tolerance, strict=True)
    assert_assembles_with_no_spills(kernels := ptx_of(op), tmp_path)
    assert uses_float64(kernels) == ("f64" in work.signature)


@pytest.mark.parametrize("part", range(12))
def test_the_eager_library(cuda, part, request, tmp_path):
    ops = LIBRARY[part::12]
    for shard, name in (
        ops if request.config.getoption("--exhaustive") else [ops[part * len(ops) // 12]]
    ):
        op = library.definitions(True)[shard][name]()
        assert_assembles_with_no_spills(kernels := ptx_of(op, shard == shards.IN_PLACE), tmp_path)
        # libdevice reduces huge angles in float64.
        if name.endswith("f32") and shard not in ("sin", "cos", "tan", "to_f64"):
            assert not uses_float64(kernels), name


@pytest.mark.parametrize(("dtype", "access"), [("f32", "v4.f32"), ("f64", "v2.f64")])
def test_elementwise_accesses_are_128_bits_wide(cuda, dtype, access):
    (text,) = ptx_of(pt.op(f"{dtype}[n]")(lambda x: x * 0.1 + 2))
    assert f"ld.global.{access}" in text
    assert f"st.global.{access}" in text
    assert uses_float64([text]) == (dtype == "f64")


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_row_ops_are_one_kernel_with_shuffles(cuda, name):
    op = pt.op(WORKLOADS[name].signature)(partial(WORKLOADS[name].body, pt))
    (step,) = work_at(op, **WORKLOADS[name].dims)
    assert step.template == "rows"
    assert "shfl.sync" in ptx_of(op)[-1]


@pytest.mark.parametrize("body", [lambda x: x + x.T, lambda x: pt.maximum(x @ x + 1, 0)])
def test_transposes_and_matmuls_are_one_tiled_kernel(cuda, body):
    op = pt.op("f32[1000, 1000]")(body)
    assert len(work_at(op)) == 1
    assert all("ld.shared" in text for text in ptx_of(op))


def test_ptx_is_for_the_first_driver_of_cuda_13(cuda, monkeypatch):
    from opkiln.codegen.cuda import numba_cuda

    later = ".version 9.2\n.target sm_75\n"
    monkeypatch.setattr(numba_cuda.cuda, "compile_ptx", lambda *_, **__: (later, None))
    assert numba_cuda.to_ptx("def kernel(): pass") == {75: later.replace("9.2", "9.0")}


def test_rows_of_every_group_width(cuda):
    def rows(xp, x):
        return x - x.max(1, keepdims=True), x.argmin(1), xp.cumulative_sum(x, axis=1)

    run = SYMBOLIC.prepare(partial(rows, pt), signature="i32[n, m]")
    for length in (1, 3, 17, 33, 100, 129, 300, 700, 1500, 4100, 33_001):
        assert_same(run(x := values("i32", 5, length)), rows(np, x))


def test_split_reductions_and_scans(cuda):
    def columns(xp, x):
        return x.sum(0), x.argmax(0), x.sum(), xp.cumulative_sum(x, axis=0)

    run = SYMBOLIC.prepare(partial(columns, pt), signature="f32[n, m]")
    for shape in ((1, 1), (64, 5), (65, 8), (1000, 37), (9001, 4)):
        assert_same(run(x := values("f32", *shape)), columns(np, x), zero_signs=False)


def test_long_rows_that_are_broadcast_back(cuda):
    def rows(xp, x):
        gap = x - x.max(1, keepdims=True)
        return gap * gap.sum(1, keepdims=True) + x.argmin(1)[:, None]

    run = SYMBOLIC.prepare(partial(rows, pt), signature="i64[n, m]")
    for shape in ((1, 16_385), (3, 21_001), (0, 20_000), (2, 9)):
        assert_same(run(x := values("i64", *shape)), rows(np, x))


def test_a_selection_over_many_blocks_keeps_its_order(cuda):
    run = SYMBOLIC.prepare(lambda x: (x[x > 6], *pt.nonzero(x > 6)), signature="u8[n, m]")
    for shape in ((0, 3), (1, 1), (7, 1025), (1100, 1001)):
        assert_same(run(x := values("u8", *shape)), (x[x > 6], *np.nonzero(x > 6)))


def test_tiles_at_ragged_edges(cuda):
    run = SYMBOLIC.prepare(lambda x, y: (x @ y, x.mT * 2), signature="f64[b, n, k], f64[k, m]")
    for n, k, m in ((1, 1, 1), (3, 0, 2), (64, 16, 64), (65, 33, 130)):
        x, y = values("f64", 2, n, k), values("f64", k, m)
        assert_same(run(x, y), (x @ y, x.mT * 2), zero_signs=False)


def test_indices_beyond_32_bits(cuda):
    op = pt.op("i64[1]")(lambda x: (pt.arange(2**40) + x)[-3:])
    assert op(pt.ones(1, pt.int64, device="cuda")).tolist() == [2**40 - 2, 2**40 - 1, 2**40]
