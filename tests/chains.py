"""Random programs: chains of ops over a few inputs, each with several sets of sizes.

Values are small whole numbers, so every order of evaluation gives exactly the same results.
"""

import random
import warnings

import numpy as np
from modes import DTYPES, ERRORS, NUMPY, values

from opkiln.ir import dtypes

_SIZES = [2, 2, 3, 3, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65]
_LONG = [130, 257, 1025, 4100, 17000, 40000]
_BOUNDS = [0, 1, 1, 2, 3, 5, 8, -1, -1, -2, -3, -9, 40, -40, 2**63 - 1, -(2**63)]
_MOST_ELEMENTS = 300_000


class Program:
    """Every line runs in NumPy in the first of `worlds`. In the others it may raise."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.lines, self.made, self.results = [], [], []
        axes = ["n", "m", "k", "n", "m", rng.choice([1, 2, 3, 4]), rng.choice([0, *_SIZES])]
        main = rng.choice(["f32", "f32", "f64", "i32", "i64", "u8"])
        self.types = {}
        for name in "abc"[: rng.randint(1, 3)]:
            shape = rng.choices(axes, k=rng.choice([1, 1, 2, 2, 2, 2, 3, 3, 4]))
            if self.types and rng.random() < 0.5:
                shape = self.types["a"][1][:: rng.choice([1, -1])][rng.randrange(2) :]
            self.types[name] = rng.choice([main, main, rng.choice(DTYPES)]), shape
        self.inputs = [self._inputs(world) for world in range(4)]
        self.worlds = [{"xp": NUMPY, **inputs} for inputs in self.inputs]
        self.made = list(self.types)
        length = rng.choice([2, 4, 6, 9, 14])
        # A few kinds of step pile up in ways that a mixture of all seldom does.
        steps = rng.choice([_STEPS, [_unary, *rng.sample(_STEPS, rng.choice([2, 4]))]])
        while len(self.lines) < length:
            self._try(rng.choice(steps))
        unused = [v for v in self.made[len(self.types) :] if self.source().count(v) == 1]
        self.results = [*unused[-4:], *rng.choices(self.made, k=rng.choice([0, 0, 1, 2]))]

    def signature(self):
        tensors = (f"{t}[{', '.join(map(str, shape))}]" for t, shape in self.types.values())
        return ", ".join([*tensors, "i64"])

    def source(self):
        body = [*self.lines, f"return ({''.join(f'{v}, ' for v in self.results)})"]
        return "\n    ".join([f"def chain({', '.join(self.types)}, s):", *body])

    def function(self, xp):
        exec(self.source(), scope := {"xp": xp})
        return scope["chain"]

    def _inputs(self, world):
        rng = self.rng
        while True:
            choices = [_SIZES, _SIZES + [1] * 9, _SIZES + _LONG * 3, _SIZES + [0, 0, 1] * 6][world]
            sizes = {name: rng.choice(choices) for name in "nmk"}
            shapes = [[sizes.get(x, x) for x in shape] for _, shape in self.types.values()]
            if all(np.prod(shape, dtype=float) <= _MOST_ELEMENTS for shape in shapes):
                break
            if rng.random() < 0.1:
                shapes = [[2 if x in sizes else x for x in s] for _, s in self.types.values()]
                break
        pairs = zip(self.types.items(), shapes, strict=True)
        arrays = {x: values(t, *shape, seed=rng.randrange(99)) for (x, (t, _)), shape in pairs}
        return arrays | {"s": rng.randint(-4, 9)}

    def _try(self, step):
        x = self.rng.choice([self.made[-1], self.rng.choice(self.made)])
        try:
            expression = step(self, x)
        except (IndexError, ValueError):  # There was nothing to choose from.
            return
        results = [_evaluated(expression, world) for world in self.worlds]
        raises = any(result is None for result in results)
        if results[0] is None or (raises and self.rng.random() < 0.7):
            return
        if all(result is None or _is_tame(result) for result in results):
            self.made.append(name := f"v{len(self.lines):02}")
            self.lines.append(f"{name} = {expression}")
            pairs = zip(self.worlds, results, strict=True)
            self.worlds = [world | {name: r} for world, r in pairs if r is not None]

    def rank(self, x):
        return self.worlds[0][x].ndim

    def dtype(self, x):
        return self.worlds[0][x].dtype

    def axis(self, x):
        return self.rng.randrange(self.rank(x))

    def like(self, x, fits):
        """A value whose shape `fits` that of `x` in every world."""
        found = [y for y in self.made if all(fits(w[x].shape, w[y].shape) for w in self.worlds)]
        return self.rng.choice(found)

    def room(self, x, y):
        """`y`, unless every element of it by every element of `x` would be too many."""
        if any(w[x].size * w[y].size > 10 * _MOST_ELEMENTS for w in self.worlds):
            raise ValueError("too big")
        return y


def _evaluated(expression, world):
    try:
        with warnings.catch_warnings(action="ignore"):
            return np.asarray(eval(expression, dict(world)))
    except (*ERRORS, MemoryError):
        return None


def _is_tame(x):
    """Whether `x` is small, and would stay exact in a sum or a product."""
    if x.dtype not in dtypes.SUPPORTED or x.size > _MOST_ELEMENTS or x.ndim > 5:
        return False
    wide = x.astype(np.complex128)
    if (wide != wide.round()).any():
        return False
    sizes = abs(wide)
    return x.dtype.kind == "b" or (sizes.max(initial=0) < 2**20 and (sizes**2).sum() < 2**24)


# Each step gives an expression that uses `x`.


def _unary(p, x):
    forms = [
        "-{0}",
        "abs({0})",
        "{0} + 1",
        "{0} * s",
        "{0} % 3",
        "{0} // 2",
        "{0} > 0",
        "{0} == 2",
        "xp.clip({0}, 1, 5)",
        "xp.floor(xp.tanh({0}) * 2.5)",
        "xp.floor(xp.sqrt(abs({0})))",
        f"abs({{0}}).astype(xp.{dtypes.parse(p.rng.choice(['bool', 'i32', 'i64', 'f32', 'f64']))})",
        f"({{0}} % 7).astype(xp.{p.rng.choice(['uint8', 'uint64', 'float32'])})",
    ]
    return p.rng.choice(forms).format(x)


def _combined(p, x, y):
    forms = ["{} + {}", "{} - {}", "{} * {}", "xp.maximum({}, {})", "{} < {}", "{0} * {1} + {0}"]
    forms += ["xp.where({0} > 1, {0}, {1})"]
    return p.rng.choice(forms).format(*p.rng.sample([x, y], 2))


def _binary(p, x):
    return _combined(p, x, p.like(x, lambda a, b: len(b) <= len(a) and a[len(a) - len(b) :] == b))


def _outer(p, x):
    y = p.room(x, p.rng.choice(p.made))
    return _combined(p, f"{x}[..., {'None, ' * p.rank(y)}]", y)


def _along(p, x, item):
    return f"{x}[{':, ' * p.axis(x)}{item}]"


def _shifted(p, x):
    before = ":, " * p.axis(x)
    pairs = [("1:", ":-1"), (":", "::-1"), (":", ":1"), (":", "-1:"), (":-2", "2:")]
    return _combined(p, *(f"{x}[{before}{item}]" for item in p.rng.choice(pairs)))


def _reduction(p, x, keepdims):
    fn = p.rng.choice(["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all"])
    axes = tuple(p.rng.sample(range(p.rank(x)), p.rng.randint(1, p.rank(x))))
    axis = p.rng.choice([None, -1, -1, p.axis(x), p.axis(x) if "arg" in fn else axes])
    return f"xp.{fn}({x}, axis={axis}, keepdims={keepdims})"


def _reduce(p, x):
    return _reduction(p, x, p.rng.random() < 0.2)


def _normalise(p, x):
    return _combined(p, x, _reduction(p, p.like(x, lambda a, b: a == b), keepdims=True))


def _passes(p, x):
    """Like softmax: a costly value that several passes over a row need."""
    costly = f"xp.floor(xp.tanh(xp.astype({_normalise(p, x)}, xp.float32)) * 2.5)"
    return _combined(p, costly, _reduction(p, x, keepdims=True).replace(f"({x},", f"({costly},"))


def _slice(p, x):
    def bound():
        size = f"{x}.shape[{p.axis(x)}]"
        choices = ["", "", "", "s", f"{size} // 2", f"{size} - s", *p.rng.sample(_BOUNDS, 4)]
        return p.rng.choice(choices)

    return _along(
        p, x, f"{bound()}:{bound()}:{p.rng.choice([1, 1, 1, 2, 3, 4, 5, -1, -1, -2, -4])}"
    )


def _view(p, x):
    order = p.rng.sample(range(p.rank(x)), p.rank(x))
    forms = [
        f"xp.permute_dims({x}, {order})",
        f"{x}.T",
        f"xp.flip({x})",
        f"xp.broadcast_to({x}, ({p.rng.choice(['2', '9', 'abs(s)'])}, *{x}.shape))",
        f"xp.broadcast_to({x}[..., None], (*{x}.shape, {p.rng.choice([1, 3, 17])}))",
        _along(p, x, p.rng.choice(["None", "0", "-1", "1", "s"])),
    ]
    return p.rng.choice(forms)


def _reshape(p, x):
    axis, rank = p.axis(x), p.rank(x)
    sizes = [f"{x}.shape[{n}]" for n in range(rank)]
    merged = [*sizes[:axis], " * ".join(sizes[axis : axis + 2]), *sizes[axis + 2 :]]
    shape = p.rng.choice([["-1"], merged, p.rng.sample(sizes, rank), ["-1", sizes[axis]]])
    factor = p.rng.choice([2, 3, 4, 8])
    blocks = f"{x}.ravel()[: {x}.size // {factor} * {factor}].reshape(-1, {factor})"
    return blocks if p.rng.random() < 0.2 else f"{x}.reshape({', '.join(shape)})"


def _concat(p, x):
    axis = p.axis(x)

    def fits(a, b):
        return len(a) == len(b) and a[:axis] + a[axis + 1 :] == b[:axis] + b[axis + 1 :]

    if p.rng.random() < 0.3:
        return f"xp.stack([{x}, {p.like(x, lambda a, b: a == b)}], axis={p.rng.choice([axis, -1])})"
    pieces = [x, *(p.like(x, fits) for _ in range(p.rng.randint(1, 2)))]
    return f"xp.concat([{', '.join(p.rng.sample(pieces, len(pieces)))}], axis={axis})"


def _gather(p, x):
    axis, y = p.axis(x), p.room(x, p.rng.choice(p.made))

    def index(axis):
        size, whole = f"{x}.shape[{axis}]", f"xp.astype({y}, xp.int64)"
        forms = [f"{whole} % {size}", f"{whole} % {size} - {size}", f"{whole} % 2", whole]
        return p.rng.choice(forms)

    last = p.rank(x) - 1
    forms = [
        f"{x}[{':, ' * axis}{index(axis)}]",
        f"{x}[{':, ' * axis}xp.arange({x}.shape[{axis}])[::{p.rng.choice([1, -1, 2])}]]",
        f"{x}[{index(0)}, ..., {index(last)}]",
        f"{x}[{index(0)}, {index(min(1, last))}]",
        f"{x}[..., [0, -1, 1]]",
        f"{x}[xp.argmax({x}.reshape({x}.shape[0], -1)[:, :3], axis=0)]",
    ]
    return p.rng.choice(forms)


def _mask(p, x):
    axis, test = p.rng.choice([0, p.axis(x)]), p.rng.choice(["> 0", "> 7", "% 2 == 0", "< 99"])
    mask = f"{p.like(x, lambda a, b: b and a[axis : axis + len(b)] == b)} {test}"
    forms = [
        f"{x}[{':, ' * axis}{mask}]",
        f"{x}[{':, ' * axis}{mask}]",
        f"{x}[{':, ' * axis}xp.nonzero({mask})[0]]",
        f"xp.nonzero({mask}, as_tuple=False)",
        f"xp.nonzero({mask})[-1]",
    ]
    return p.rng.choice(forms)


def _matmul(p, x):
    if p.rng.random() < 0.5:
        y = p.like(x, lambda a, b: a and 0 < len(b) < 3 and a[-1] == b[0])
        return f"{x} @ {p.room(x, y)}"
    y = p.room(x, p.like(x, lambda a, b: a == b))
    return p.rng.choice([f"{x} @ {y}.mT", f"{x}.mT @ {y}"])


def _positions(p, x):
    axis = p.axis(x)
    after = "None, " * (p.rank(x) - axis - 1)
    return _combined(p, x, f"(xp.arange({x}.shape[{axis}])[:, {after}] % 5)")


_STEPS = [
    *[_unary, _binary, _reduce, _normalise, _slice, _view] * 3,
    *[_reshape, _concat, _gather, _mask, _matmul] * 2,
    *[_outer, _shifted, _positions, _passes, _passes],
]
