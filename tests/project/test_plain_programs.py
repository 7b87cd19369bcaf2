"""The benchmark's programs, as people write them for Numba, give the plain function's answers."""

import sys

from folders import ROOT
from processes import run


def test_all_are_right():
    done = run(sys.executable, ROOT / "benchmarks/compare_programs.py", "--check-only")
    assert done.stdout.splitlines()[-1] == "16 passed, 0 failed", done.stdout
