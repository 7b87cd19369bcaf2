"""Runs short programs, each a line of statements that ends by setting `r`, against NumPy.

check(mode, ["y = x.copy(); y.T[0] = 1; r = y"], x=values("f32", 3, 5))
"""

import copy
import re

import numpy as np
from modes import NUMPY, Mode, assert_same, outcome, reference, signature_of

import opkiln.pytensor as pt
from opkiln.ir.interpreter import interpret


class Interpreted(Mode):
    """Traces, and runs the IR with no compiling."""

    def prepare(self, function, *examples, signature=None):
        op = pt.op(signature or signature_of(examples, self.symbolic))(function)
        (func,) = op.__opkiln_ir__("traced")
        return lambda *arguments: interpret(func, *arguments)


INTERPRETED = {name: Interpreted(name, True, name == "symbolic") for name in ("static", "symbolic")}


def rows(text, separators=";\n"):
    return [row.strip() for row in re.split(f"[{separators}]", text) if row.strip()]


def function_of(programs, names, xp):
    """Gives the results of all `programs`, in one flat tuple."""
    listed = ", ".join(names)
    lines = [f"def part{n}({listed}): {text}; return r" for n, text in enumerate(programs)]
    parts = "".join(f"part{n}({listed}), " for n in range(len(programs)))
    scope = {"xp": xp, "np": np, "flat": _flat, "__name__": "programs"}
    exec("\n".join([*lines, f"def programs({listed}): return flat({parts})"]), scope)
    return scope["programs"]


def _flat(*results):
    return tuple(x for r in results for x in (r if isinstance(r, tuple | list) else [r]))


def check(mode, programs, ulps=0, batch=12, **inputs):
    """Each gives NumPy's results or exception. Those with results are compiled together."""

    def run(some):
        arguments = map(copy.copy, inputs.values())
        return outcome(mode.run, function_of(some, inputs, mode.xp), *arguments)

    expected = {p: reference(function_of([p], inputs, NUMPY), inputs) for p in programs}
    failing = [p for p in programs if isinstance(expected[p], Exception)]
    passing = mode.frugal().sample(p for p in programs if p not in failing)
    for program in mode.frugal().sample(failing):
        assert_same(run([program]), expected[program], program)
    size = batch if mode.compiled and not isinstance(mode, Interpreted) else 1
    for some in (passing[n : n + size] for n in range(0, len(passing), size)):
        if isinstance(got := run(some), Exception):
            culprit = next((p for p in some if isinstance(run([p]), Exception)), some)
            raise AssertionError(f"{culprit} raised") from got
        for program in some:
            own, got = got[: len(expected[program])], got[len(expected[program]) :]
            assert_same(own, expected[program], program, ulps=ulps)
