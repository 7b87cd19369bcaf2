"""What the fuzzer's families of random programs have in common."""

import random
import re
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from textwrap import indent
from typing import ClassVar, NamedTuple

import numpy as np
from exact import MOST_ELEMENTS, is_rounded, is_too_big, sample
from guarded import guarded
from modes import ERRORS, assert_same, outcome


class World(NamedTuple):
    """One call's sizes, scalar argument and data."""

    sizes: dict
    s: int
    seed: int
    wild: bool


@dataclass(frozen=True)
class Program:
    """A family adds `expected(world)`, and `simpler()` and `pruned()` for the shrinker."""

    #: The dtype and the shape of each tensor argument.
    types: dict
    lines: list
    results: list
    worlds: list

    #: The dtype of each number argument. They follow the tensors.
    numbers: ClassVar = {"s": "i64"}
    #: What tracing may raise.
    errors: ClassVar = ERRORS
    #: A context in which to compile it.
    compiling = nullcontext
    #: Whether the emulator takes a GPU's last thread first.
    runs_backwards: ClassVar = False
    #: Whether its threads may race, which the emulator then allows.
    may_race: ClassVar = False
    #: Whether it compiles so fast that a batch should be one artifact, though a failure in that
    #: means compiling each again.
    shares_artifacts: ClassVar = True

    def signature(self):
        tensors = (f"{t}[{', '.join(map(str, shape))}]" for t, shape in self.types.values())
        return ", ".join([*tensors, *self.numbers.values()])

    def source(self):
        body = "\n".join([*self.lines, f"return ({''.join(f'{v}, ' for v in self.results)})"])
        return f"def program({', '.join([*self.types, *self.numbers])}):\n{indent(body, '    ')}"

    def function(self, xp):
        exec(self.source(), scope := {"xp": xp, "np": np})
        return scope["program"]

    def inputs(self, world):
        arrays = {
            name: sample(t, [world.sizes.get(x, x) for x in shape], world.seed + n, world.wild)
            for n, (name, (t, shape)) in enumerate(self.types.items())
        }
        return arrays | {"s": world.s}

    def arguments(self, world):
        """The inputs as a call gets them: read-only, beside guard pages, and in various layouts."""
        return {
            name: placed(x, random.Random(f"{name}{world.seed}"))
            for name, x in self.inputs(world).items()
        }

    def caller(self, world):
        """It gives the outcome of a function of the arguments."""
        arguments = self.arguments(world).values()
        return lambda function, **options: outcome(function, *arguments, **options)

    def suits(self, engine, world):
        return True

    def compare(self, got, wanted, what):
        if isinstance(got, Exception) or isinstance(wanted, Exception):
            assert_same(got, wanted, what)
            return
        for name, ours, theirs in zip(self.results, got, wanted, strict=True):
            if is_rounded(name):
                np.testing.assert_allclose(
                    ours, theirs, 1e-4, 1e-4, True, f"{what}, {name}", strict=True
                )
            else:
                assert_same(ours, theirs, f"{what}, {name}", zero_signs=False)

    def excuse(self, engine, world, got):
        """The name of the documented limit by which `got` is not what was expected, if any."""

    def static(self, world):
        """With the sizes of `world` in the signature."""
        types = {x: (t, [world.sizes.get(n, n) for n in s]) for x, (t, s) in self.types.items()}
        return replace(self, types=types, worlds=[world._replace(sizes={})])


def placed(x, rng, writable=False):
    """Now and then with gaps between its rows, transposed or reversed."""
    if not isinstance(x, np.ndarray):
        return x
    at_end, layout = rng.random() < 0.7, rng.random()
    copy = partial(guarded, at_end=at_end, writable=writable)
    if x.ndim > 1 and layout < 0.2:
        return copy(np.concat([x[..., :1], x], -1))[..., 1:]
    if x.ndim and layout < 0.3:
        return copy(x[::-1])[::-1]
    return copy(x.T).T if layout < 0.35 else copy(x)


def names_in(text):
    return re.findall(r"(?<![\w.])(?:[abxyz]|[vr]\d\d)\b", text)


def random_world(rng, types, choices, wild, is_too_big=is_too_big):
    for _ in range(20):
        sizes = {name: rng.choice(choices) for name in "nmk"}
        if not any(is_too_big([sizes.get(n, n) for n in s]) for _, s in types.values()):
            break
    else:
        sizes = dict.fromkeys("nmk", 2)
    return World(sizes, rng.randint(-4, 9), rng.randrange(99), wild)


class Draft:
    """What a step may ask of the program so far."""

    rng: random.Random
    #: The names that a step may use.
    made: list
    #: The values so far in each world in which no line has raised.
    worlds: list

    def rank(self, x):
        return self.worlds[0][x].ndim

    def dtype(self, x):
        return self.worlds[0][x].dtype

    def axis(self, x):
        return self.rng.randrange(self.rank(x))

    def alike(self, x, fits):
        """The values whose shape `fits` that of `x` in every world."""
        return [y for y in self.made if all(fits(w[x].shape, w[y].shape) for w in self.worlds)]

    def like(self, x, fits):
        return self.rng.choice(self.alike(x, fits))

    def room(self, x, y, most=3 * MOST_ELEMENTS):
        """`y`, unless every element of it by every element of `x` would be too many."""
        if any(w[x].size * w[y].size > most for w in self.worlds):
            raise ValueError("too big")
        return y
