"""Random programs as people write them: `idioms` that share values, write them and round.

The oracle is the same source, run on ndarrays by NumPy. Every value has just one right set of bits,
unless its name starts with `r`. A statement in which another order of summation or a fused
multiply-add could round differently is marked `# exact`, and is used only on small whole numbers.
"""

import random
import re
import warnings
from dataclasses import replace
from functools import lru_cache
from math import prod
from types import SimpleNamespace
from typing import ClassVar

import holes
import idioms
import numpy as np
from exact import Unfit, defined_casts, finite, is_rounded, loops, sample
from modes import DTYPES, ERRORS
from programs import Draft, Program, names_in, random_world

from opkiln.ir import dtypes

_SMALL = [2, 3, 4, 5, 6, 7]
#: Whole vectors, and their tails.
_LONGER = [2, 3, 8, 9, 16, 17, 33, 37, 64, 70, 131, 1030]
_MOST_ELEMENTS = 20_000
#: No binary fraction is one of these, so their products round.
_FRACTIONS = [0.1, 0.3, 0.7, 1.1, 1 / 3, -0.9, 2.3, -1.7, 5.9]

_XP = SimpleNamespace(**{x: getattr(np, x) for x in holes.SHARED}, **loops(np.asarray))

#: What an op may refuse though NumPy does it: the error's type and words.
_REFUSALS = {
    "an op cannot tell a view from a copy": (TypeError, "view or a copy"),
    "the call's sizes or layout change a view to a copy": (ValueError, "view or a copy"),
    "a traced view of an ndarray that has changed": (TypeError, "written to since"),
    "squeeze() meets a symbolic size of 1": (ValueError, "squeeze"),
}
#: These share the memory of any Tensor, where they copy NumPy's scalar.
_SHARES = re.compile(r"np\.as\w*array\((v\d\d)[,)]")
#: A line without this is an operator, a cast or a `*_like`, which keep their operands' order.
_ANY_ORDER = re.compile(r"(?<!astype)(?<!_like)\(|\[")


class Routine(Program):
    """`x`, `y` and `z` hold whole numbers. `a`, `b` and `c` are fractions, and often equal."""

    numbers: ClassVar = {"s": "i64", "c": "f64"}

    def inputs(self, world):
        arrays = {
            name: _data(name, dtype, [world.sizes.get(n, n) for n in shape], world)
            for name, (dtype, shape) in self.types.items()
        }
        return arrays | {"s": world.s, "c": _FRACTIONS[world.seed % len(_FRACTIONS)]}

    def expected(self, world):
        """The plain function's results, or its exception."""
        arguments = self.arguments(world)
        scope = _scope(arguments)
        for line in self.lines:
            if error := _audited(line, scope):
                return error
        with defined_casts():
            return tuple(map(np.asarray, self.function(_XP)(**arguments)))

    def excuse(self, engine, world, got):
        if not engine.endswith("eager"):
            for name, (kind, words) in _REFUSALS.items():
                if isinstance(got, kind) and words in str(got):
                    return name
        elif self._shares_a_scalar(world):
            return "np.asarray shares the memory of an eager scalar"
        elif self._depends_on_order(world):
            return "an eager result is in C order"
        return None

    def _shares_a_scalar(self, world):
        scope = _scope(self.arguments(world))
        for line in self.lines:
            if any(isinstance(scope.get(x), np.generic) for x in _SHARES.findall(line)):
                return True
            if _executed(line, scope):
                break
        return False

    def _depends_on_order(self, world):
        """Whether it would give other results if NumPy's functions gave theirs in C order."""
        scope = _scope(self.arguments(world))
        for line in self.lines:
            old = [x for x in scope.values() if isinstance(x, np.ndarray)]
            new = {*names_in(line)} - scope.keys()
            has_broadcast = any(0 in scope[name].strides for name in {*names_in(line)} - new)
            if _executed(line, scope):
                break
            for x in [scope[n] for n in new] if has_broadcast or _ANY_ORDER.search(line) else ():
                if x.ndim > 1 and not any(np.may_share_memory(x, y) for y in old):
                    scope |= dict.fromkeys([n for n in new if scope[n] is x], x.copy())
        else:
            if not isinstance(wanted := self.expected(world), Exception):
                pairs = zip(self.results, wanted, strict=True)
                return not all(np.array_equal(scope[x], y, equal_nan=True) for x, y in pairs)
        return False

    def simpler(self):
        lines = (self.lines[:n] + self.lines[n + 1 :] for n in reversed(range(len(self.lines))))
        # A rounded result stays, as it may be the use that keeps a product from being fused.
        results = ([x for x in self.results if x != y or is_rounded(x)] for y in self.results)
        candidates = [replace(self, lines=x) for x in lines]
        candidates += [replace(self, results=x) for x in results]
        return (x for x in candidates if x.pruned().results)

    def pruned(self):
        """Without whatever needs a name that is gone, and the arguments that nothing uses."""
        known, lines = {*self.types}, []
        for line in self.lines:
            if {*names_in(line)} <= (more := known | {*_bound_by(line)}):
                known, lines = more, [*lines, line]
        results = [x for x in self.results if x in known]
        used = names_in(" ".join(lines + results))
        types = {x: t for x, t in self.types.items() if x in used}
        return replace(self, types=types, lines=lines, results=results)


