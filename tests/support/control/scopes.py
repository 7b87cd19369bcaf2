"""What a random statement may read and write, and the names of the types of its values.

A type is a dtype, or "int" or "float" for Python's own numbers. Each variable keeps one type in the
plain function, so that no answer depends on how an op unifies types where paths meet.
"""

import random
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from opkiln.ir import dtypes

PYTHON = ("int", "float")


class Unavailable(Exception):
    """The scope has nothing that a form needs."""


def is_float(kind):
    return kind.startswith("f")


def spelled(kind):
    return kind if kind in PYTHON else f"np.{dtypes.parse(kind).name}"


class Array(NamedTuple):
    #: With a hole for the index of each axis, as in "g[i, {}]".
    pattern: str
    dtype: str
    #: An expression for each size.
    shape: tuple
    #: Two arrays may share elements only if this is the same.
    memory: str
    is_writable: bool

    @staticmethod
    def named(name, dtype, shape, memory=None, is_writable=True):
        pattern = f"{name}[{', '.join(['{}'] * len(shape))}]"
        return Array(pattern, dtype, tuple(shape), memory or name, is_writable)

    def at(self, *indices):
        return self.pattern.format(*indices)

    def sliced(self, *slices):
        """By default, all of it."""
        text = self.at(*slices or ":" * len(self.shape))
        return text.removesuffix("[:]").removesuffix("[:, :]")

    def fixed(self, axis, index):
        """Its part at one index of an axis."""
        holes = [index if n == axis else "{}" for n in range(len(self.shape))]
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        return self._replace(pattern=self.at(*holes), shape=shape)


@dataclass(frozen=True)
class Scope:
    rng: random.Random
    serials: Iterator[int]
    #: The types that this program computes in.
    kinds: tuple
    #: Whether indices are often out of range, and promises false.
    is_hazardous: bool
    #: The weight of what keeps a nest from being a kernel, such as an index that depends on data.
    irregularity: float
    #: Each of these gives a type. Constants are only read, and totals only accumulated.
    constants: dict
    variables: dict
    arrays: tuple
    totals: dict = field(default_factory=dict)
    #: The type of each list's items, which is a pair of types for tuples.
    lists: dict = field(default_factory=dict)
    #: The size within which each of these counts.
    counters: dict = field(default_factory=dict)
    #: What may be added to some of those, and still leave an index.
    offsets: dict = field(default_factory=dict)
    #: Two local arrays that may be swapped or replaced, and one whose length may change.
    pair: tuple = ()
    stretchy: Array | None = None
    #: The type that `return` takes, or None for the program's results.
    returns: str | None = None
    in_loop: bool = False
    #: How many more blocks may be nested, and how many more loops whose count is a size.
    depth: int = 3
    long_loops: int = 2

    def fresh(self, prefix):
        return f"{prefix}{next(self.serials)}"

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, options):
        if not (options := list(options)):
            raise Unavailable
        return self.rng.choice(options)

    def either(self, *forms):
        """What one of `forms` makes. Each is a weight, and a function that may be `Unavailable`."""
        forms = [(weight, make) for weight, make in forms if weight]
        while forms:
            (n,) = self.rng.choices(range(len(forms)), [weight for weight, _ in forms])
            try:
                return forms.pop(n)[1]()
            except Unavailable:
                continue
        raise Unavailable

    def kind(self):
        return self.pick(self.kinds)

    def dtype(self):
        return self.pick(x for x in self.kinds if x not in PYTHON)

    def size(self):
        return self.pick(size for x in self.arrays for size in x.shape)

    def writable(self):
        return self.pick(x for x in self.arrays if x.is_writable)

    def but(self, **changes):
        return replace(self, **changes)

    def plus(self, *arrays, **names):
        """With more arrays, and more entries in the tables that `names` names."""
        tables = {table: getattr(self, table) | more for table, more in names.items()}
        return replace(self, arrays=self.arrays + arrays, **tables)

    def counting(self, counter, size=None):
        """Inside a loop. If it has a `size`, its counter is an index of such an axis."""
        inner = self.plus(constants={counter: "int"}, counters={counter: size} if size else {})
        return inner.but(in_loop=True, long_loops=self.long_loops - bool(size))
