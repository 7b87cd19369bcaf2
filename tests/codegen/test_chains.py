"""A slice of the fuzzer's programs at each instruction-set level. `make fuzz` runs many more."""

import pytest
from cpu_levels import CPU_ENGINES
from folders import SUPPORT
from processes import with_support


@pytest.mark.parametrize(("first", "cap"), [(0, ""), (100, "x86-64-v2")])
def test_random_programs_agree(first, cap):
    """The cap is for eager use, which runs at the highest level."""
    status, output = with_support(
        SUPPORT / "fuzz.py", "--families=chains", "--count=14", f"--first={first}", OPKILN_CPU=cap
    )
    assert status == 0, output


def test_each_level_runs_its_own_kernels():
    status, output = with_support(
        "-c",
        """
from chains import Chain
from programs import World
from cpu_levels import CPU_ENGINES
from fuzz import compile_here, failure
from opkiln.codegen import abi
from opkiln.codegen.cpu import host
from opkiln.codegen.llvm import VOID

def idle_if_broken(module, name, schedule, emit=host.emit_task):
    level = schedule.level
    if {1: "wide"}.get(level.number, f"v{level.number}") == broken:
        return module.function(name, VOID, abi.TASK_PARAMETERS)
    return emit(module, name, schedule)

compile_here()
host.emit_task = idle_if_broken
chain = Chain({"x": ("f32", [9])}, ["v00 = x + 1"], ["v00"], [World({}, 0, 0, False)])
for broken in CPU_ENGINES:
    said = failure([chain], CPU_ENGINES)
    print(*(engine for engine in CPU_ENGINES if f"{engine} in World" in said))
""",
    )
    assert (status, output.splitlines()) == (0, CPU_ENGINES)


def test_random_programs_agree_on_cuda(emulated):
    status, output = with_support(
        SUPPORT / "fuzz.py", "--families=chains", "--count=2", "--first=1", "--engines=cuda"
    )
    assert status == 0, output


@pytest.mark.parametrize("fault", ["lambda x, **options: x", "lambda *_, **__: os.abort()"])
def test_a_failure_shrinks_to_a_script_that_fails(fault):
    planted = f"import os, opkiln.pytensor as pt\npt.flip = {fault}\n"
    status, script = with_support(
        "-c",
        planted
        + """
from chains import Chain
from programs import World
from fuzz import script
lines = ["v00 = x + 1", "v01 = xp.flip(v00)", "v02 = xp.sum(v01 * x, axis=0)", "v03 = x > s"]
worlds = [World({"n": 33}, 1, 0, False), World({"n": 65}, 2, 1, True)]
print(script(Chain({"x": ("f32", ["n", 3])}, lines, ["v02", "v03"], worlds), ["eager"]))
""",
    )
    assert status == 0, script
    assert "lines = [\n    'v01 = xp.flip(x)',\n]" in script
    assert "{'n': 2}" in script
    assert with_support("-c", planted + script)[0] != 0
    assert with_support("-c", script)[0] == 0
