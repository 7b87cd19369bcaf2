"""A slice of the fuzzer's ordinary Python, and faults that it must find. `make fuzz` runs more."""

import re

import pytest
from control.program import Control, Hazard
from cpu_levels import CPU_ENGINES
from exact import Unfit
from folders import SUPPORT
from processes import with_support
from programs import World

BEST = CPU_ENGINES[0 if "wide" in CPU_ENGINES else -1]
PRELUDE = """
from control.program import Control
from fuzz import compile_here, failure
from programs import World
from opkiln.codegen import host
compile_here()
def said(*lines):
    program = Control({"x": ("i64", ["n"])}, lines, ["s"], [World({"n": 99}, 1, 0, False)])
    return failure([program], [ENGINE])
"""
NO_INDEX_CHECKS = """
fail_if = host.Host.fail_if
host.Host.fail_if = lambda self, failed, status, *rest: (
    status == host.abi.ERRORS["IndexError"] or fail_if(self, failed, status, *rest)
)
"""


def program(*lines, family=Control, n=40):
    return family({"x": ("f32", ["n"])}, lines, ["s"], [World({"n": n}, 1, 1, False)])


@pytest.mark.parametrize(
    ("family", "count", "engines"),
    [("control", 16, "interpreter"), ("control", 6, BEST), ("hazards", 5, BEST)],
)
def test_random_programs_agree(family, count, engines):
    options = [f"--families={family}", f"--count={count}", "--first=1", f"--engines={engines}"]
    status, output = with_support(SUPPORT / "fuzz.py", *options)
    assert status == 0, output
    assert int(re.search(r"(\d+) programs agreed", output)[1]) > 0.8 * count


def test_planted_faults_are_found():
    """A promise that is false, and a stray store into an argument or into scratch memory."""
    script = f"""ENGINE = {BEST!r}{PRELUDE}{NO_INDEX_CHECKS}
assert ", wanted [" in said("for i in pt.prange(1, len(x)): x[i] += x[i - 1]")
stray = "u = x + 1", "for i in range(len(x)): u[i + s] += x[i]", "s = u.sum()"
assert "Segmentation fault" in said(*stray)
assert said("for i in range(len(x)): x[i + s] += 1")
"""
    assert with_support("-c", script) == (0, "")


@pytest.mark.parametrize(
    "line",
    [
        "for e in x: d += e / 3",
        "x[0] = x[1] * (x[2] / 7 + 0.1) + 1",
        "for e in x: s = s * 1000",
        "while True: pass",
    ],
)
def test_the_oracle_declines_what_has_no_one_answer(line):
    with pytest.raises(Unfit):
        program(line).expected(*program().worlds)


def test_only_a_false_promise_leaves_the_answer_open():
    for promise, is_excused in ("pt", False), ("falsely", True):
        hazard = program(f"for i in {promise}.prange(len(x)): x[i] = 1", family=Hazard)
        assert bool(hazard.excuse("v2", *hazard.worlds, ())) == is_excused
