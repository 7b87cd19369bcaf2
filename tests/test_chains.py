"""A slice of the fuzzer's programs at each instruction-set level. `make fuzz` runs many more."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from opkiln.aot.runtime import CPU_LEVEL

PROGRAMS = 12


@pytest.mark.parametrize(
    ("level", "first", "options"),
    [(2, 0, []), (3, 100, []), (3, 200, ["--wide"]), (4, 300, [])],
    ids=["v2", "v3", "v3 with 512-bit vectors", "v4"],
)
def test_random_programs_agree(level, first, options):
    if level > CPU_LEVEL:
        pytest.skip(f"this CPU lacks x86-64-v{level}")
    command = [sys.executable, Path(__file__).with_name("fuzz.py"), "--verbose", *options]
    run = subprocess.run(
        [*command, f"--first={first}", f"--count={PROGRAMS}"],
        env=os.environ | {"OPKILN_CPU": f"x86-64-v{level}"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout + run.stderr