def _data(name, dtype, shape, world):
    """Equal elements, so ties, are common within an array and between `a` and `b`."""
    x = sample(dtype, shape, world.seed + ord(name), world.wild)
    if name in "ab":
        pool = random.Random(world.seed).sample(_FRACTIONS, 2 + world.seed % 5)
        shared, own = (np.random.default_rng([world.seed, n]) for n in (0, ord(name)))
        picks = np.where(own.random(shape) < 0.7, *(r.choice(pool, shape) for r in (shared, own)))
        return np.where(np.isfinite(x), picks, x).astype(x.dtype)
    if world.seed % 3 == 0 and not world.wild and x.dtype.kind in "iuf":
        x %= 3
    return x


# Running a line


def _scope(arguments):
    return arguments | {"np": np, "xp": _XP}


@lru_cache(1000)
def _code(line):
    return compile(line, "<line>", "exec")


def _bound_by(line):
    """The names that a statement makes, which it assigns before it reads them."""
    return names_in(" ".join(re.findall(r"(?:^|; )(?:[vr]\d\d(?:, | = ))+", line, re.MULTILINE)))


def _executed(line, scope):
    """The exception that NumPy raises, if any."""
    with defined_casts():
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        try:
            exec(_code(line), scope)
        except (*ERRORS, AttributeError) as error:
            return error
    return None


def _audited(line, scope):
    """As `_executed`, but a line that has no one right answer here is unfit."""
    names = {*names_in(line), *re.findall(r"\b[sc]\b", line)}
    operands = [np.array(scope[name]) for name in names & scope.keys()]
    if error := _executed(line, scope):
        if not re.search("out of bounds for axis|Cannot cast ufunc|read-only", str(error)):
            raise Unfit
        return error
    values = [scope[name] for name in names_in(line)]
    for x in values:
        if not isinstance(x, np.ndarray | np.generic):
            raise Unfit
        if x.dtype not in dtypes.SUPPORTED or x.size > _MOST_ELEMENTS or x.ndim > 4:
            raise Unfit
        if x.dtype.kind == "c" and not np.isfinite(x).all():
            raise Unfit
    digits = [np.finfo(x.dtype).nmant for x in operands + values if x.dtype.kind in "fc"]
    if digits and "# exact" in line and not _are_exact(operands, min(digits)):
        raise Unfit
    if any(map(is_rounded, names)) and not _are_tame(operands, min(digits, default=52)):
        raise Unfit
    return None


def _are_exact(operands, digits):
    """Whether any sum of products of two of their elements is, with a bit to spare."""
    numbers = list(map(finite, operands))
    total = max(abs(x).sum() for x in numbers) * max(abs(x).max(initial=1) for x in numbers)
    return all((x == x.round()).all() for x in numbers) and total < 2.0 ** (digits - 1)


def _are_tame(operands, digits):
    """Whether a few roundings of their elements stay within the fuzzer's tolerance."""
    return digits >= 23 and all(
        x.size < 1500 and abs(finite(x)).max(initial=0) < 100 for x in operands
    )


# Writing a routine


def random_routine(seed):
    """It runs in NumPy in the first world, but now and then for its last line."""
    return _Draft(random.Random(seed)).finished()


