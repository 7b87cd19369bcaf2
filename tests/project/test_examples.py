"""The demo and the benchmarks run, and compute what NumPy does. Nothing here judges a time."""

import dataclasses
import sys

import numpy as np
import pytest
from folders import ROOT
from processes import output
from workloads import WORKLOADS, compare


@pytest.mark.parametrize("name", WORKLOADS)
def test_a_small_workload_matches_numpy(name):
    work = WORKLOADS[name]
    dims = {dim: min(size, 53 + 6 * n) for n, (dim, size) in enumerate(work.dims.items())}
    work = dataclasses.replace(work, dims=dims, index_limit=53)
    results, expected = (compare.ENGINES[engine](work)() for engine in ("opkiln", "numpy"))
    pairs = (
        zip(results, expected, strict=True) if type(expected) is tuple else [(results, expected)]
    )
    for got, want in pairs:
        tolerance = {"float32": 1e-5, "float64": 1e-12}.get(want.dtype.name, 0) * np.abs(want).max()
        np.testing.assert_allclose(np.asarray(got), want, rtol=0, atol=tolerance, strict=True)


def test_the_demo():
    assert output(sys.executable, ROOT / "examples/demo.py").endswith("matches NumPy's.")


def test_the_start_up_benchmark():
    assert output(sys.executable, ROOT / "benchmarks/startup.py", "--runs", 1).count("target") == 5
