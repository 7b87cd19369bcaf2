"""A slice of the fuzzer's programs at each instruction-set level. `make fuzz` runs many more."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from cpu_levels import CPU_ENGINES

HERE = Path(__file__).parent


def python(*arguments, **variables):
    environment = os.environ | {"PYTHONPATH": str(HERE)} | variables
    run = subprocess.run(
        [sys.executable, *arguments], env=environment, capture_output=True, text=True
    )
    return run.returncode, run.stdout + run.stderr


@pytest.mark.parametrize("engine", CPU_ENGINES)
def test_random_programs_agree(engine):
    options = f"--first={100 * CPU_ENGINES.index(engine)}", f"--engines=interpreter,eager,{engine}"
    level = {"OPKILN_CPU": "x86-64-v2"} if engine == "v2" else {}
    status, output = python(HERE / "fuzz.py", "--count=12", *options, **level)
    assert status == 0, output


def test_random_programs_agree_on_cuda(emulated):
    status, output = python(HERE / "fuzz.py", "--count=2", "--first=1", "--engines=cuda")
    assert status == 0, output


@pytest.mark.parametrize("fault", ["lambda x, **options: x", "lambda *_, **__: os.abort()"])
def test_a_failure_shrinks_to_a_script_that_fails(fault):
    planted = f"import os, opkiln.pytensor as pt\npt.flip = {fault}\n"
    status, script = python(
        "-c",
        planted
        + """
from chains import Chain, World
from fuzz import script
lines = ["v00 = x + 1", "v01 = xp.flip(v00)", "v02 = xp.sum(v01 * x, axis=0)", "v03 = x > s"]
worlds = [World({"n": 33}, 1, 0, False), World({"n": 65}, 2, 1, True)]
print(script(Chain({"x": ("f32", ["n", 3])}, lines, ["v02", "v03"], worlds), ["eager"]))
""",
    )
    assert status == 0, script
    assert "lines = [\n    'v01 = xp.flip(x)',\n]" in script
    assert "{'n': 2}" in script
    assert python("-c", planted + script)[0] != 0
    assert python("-c", script)[0] == 0