class _Draft(Draft):
    def __init__(self, rng):
        self.rng, types = rng, _types(rng)
        choices = [_SMALL, _SMALL + _LONGER, _LONGER, _SMALL + [0, 1, 1] * 2, _SMALL + _LONGER[:7]]
        worlds = [
            random_world(rng, types, sizes, n == 4, lambda shape: prod(shape) > _MOST_ELEMENTS / 4)
            for n, sizes in enumerate(choices)
        ]
        # Where sizes are equal, NumPy takes shapes that an op would not.
        worlds[0] = worlds[0]._replace(sizes=dict(zip("nmk", rng.sample(_SMALL, 3), strict=True)))
        self.routine, self.made = Routine(types, [], [], worlds), list(types)
        #: Each world in which no line has raised, and its arguments.
        self._calls = [(world, self.routine.arguments(world)) for world in worlds]
        self._replay()
        for _ in range(rng.choice([1, 1, 2])):
            rng.choice(idioms.SCENES)(self)
        if rng.random() < 0.03 or not self.routine.lines:
            self.add(idioms.MISTAKES, self.recent(), raises=True)

    def finished(self):
        names = [name for line in self.routine.lines for name in _bound_by(line)]
        read = [name for line in self.routine.lines for name in names_in(line)]
        kept = [x for x in names if read.count(x) == 1 or self.rng.random() < 0.75]
        results = sorted({*filter(is_rounded, names), *kept[-5:]}) or names
        return replace(self.routine, results=results).pruned()

    def recent(self):
        return self.rng.choice([self.made[-1], *self.made[-3:], self.rng.choice(self.made)])

    def is_writable(self, x):
        return isinstance(value := self.worlds[0][x], np.generic) or value.flags.writeable

    def add(self, forms, x, raises=False):
        """Adds one of `forms` about `x`, and gives the names that it makes; None if none fits."""
        count = sum(len(_bound_by(line)) for line in self.routine.lines)
        for form in self.rng.sample(forms, min(len(forms), 12)):
            try:
                line = holes.filled(form, self, x, count)
            except (IndexError, ValueError):
                continue
            if self._accepts(line, raises):
                self.made += (new := [name for name in _bound_by(line) if not is_rounded(name)])
                return new
            self._replay()
        return None

    def _accepts(self, line, raises):
        """Where a later world raises IndexError it may stay, and where it is unfit it may go."""
        troubles, is_strict = {}, self.rng.random() < 0.6
        for n, scope in enumerate(self.worlds):
            try:
                if error := _audited(line, scope):
                    troubles[n] = error
            except Unfit as unfit:
                troubles[n] = unfit
            if n == 0 and isinstance(troubles.get(0), TypeError | ValueError) != raises:
                return False
            if not raises and (0 in troubles or len(troubles) > 2 - is_strict):
                return False
        if not raises and len(self.worlds) - len(troubles) < 3:
            return False
        stay = ERRORS if raises else IndexError
        gone = [self._calls[n][0] for n, error in troubles.items() if not isinstance(error, stay)]
        worlds = [world for world in self.routine.worlds if world not in gone]
        self.routine = replace(self.routine, lines=[*self.routine.lines, line], worlds=worlds)
        self._calls = [call for n, call in enumerate(self._calls) if n not in troubles]
        self.worlds = [scope for n, scope in enumerate(self.worlds) if n not in troubles]
        return True

    def _replay(self):
        """A copy of the values would not share memory as they do, so a line is undone this way."""
        self.worlds = [_scope(arguments) for _, arguments in self._calls]
        with defined_casts():
            for scope in self.worlds:
                for line in self.routine.lines:
                    exec(_code(line), scope)


def _types(rng):
    axes = ["n", "m", "n", "m", "k", rng.choice([1, 2, 3, 3, 4])]
    shape = rng.choices(axes, k=rng.choice([1, 1, 2, 2, 2, 2, 3]))
    others = [shape, shape, shape[::-1], shape[1:], shape[:1], rng.choices(axes, k=2)]
    fractions = rng.choice(["f32", "f32", "f64", "f64", "f64", "f32", "f16"])
    return {
        "a": (fractions, shape),
        "b": (rng.choice([fractions] * 4 + ["f32", "f64"]), shape),
        "z": (rng.choice(["i64", "i64", "i32", "u8"]), [rng.choice([shape[0], "k"])]),
        "y": (rng.choice(DTYPES), rng.choice(others)),
        "x": (rng.choice(["f32", "f64", "f64", "i64", "i32", "u8", *rng.sample(DTYPES, 2)]), shape),
    }
