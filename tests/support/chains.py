"""Random programs: chains of `steps` over a few inputs, each with several sets of sizes."""

import random
from dataclasses import replace
from math import prod

from exact import Unfit, evaluate
from modes import DTYPES
from programs import Draft, Program, names_in, random_world
from steps import BLOCKED, LOOPS, ROUNDING, STEPS

from opkiln.ir import dtypes

_SIZES = [2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]
_LONG = [130, 257, 1025, 4100, 17000, 40000]
#: Around the register tiles and the cache blocks.
_BLOCKS = [5, 6, 7, 12, 13, 24, 47, 48, 49, 64, 96, 97, 127, 129, 255, 256, 257, 300, 513, 770]


class Chain(Program):
    """Each line gives one new name its value, and changes no other."""

    def expected(self, world):
        """NumPy's results, or its exception."""
        names = self.inputs(world)
        for line in self.lines:
            if isinstance(value := evaluate(line, names), Exception):
                return value
            names[line.partition(" ")[0]] = value
        return tuple(names[name] for name in self.results)

    def simpler(self):
        names = [line.partition(" ")[0] for line in self.lines]
        for n, name in enumerate(names):
            yield replace(self, lines=self.lines[: n + 1], results=[name])
        for n in range(len(self.results)) if len(self.results) > 1 else ():
            yield replace(self, results=self.results[:n] + self.results[n + 1 :])
        for n, name in enumerate(names):  # One of a line's operands takes its place.
            for operand in dict.fromkeys(names_in(self.lines[n])):
                if operand != name:
                    lines = [line.replace(name, operand) for line in self.lines[n + 1 :]]
                    results = [operand if x == name else x for x in self.results]
                    yield replace(self, lines=self.lines[:n] + lines, results=results)

    def pruned(self):
        """Without the lines that no result needs, unless the last, which may be there to raise."""
        needed, lines = {*self.results}, []
        for line in reversed(self.lines):
            if line.partition(" ")[0] in needed or not lines:
                needed.update(names_in(line))
                lines.insert(0, line)
        return replace(self, lines=lines)


def random_chain(seed):
    """Every line runs in NumPy in the first world. In the others it may raise."""
    return _Draft(random.Random(seed)).finished()


class _Draft(Draft):
    def __init__(self, rng):
        self.rng, self.lines, blocked = rng, [], rng.random() < 0.15
        types = _blocked_types(rng) if blocked else _types(rng)
        choices = [_SIZES, _SIZES + [1] * 9, _SIZES + _LONG * 3, _SIZES + [0, 0, 1] * 6, _SIZES]
        if blocked:
            choices = [_SIZES, _BLOCKS, _BLOCKS + _LONG[:4], _SIZES + [0, 1] * 6, _SIZES + _BLOCKS]
        worlds = [random_world(rng, types, sizes, wild=n == 4) for n, sizes in enumerate(choices)]
        self.chain = Chain(types, self.lines, [], worlds)
        self.worlds = [self.chain.inputs(world) for world in worlds]
        self.made = list(types)
        # A few kinds of step pile up in ways that a mixture of all seldom does.
        every = STEPS + LOOPS * 2
        steps = rng.choice([every, [every[0], *rng.sample(every, rng.choice([2, 4]))]])
        length = rng.choice([1, 1, 2, 3] if blocked else [1, 2, 2, 2, 3, 3, 3, 4, 4, 6, 11])
        for _ in range(8 * length):
            if len(self.lines) < length:
                self._try(rng.choice(BLOCKED if blocked else steps))

    def finished(self):
        used = names_in(
            "\n".join(line.partition(" = ")[2].partition(";")[0] for line in self.lines)
        )
        unused = [name for line in self.lines if (name := line.partition(" ")[0]) not in used]
        more = self.rng.choices(self.made, k=self.rng.choice([0, 0, 1, 2]))
        return replace(self.chain, results=[*unused[-4:], *more] or self.made[-1:])

    @property
    def next_name(self):
        return f"v{len(self.lines):02}"

    def _try(self, step):
        x = self.rng.choice([self.made[-1], self.rng.choice(self.made)])
        name = self.next_name.replace("v", "r") if step in ROUNDING else self.next_name
        try:
            line = f"{name} = {step(self, x)}"
            results = [evaluate(line, world) for world in self.worlds]
        except (IndexError, ValueError, Unfit):
            return
        raised = [isinstance(result, Exception) for result in results]
        if raised[0] or (any(raised) and self.rng.random() < 0.7):
            return
        if self._promotes_bfloat16(line, results[0]):
            return
        self.lines.append(line)
        self.made += [name] * (step not in ROUNDING)
        outcomes = zip(self.worlds, results, raised, strict=True)
        self.worlds = [world | {name: result} for world, result, failed in outcomes if not failed]

    def _promotes_bfloat16(self, line, result):
        """ml_dtypes does that by other rules than ours, so it is no oracle there."""
        kinds = {self.dtype(name) for name in names_in(line) if name in self.made}
        if not any(map(dtypes.is_bfloat16, kinds)):
            return False
        return len(kinds) > 1 or not (result.dtype in kinds or result.dtype.kind in "bi")


def _types(rng):
    axes = ["n", "m", "k", "n", "m", rng.choice([1, 2, 3, 4]), rng.choice([0, *_SIZES])]
    main = rng.choice(["f32", "f32", "f32", "f64", "i32", "i64", "u8", *rng.sample(DTYPES, 2)])
    main, types = "bf16" if rng.random() < 0.03 else main, {}
    for name in "xyz"[: rng.randint(1, 3)]:
        shape = rng.choices(axes, k=rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 4]))
        if types and rng.random() < 0.5:
            shape = types["x"][1][:: rng.choice([1, -1])][rng.randrange(2) :]
        if prod(n for n in shape if isinstance(n, int)) > 5000:
            shape = shape[:2]
        types[name] = rng.choice([main, main, rng.choice(DTYPES)]), shape
    return types


def _blocked_types(rng):
    """Matrices, or stacks of them, that multiply."""
    n, m, k = (rng.choice([name, name, name, rng.choice(_BLOCKS[:12])]) for name in "nmk")
    batch = rng.choice([[], [], [], [2], [3], [2, 1]])
    dtype = rng.choice(["f32", "f32", "f32", "f64", rng.choice(DTYPES)])
    shapes = [
        [*batch, n, k],
        rng.choice([[k, m], [m, k], [*batch, m, k]]),
        [*batch, m, rng.choice([n, k])],
    ]
    return {name: (dtype, shape) for name, shape in zip("xyz", shapes, strict=True)}
