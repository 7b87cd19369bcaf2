"""The benchmarks' workloads."""

import importlib

import pytest
from folders import ROOT

with pytest.MonkeyPatch.context() as patch:
    patch.syspath_prepend(ROOT / "benchmarks")
    compare = importlib.import_module("compare")
    WORKLOADS = compare.load("suite")
