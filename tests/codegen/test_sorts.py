"""The CPU's routines that sort, select and search: every path, at every level."""

import itertools
import shutil

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES, at_level
from modes import assert_same
from plans import func_of, llvm, on_cpu, temporaries, work_at
from processes import output, write_module

import opkiln.pytensor as pt
from opkiln.aot.cli import main
from opkiln.ir import dtypes

LEVELS = [name for name in CPU_ENGINES if name != "wide"] or ["v2"]
#: Around the size of each network, and of each vector that ranks.
SIZES = sorted({(1 << n) + more for n in range(10) for more in (-1, 0, 1)} | {23, 100, 3001})[1:]


def rows_of(dtype, size, rng):
    """One row for each path."""
    words = np.dtype(f"u{dtype.itemsize}")
    bits = rng.integers(0, 256, size * dtype.itemsize, np.uint8).view(dtype)
    ties = [0, -0.0, np.nan, -np.nan, 1, np.inf, -np.inf] if dtype.kind == "f" else [0, 1, 100]
    close = rng.integers(0, size + 1, size).astype(words)
    close[0] = np.iinfo(words).max // 4  # It leaves no room for the others' low bits.
    skewed = words.type(1) << rng.integers(0, 8 * dtype.itemsize, size).astype(words)
    rising = np.sort(rng.choice(bits[: size // 2 + 1], size))
    rows = [
        bits,
        rng.choice(ties, size),
        close.view(dtype),
        skewed.view(dtype),
        rising,
        rising[::-1],
    ]
    rows += [np.sort(bits)[::-1], np.arange(size) % 4, np.arange(size) != size // 3]
    return np.stack([row.astype(dtype) for row in rows])


def stable_order(x):
    return np.argsort(x.astype("f8") if x.dtype.kind == "f" else x, stable=True)


def assert_sorts(x):
    up, down = stable_order(x), x.shape[-1] - 1 - stable_order(x[:, ::-1])[:, ::-1]
    for order, descending in (up, False), (down, True):
        assert_same(pt.argsort(x, descending=descending).numpy(), order, x.shape)
        got = pt.sort(x, descending=descending).numpy()
        assert got.tobytes() == np.take_along_axis(x, order, -1).tobytes(), x.shape


def assert_partitions(x, ranks):
    order = stable_order(x)
    wanted = np.take_along_axis(x, order, -1)
    elements, positions = pt.partition(x, ranks).numpy(), pt.argpartition(x, ranks).numpy()
    cuts = sorted({0, x.shape[-1], *ranks, *(ranks + 1)})
    for part in itertools.starmap(slice, itertools.pairwise(cuts)):
        np.testing.assert_array_equal(
            np.sort(elements[:, part].astype("f8")), wanted[:, part].astype("f8")
        )
        np.testing.assert_array_equal(np.sort(positions[:, part]), np.sort(order[:, part]))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["u8", "f16", "i32", "f32", "u64", "f64"])
def test_every_path_of_a_sort(name, level, request):
    rng, dtype = np.random.default_rng(0), dtypes.parse(name)
    with at_level(level):
        for size in range(1, 1100) if request.config.getoption("--exhaustive") else SIZES:
            assert_sorts(x := rows_of(dtype, size, rng))
            assert_partitions(x, rng.integers(0, size, rng.choice([1, 2, 5, 70])))


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", ["f16", "f64"])
def test_long_rows_on_any_number_of_threads(name):
    rows, before = (
        rows_of(dtypes.parse(name), 131_101, np.random.default_rng(0)),
        pt.get_num_threads(),
    )
    ranks = np.array([5, 70_000, 70_001])
    try:
        for x in np.split(rows[[0, 1, 2, 3, 5, 8]], 3):
            parts = []
            for threads in (1, 3):
                pt.set_num_threads(threads)
                parts.append(
                    [f(x, ranks).numpy().tobytes() for f in (pt.partition, pt.argpartition)]
                )
            assert parts[0] == parts[1]
            assert_sorts(x)
            assert_partitions(x, ranks)
    finally:
        pt.set_num_threads(before)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("level", LEVELS)
@pytest.mark.parametrize("name", ["u8", "f16", "f32", "i64", "f64"])
def test_every_path_of_a_search(name, level):
    rng, dtype = np.random.default_rng(0), dtypes.parse(name)
    queries = rows_of(dtype, 700, rng).ravel()
    with at_level(level):
        for size, side in itertools.product([0, 1, 24, 25, 2000], ["left", "right"]):
            table = rng.choice(queries, size)
            table = table[stable_order(table)]
            for some in queries, queries[:3], queries[stable_order(queries)]:
                wide = (z.astype("f8") if dtype.kind == "f" else z for z in (table, some))
                assert_same(
                    pt.searchsorted(table, some, side).numpy(), np.searchsorted(*wide, side)
                )


@pytest.mark.parametrize("name", ["i64", "f32"])
def test_every_way_of_isin(name):
    rng, dtype = np.random.default_rng(0), dtypes.parse(name)
    isin = pt.op(f"{name}[n], {name}[m]")(lambda x, values: np.isin(x, values))
    ends = [np.nan, -0.0] if dtype.kind == "f" else [-(2**63), 2**63 - 1]
    for count, spread, has_ends in itertools.product([0, 1, 6, 7, 24, 25, 99], [99, 10**7], [0, 1]):
        pool = np.concatenate(
            [np.array(ends, dtype), rng.integers(-spread, spread, 150).astype(dtype)]
        )
        x, values = rng.permutation(pool), pool[2 - 2 * has_ends :][:count]
        assert_same(isin(x, values), np.isin(x, values), count)


def test_in_loops_that_threads_share():
    @pt.op("i16[m, n], i16[k]")
    def f(x, values):
        out = np.zeros(len(x))
        for i in pt.prange(len(x)):
            out[i] = (
                np.median(x[i]) + np.isin(x[i], values).sum() + np.sort(x[i, :i]).cumsum().sum()
            )
        return out

    rng = np.random.default_rng(0)
    for shape in (1, 70_000), (3, 70_000), (40, 9):
        arguments = rng.integers(0, 999, shape, "i2"), rng.integers(0, 999, 50, "i2")
        assert_same(f(*arguments), f.__wrapped__(*arguments))


def test_a_sort_of_an_argument_needs_no_memory_but_its_result():
    for function in pt.sort, pt.argsort, lambda x: pt.sort(x, descending=True):
        op = pt.op("f32[m, n]")(function)
        assert not temporaries(on_cpu(func_of(op)))
        assert len(work_at(op, m=3, n=1000)) == 1


@pytest.mark.parametrize(
    "function",
    [np.median, np.nanmedian, lambda x: np.quantile(x, [0.1, 0.7]), lambda x: pt.topk(x, 3)],
)
def test_selection_says_which_ranks_it_wants(function):
    work = work_at(pt.op("f32[n]")(lambda x: function(x)), n=1000)
    assert [len(step.inputs) for step in work if step.label == "sort"] == [2]


def test_an_op_only_names_the_code_that_sorts():
    text = llvm(pt.op("f64[n]")(lambda x: np.unique(x)))
    assert 'declare void @"opkiln.sort_values.64.x86-64-v3"' in text
    assert "sort_positions" not in text


ARM_OPS = """
@pt.op("f32[n]", "f64[n]")
def wrong(x):
    ordered, order = pt.sort(x), pt.argsort(x)
    found = ordered[pt.searchsorted(ordered, x)]
    faults = (ordered[:-1] > ordered[1:]).sum() + (x[order] != ordered).sum() + (found != x).sum()
    return faults + (pt.sort(order) != pt.arange(len(x))).sum()
"""
ARM_PROGRAM = """
#include "ops.h"
static float x[5000];
static double y[5000];
int main(void) {
    for (int64_t n = 1, wrong[2]; n < 5000; n += 1 + n / 4) {
        for (int i = 0; i < n; i++) x[i] = y[i] = rand() % 3000 / 7.0 - 99;
        if (ops_wrong_f32(x, n, wrong, NULL) || ops_wrong_f64(y, n, wrong + 1, NULL)) return 1;
        if (wrong[0] || wrong[1]) return 2;
    }
    puts("right");
}
"""


@pytest.mark.skipif(
    not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])),
    reason="needs ARM's tools",
)
def test_on_arm(tmp_path):
    source = write_module(tmp_path / "ops.py", ARM_OPS)
    assert (
        main(["build", str(source), "-o", str(tmp_path), "--header", "--target", "aarch64-linux"])
        == 0
    )
    (tmp_path / "main.c").write_text(ARM_PROGRAM)
    (library,) = tmp_path.glob("*.so")
    output("aarch64-linux-gnu-gcc", "main.c", library, f"-Wl,-rpath,{tmp_path}", cwd=tmp_path)
    assert (
        output("qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "./a.out", cwd=tmp_path) == "right"
    )
