"""The benchmark's programs, as people write them for Numba, give the plain function's answers."""

import sys

from folders import ROOT
from processes import run


def test_all_but_the_one_with_a_list_compile():
    done = run(sys.executable, ROOT / "benchmarks/compare_programs.py", "--check-only")
    *lines, summary = done.stdout.splitlines()
    (refused,) = (line for line in lines if not line.endswith("right"))
    assert refused.split()[:2] == ["spaced_peaks", "TypeError:"]
    assert summary == "15 passed, 1 failed"
