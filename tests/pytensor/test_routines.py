"""A slice of the fuzzer's routines, and faults that they must find. `make fuzz` runs many more."""

import re

import numpy as np
import pytest
from cpu_levels import CPU_ENGINES
from exact import Unfit
from folders import SUPPORT
from processes import with_support
from programs import World
from routines import Routine

#: Each takes out a part of what makes scalars, rounding or views NumPy's. To save time, only one
#: engine and one kind of scene look for it.
FAULTS = {
    "traced scalars are mutable": (
        "interpreter",
        "_scalars",
        "tracer.Traced._is_scalar = property(lambda _: False, lambda *_: None)",
    ),
    "eager scalars are mutable": (
        "eager",
        "_scalars",
        "pt.Tensor._is_scalar = property(lambda _: False, lambda *_: None)",
    ),
    "a product with another use is fused": (
        "v3",
        "_rounding",
        "contraction.Counter = lambda keys: mock.MagicMock(__getitem__=lambda *_: 1)",
    ),
    "one of two products is fused": ("v3", "_rounding", "contraction._holders = lambda *_: set()"),
    "traced views miss later writes": (
        "interpreter",
        "_views",
        "aliases.Aliases.current = lambda _, alias: alias.value",
    ),
    "eager results are all in C order": (
        "eager",
        "_reshapes",
        "primitives.kept_order = lambda rank, orders: tuple(range(rank))",
    ),
}
MODULES = """
from unittest import mock
import opkiln.pytensor as pt
from opkiln.codegen.rounding import contraction
from opkiln.pytensor.eager import primitives
from opkiln.pytensor.tracing import aliases, tracer
"""


def routine(lines, results, n=3, **types):
    return Routine(types, lines, results, [World({"n": n}, 1, 1, False)])


def test_random_routines_agree():
    status, output = with_support(SUPPORT / "fuzz.py", "--families=routines", "--count=14")
    assert status == 0, output


def test_few_calls_are_excused():
    options = ["--families=routines", "--count=80", "--first=14", "--engines=interpreter,eager"]
    status, output = with_support(SUPPORT / "fuzz.py", *options)
    assert status == 0, output
    agreed = int(re.search(r"(\d+) calls of \d+ programs agreed", output)[1])
    excused = sum(map(int, re.findall(r"(\d+) calls of \d+ programs excused", output)))
    assert agreed > 700
    assert excused < agreed / 25


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sampled(3)
def test_a_planted_fault_is_found_as_a_wrong_value(fault):
    engine, scene, planted = FAULTS[fault]
    if engine == "v3" and engine not in CPU_ENGINES:
        pytest.skip("this needs an x86-64 CPU with fused multiply-add")
    search = f"""
import idioms
from fuzz import compile_here, failure, random_routine
compile_here()
idioms.SCENES = [idioms.{scene}]
"""
    found = f"""
def is_found(seed):
    return ", wanted [" in failure([random_routine(seed)], [{engine!r}])
print(next(filter(is_found, range(60))))
"""
    status, seed = with_support("-c", MODULES + planted + search + found)
    assert status == 0, seed
    check = f"print(failure([random_routine({int(seed)})], [{engine!r}]), end='')"
    assert with_support("-c", search + check) == (0, "")


def test_a_failure_shrinks_to_a_script_that_fails():
    planted = MODULES + FAULTS["traced scalars are mutable"][-1] + "\n"
    shrink = """
from fuzz import script
from programs import World
from routines import Routine
lines = ["v00 = y + 1", "v01 = v02 = x.max()", "v00[0] = v01", "v02 += 1", "v03 = v00[::2]"]
types, worlds = dict.fromkeys("xy", ("f32", ["n"])), [World({"n": 33}, 1, 0, False)]
print(script(Routine(types, lines, ["v00", "v01", "v03"], worlds), ["interpreter"]))
"""
    status, script = with_support("-c", planted + shrink)
    assert status == 0, script
    assert "lines = [\n    'v01 = v02 = x.max()',\n    'v02 += 1',\n]" in script
    assert "Routine({'x': ('f32', ['n'])}, lines, ['v01'], [World(sizes={'n': 2}" in script
    assert with_support("-c", planted + script)[0] != 0
    assert with_support("-c", script)[0] == 0


@pytest.mark.parametrize(
    ("line", "n"),
    [
        ("v00 = a.sum()  # exact", 3),
        ("v00 = x * c + x  # exact", 3),
        ("v00 = x.astype(np.float16) @ x.astype(np.float16)  # exact", 500),
        ("v00 = (x / 0).astype(np.int32)", 3),
        ("r00 = a.astype(np.float16) * c + 1", 3),
    ],
)
def test_the_oracle_declines_what_has_no_one_answer(line, n):
    program = routine([line], [line[:3]], n, a=("f32", ["n"]), x=("f32", ["n"]))
    with pytest.raises(Unfit):
        program.expected(program.worlds[0])


def test_only_named_refusals_are_excused():
    program = routine(["v00 = x + 1"], ["v00"], x=("f32", ["n"]))
    (world,), named = program.worlds, TypeError("whether the reshape gives a view or a copy")
    assert program.excuse("v2", world, named)
    assert not program.excuse("eager", world, named)
    for engine in ("v2", "eager"):
        for got in (TypeError("an op cannot write to its argument"), (np.zeros(3, np.float32),)):
            assert not program.excuse(engine, world, got)
