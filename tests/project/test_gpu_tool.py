"""`make gpu` spends its time so that every step is heard from."""

import runpy
import sys

from folders import ROOT
from processes import run

PATH = ROOT / "tools/gpu.py"
TOOL = runpy.run_path(str(PATH))
HANGS = "trap 'echo found so far; exit' INT; sleep 600"


def outcomes(seconds, **commands):
    steps = {name: TOOL["Step"](weight, ["sh", "-c", x]) for name, (weight, x) in commands.items()}
    return [x.split()[0] for x in TOOL["run_all"](steps, {}, seconds).values()]


def test_a_step_that_hangs_reports_and_leaves_time_for_the_rest(capfd):
    found = outcomes(600, first=(1, HANGS), second=(300, "false"), third=(299, "true"))
    assert found == ["UNFINISHED", "FAILED", "passed"]
    assert "found so far" in capfd.readouterr().out


def test_nothing_follows_a_failed_build():
    assert outcomes(600, build=(1, "false"), tests=(1, "true")) == ["FAILED"]


def test_an_unknown_step_is_refused():
    assert "no step 'test'" in run(sys.executable, PATH, "--only", "shapes, test").stderr


def test_the_steps_name_files_that_exist():
    files = {x for step in TOOL["steps"](False).values() for x in step.command if x.endswith(".py")}
    assert files
    assert [x for x in files if not (ROOT / x).exists()] == []
