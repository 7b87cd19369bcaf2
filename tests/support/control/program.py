"""A program in ordinary Python. Its oracle is the plain function, exceptions included."""

import ast
import random
import re
from dataclasses import replace
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np
from adversary import adversary
from control_flow import defined, executed
from exact import defined_casts
from guarded import margins
from modes import ERRORS, assert_same
from programs import Program, placed

from .audit import Audit, probed
from .reducing import free_names, names, smaller_bodies
from .statements import RESULTS

#: The arguments that a program may write. The others lie in pages that cannot be written.
WRITTEN = "xyg"
#: The steps of loops in one call. The plain function takes some microseconds for each.
MOST_STEPS = 60_000
#: These engines take a hundred times as long.
_MOST_STEPS_OF = {"interpreter": 300, "cuda": 3000}
_RAISED = (*ERRORS, AssertionError, KeyError, UnboundLocalError)
#: The second name marks a `prange` whose promise may be false.
_IMPORTS = "import math\nimport opkiln.pytensor as falsely\n"
#: With none of these, even the sign of a zero has one right answer.
_REORDERED = re.compile(r"[-+]=|@|\.(sum|min|max)")


class Run(NamedTuple):
    outcome: tuple | Exception
    steps: int


class Control(Program):
    """`results` are expressions. An outcome is their values, and then the written arguments."""

    numbers: ClassVar = {"s": "i64", "d": "f64"}
    errors: ClassVar = _RAISED
    compiling = staticmethod(adversary)
    runs_backwards: ClassVar = True
    shares_artifacts: ClassVar = False

    def source(self):
        return self._source

    @cached_property
    def _source(self):
        results = f"({''.join(f'{x}, ' for x in self.results)})"
        body = ast.parse("\n".join([*self.lines, f"return {RESULTS}"]).replace(RESULTS, results))
        module = ast.parse(f"{_IMPORTS}def f({', '.join([*self.types, *self.numbers])}): pass")
        hoisting = _Hoisting()
        module.body[-1].body = hoisting.visit(body).body
        module.body += hoisting.helpers
        return ast.unparse(module) + "\n"

    def function(self, xp):
        return defined(self.source())

    def inputs(self, world):
        """`r` has fractions that round, and the other arrays small whole numbers."""
        inputs = super().inputs(world) | {"d": world.seed % 7 / 2 - 1}
        return inputs | ({"r": inputs["r"] / 7} if "r" in inputs else {})

    def arguments(self, world):
        return {
            name: placed(x, random.Random(f"{name}{world.seed}"), writable=name in WRITTEN)
            for name, x in self.inputs(world).items()
        }

    def caller(self, world):
        def call(function, **options):
            arguments = self.arguments(world)
            written = [x for name, x in arguments.items() if name in WRITTEN]
            before = margins(written)
            try:
                outcome = (*function(*arguments.values(), **options), *written)
            except _RAISED as error:
                outcome = error
            assert margins(written) == before, f"a write outside an argument in {world}"
            return outcome

        return call

    def expected(self, world):
        return self.run(world).outcome

    def run(self, world):
        """Of the plain function. It is `Unfit` if an op may rightly give something else."""
        if (key := repr(world)) not in self._runs:
            audit = Audit(MOST_STEPS)
            with defined_casts():
                outcome = self.caller(world)(executed(self._probed, audit=audit))
            self._runs[key] = Run(outcome, audit.steps)
        return self._runs[key]

    def in_worlds(self, worlds):
        """It remembers the runs so far."""
        program = replace(self, worlds=worlds)
        program._runs.update(self._runs)
        return program

    @cached_property
    def _runs(self):
        return {}

    @cached_property
    def _probed(self):
        return probed(self.source())

    def suits(self, engine, world):
        """Eager use has no part in control flow."""
        most = _MOST_STEPS_OF.get(engine, MOST_STEPS)
        return not engine.endswith("eager") and self.run(world).steps <= most

    def compare(self, got, wanted, what):
        if isinstance(wanted, Exception):
            assert type(got) is type(wanted), f"{what}: Python raises {wanted!r}, we gave {got!r}"
        else:
            assert_same(got, wanted, what, zero_signs=not _REORDERED.search(self.source()))

    def simpler(self):
        fewer = ([x for x in self.results if x != y] for y in self.results)
        yield from (replace(self, results=x) for x in fewer if x)
        for lines in smaller_bodies(self.lines):
            if free_names("\n".join(lines + self.results)) <= {*self.types, *self.numbers}:
                yield replace(self, lines=lines)

    def pruned(self):
        """Without the arguments that nothing uses."""
        used = names("\n".join(self.lines + self.results))
        return replace(self, types={x: t for x, t in self.types.items() if x in used})


class Hazard(Control):
    """Its indices are wild, its promises false, and its arguments overlap in some worlds.

    Each call must still keep within its arrays. Only a false promise leaves the answer open.
    """

    may_race: ClassVar = True

    def arguments(self, world):
        arguments = super().arguments(world)
        if pair := self._overlapping(world):
            rng, (written, other) = random.Random(world.seed), (arguments[x] for x in pair)
            values = np.resize(written, max(written.size, other.size) + 1).astype(written.dtype)
            memory = placed(values, rng, writable=True)
            for name in pair:
                old, start = arguments[name], rng.randrange(2)
                arguments[name] = memory[start : start + old.size].reshape(old.shape)
        return arguments

    def _overlapping(self, world):
        """A written argument, and another of its dtype."""
        dtypes = {name: dtype for name, (dtype, _) in self.types.items()}
        pairs = [(x, y) for x in dtypes for y in dtypes if x != y and dtypes[x] == dtypes[y]]
        pairs = [(x, y) for x, y in pairs if x in WRITTEN and y != "r"]
        return pairs[world.seed % len(pairs)] if pairs and world.seed % 5 == 0 else None

    def suits(self, engine, world):
        """Each argument goes to a GPU by itself."""
        return super().suits(engine, world) and not (engine == "cuda" and self._overlapping(world))

    def excuse(self, engine, world, got):
        if self._overlapping(world):
            if engine == "interpreter":
                return "the IR has no memory to overlap"
            if isinstance(got, ValueError) and "overlap" in str(got):
                return "a written argument overlaps another"
        if engine != "interpreter" and "falsely.prange(" in self.source():
            return "a promise is false"
        return None


class _Hoisting(ast.NodeTransformer):
    """Takes the helpers out of a body, to put them in the module."""

    def __init__(self):
        self.helpers = []

    def visit_FunctionDef(self, node):
        if not self.generic_visit(node).name.startswith("helper"):
            return node
        self.helpers.append(node)
        return None
