"""Random IR with writes, loops and branches, in which any earlier value may be used again.

A trace never gives most of these, as NumPy has no old versions of an array. But a copy is one, and
they are where bufferisation could go wrong.
"""

import random

import numpy as np

from opkiln.ir.builder import Builder
from opkiln.ir.dtypes import BOOL, I64
from opkiln.ir.expr import loop_counter, symbol
from opkiln.ir.sizes import all_of, le, lt, maximum, minimum, mod
from opkiln.ir.types import TensorType

N, M = symbol("n"), symbol("m")
TYPES = {
    "a": TensorType(I64, (N, M)),
    "b": TensorType(I64, (N, M)),
    "v": TensorType(I64, (M,)),
    "s": TensorType(I64),
}


def arguments(seed, n, m):
    """Some are transposed, and some have gaps between their rows."""
    rng = np.random.default_rng(seed)
    a, b, v = (rng.integers(0, 50, shape) for shape in [(m, n), (n, m + 1), (m,)])
    return [a.T if seed % 2 else a.T.copy(), b[:, 1:], v, np.array(3)]


def random_func(seed):
    return _Maker(random.Random(seed), f"f{seed}").func()


class _Maker:
    def __init__(self, rng, name):
        self.rng, self.builder, self.depth = rng, Builder(name, TYPES), 0
        self.values, self.indices = [*self.builder.func.arguments.values()], [0, 1]
        #: Vectors of any length.
        self.lists = [self.values[2]]
        self.builder.require(all_of(le(2, N), le(2, M)), ValueError, "too small")

    def func(self):
        self.statements(self.rng.randint(2, 7))
        written = self.rng.sample(list(TYPES), self.rng.randint(0, 3))
        returned = [self.any() for _ in range(self.rng.randint(not written, 2))]
        returned += self.lists[-self.rng.randint(1, 3) :]
        finals = [self.like(TYPES[name].shape) for name in written]
        return self.builder.finish([*returned, *finals], True, written)

    def op(self, name, *operands, **attributes):
        return self.builder.value(name, *operands, **attributes)

    def like(self, shape):
        """Mostly the latest, so that chains form."""
        alike = self.lists if shape is None else [x for x in self.values if x.type.shape == shape]
        return alike[-1] if self.rng.random() < 0.6 else self.rng.choice(alike)

    def any(self):
        return self.like(self.rng.choice([(N, M), (N, M), (M,), ()]))

    def index(self, size):
        return mod(self.rng.choice(self.indices), size)

    def number(self, n):
        return self.op("constant", value=np.array(n))

    def part(self, x, starts, shape):
        for axis, (start, size) in enumerate(zip(starts, shape, strict=True)):
            x = self.op("slice", x, axis=axis, start=start, step=1, size=size)
        return x

    def window(self, shape):
        """The shape of a part of a tensor, and a function that gives a start for it."""
        kinds = [self.rng.choice(["one", "one", "all", "most"]) for _ in shape]
        sizes = [{"one": 1, "all": n, "most": n - 1}[k] for k, n in zip(kinds, shape, strict=True)]

        def starts():
            pairs = zip(kinds, shape, strict=True)
            return tuple(self.index({"one": n, "all": 1, "most": 2}[kind]) for kind, n in pairs)

        return tuple(sizes), starts

    def mixed(self, x, y):
        total = self.op("map", x, y, fn=self.rng.choice(["add", "subtract", "bitwise_xor"]))
        return self.op("map", total, self.number(1023), fn="bitwise_and")

    def statements(self, count):
        kinds = [self.compute, self.view, self.write, self.write, self.write, self.scatter]
        kinds += [self.splice, self.splice, self.use_list]
        kinds += [
            self.counted,
            self.counted,
            self.branch,
            self.branch,
            self.until,
            self.sweep,
            self.total,
        ] * (self.depth < 3)
        for _ in range(count):
            self.take(self.rng.choice(kinds)())

    def take(self, values):
        for x in values:
            if x.type.is_unsized:
                symbol = self.builder.new_symbol("measure")
                self.lists.append(self.op("measure", x, symbol=symbol))
            else:
                self.values.append(x)

    def given(self, shape):
        """A state or a result of a region. No shape stands for any length."""
        return self.like(shape) if shape is not None else self.op("unsize", self.like(None))

    def splice(self):
        x, other = self.like(None), self.like(None)
        (n,), (m,) = x.type.shape, other.type.shape
        keep = self.rng.choice([n, n, n, maximum(n - 1, 0), minimum(n, 1)])
        tails = [
            lambda: self.op("reshape", self.like(()), shape=(1,)),
            lambda: self.part(other, [0], [minimum(m, self.rng.choice([0, 2, 19]))]),
            lambda: self.mixed(self.like((M,)), self.like(())),
        ]
        self.lists.append(self.op("splice", x, self.rng.choice(tails)(), keep=keep))
        return []

    def use_list(self):
        x, kind = self.like(None), self.rng.randrange(4)
        if kind == 0:
            return [self.op("reduce", x, fn="sum", axes=(0,))]
        if kind == 1:
            piece = self.mixed(self.part(x, [0], [minimum(x.type.shape[0], 2)]), self.like(()))
            self.lists.append(self.op("insert", x, piece, starts=(0,), steps=(1,)))
        elif kind == 2:
            mask = self.op("map", x, self.number(40), fn="less")
            at = self.op("nonzero", mask, symbol=self.builder.new_symbol("nonzero"))
            self.lists.append(self.op("gather", x, at, axis=0))
        else:
            self.lists.append(self.mixed(x, self.like(())))
        return []

    def compute(self):
        x = self.any()
        return [self.mixed(x, self.like(self.rng.choice([x.type.shape, ()])))]

    def view(self):
        x, v = self.like((N, M)), self.like((M,))
        row = self.op("reshape", self.part(x, (self.index(N), 0), (1, M)), shape=(M,))
        choices = [
            lambda: row,
            lambda: self.op("reshape", self.part(row, [self.index(M)], [1]), shape=()),
            lambda: self.op("slice", v, axis=0, start=M - 1, step=-1, size=M),
            lambda: self.op("expand", v, shape=(N, M)),
            lambda: self.op("reduce", x, fn="sum", axes=(0,)),
            lambda: self.op("reduce", row, fn="max", axes=(0,)),
            lambda: self.op("cumulative", v, fn="sum", axis=0),
            lambda: self.op("sort", v),
        ]
        return [self.rng.choice(choices)()]

    def write(self):
        x = self.like(self.rng.choice([(N, M), (N, M), (M,)]))
        shape, starts = self.window(x.type.shape)
        at = starts()
        sources = [self.part(self.like(x.type.shape), where, shape) for where in (at, starts())]
        piece = self.mixed(self.rng.choice(sources), self.rng.choice([*sources, self.like(())]))
        return [self.op("insert", x, piece, starts=at, steps=(1,) * len(at))]

    def scatter(self):
        x, values, keys = (self.like((M,)) for _ in range(3))
        indices = self.op("map", keys, self.op("size", value=M), fn="remainder")
        return [self.op("scatter", x, values, indices, fn=self.rng.choice(["set", "add"]), axis=0)]

    def region(self, types, shapes, first=lambda arguments: [], index=None):
        outside = self.values, self.indices, self.lists
        with self.builder.region(types) as region:
            self.depth += 1
            self.values, self.lists = [*self.values], [*self.lists]
            self.take(region.arguments[len(types) - len(shapes) :])
            self.indices = [*self.indices, *([] if index is None else [index] * 3)]
            self.statements(self.rng.randint(0, 4))
            region.results = (*first(region.arguments), *map(self.given, shapes))
            self.depth -= 1
        self.values, self.indices, self.lists = outside
        return region

    def shapes(self):
        choices = [(N, M), (N, M), (M,), (), None, None]
        return [self.rng.choice(choices) for _ in range(self.rng.randint(1, 3))]

    def states(self):
        states = list(map(self.given, shapes := self.shapes()))
        return states, [x.type for x in states], shapes

    def counted(self):
        (states, types, shapes), count = self.states(), self.rng.choice([0, 2, 3, N, M - 1])
        counter = loop_counter(self.builder.new_name("step"), count)
        body = self.region(types, shapes, index=counter)
        loop = {"body": body, "count": count, "counter": counter, "axes": (), "independent": 0}
        return self.builder.create("range", *states, **loop)

    def loop(self, count, states, step):
        counter = loop_counter(self.builder.new_name("step"), count)
        with self.builder.region(x.type for x in states) as body:
            body.results = tuple(step(counter, *body.arguments))
        loop = {"body": body, "count": count, "counter": counter, "axes": (), "independent": 0}
        return self.builder.create("range", *states, **loop)

    def sweep(self):
        """Rows or elements from their neighbours. Only some of these can be a kernel."""
        choice, other = self.rng.choice, self.like((N, M))

        def write(x, i, j, shape):
            def near(i):
                return choice([i, i, i + 1, 0])

            at = near(i), near(j)
            sources = [self.part(choice([x, other]), p, shape) for p in (at, (near(i), near(j)))]
            piece = self.mixed(sources[0], choice(sources))
            return [self.op("insert", x, piece, starts=at, steps=(1, 1))]

        def row(i, x):
            if self.rng.random() < 0.4:
                return write(x, i, 0, (1, M - 1))
            return self.loop(M - 1, [x], lambda j, x: write(x, i, j, (1, 1)))

        return self.loop(N - 1, [self.like((N, M))], row)

    def total(self):
        x, kind = self.like((N, M)), self.rng.randrange(4)

        def add(i, j, total):
            term = self.op("reshape", self.part(x, (i, j), (1, 1)), shape=())
            new = self.op("map", *[total, term][:: -1 if kind == 0 else 1], fn="subtract")
            test = self.op("map", self.number(20), total if kind == 1 else term, fn="less")
            return [self.op("map", test, new, total, fn="where") if kind < 3 else new]

        def row(i, total):
            return self.loop(self.rng.choice([M, M - 3]), [total], lambda j, s: add(i, j, s))

        return self.loop(self.rng.choice([N, N - 3]), [self.like(())], row)

    def until(self):
        states, types, shapes = self.states()

        def count(arguments):
            left = self.op("map", arguments[1], self.number(1), fn="subtract")
            return [self.op("map", self.number(0), left, fn="less"), left]

        body = self.region([TensorType(BOOL), TensorType(I64), *types], shapes, count)
        left = self.number(self.rng.randint(1, 3))
        return self.builder.create("while", self.condition(), left, *states, body=body)[1:]

    def condition(self):
        if self.rng.random() < 0.3:
            return self.op("cast", self.op("size", value=lt(self.index(3), 1)), dtype=BOOL)
        return self.op(
            "cast", self.op("map", self.like(()), self.number(1), fn="bitwise_and"), dtype=BOOL
        )

    def branch(self):
        shapes = self.shapes()
        condition, then, otherwise = (
            self.condition(),
            self.region([], shapes),
            self.region([], shapes),
        )
        return self.builder.create("if", condition, then=then, otherwise=otherwise)
