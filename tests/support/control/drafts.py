"""The program of a seed: its arguments, variables and statements, and the worlds that call it."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import count

from exact import Unfit, is_too_big
from programs import World

from . import nests, patterns, statements
from .expressions import condition, constant, index
from .program import WRITTEN, Control, Hazard
from .reducing import names
from .scopes import Array, Scope, Unavailable, spelled

_FLOATS = ["f32", "f64"] * 6 + ["f16"]
_INTEGERS = ["i64", "i32"] * 3 + ["u8", "u8", "i8", "i16", "u32", "u64"]
#: For each world, the sizes of its two axes. Later ones have whole vectors with tails, and tasks.
_SIZES = [
    ([3, 4, 5, 6, 7], [2, 3, 4, 5]),
    ([0, 1, 1, 2], [0, 1, 2, 3]),
    ([8, 9, 16, 17, 33], [3, 4, 8, 9, 17]),
    ([9, 18, 35, 70], [2, 5, 19]),
    ([64, 70, 131, 259, 1030], [3, 7, 16, 33, 37]),
]
#: The world that has NaN, infinities and extreme integers.
_WILD = 3
#: Now and then, sizes at which a reduction is split.
_HUGE = [(40_000, 1), (17_000, 3), (230, 230)]


def random_control(seed):
    return _drawn(Control, random.Random(seed))


def random_hazard(seed):
    return _drawn(Hazard, random.Random(f"hazard {seed}"))


def _drawn(family, rng):
    """The first draft that has an answer in three worlds, and runs to its end in one."""
    while True:
        with suppress(Unavailable):
            program = _draft(family, rng)
            worlds = _worlds(rng)
            if _is_fit(program, worlds[0]) and len(program.lines) <= 30:
                worlds = [x for x in worlds if _is_fit(program, x)]
                ends = sum(not isinstance(program.expected(x), Exception) for x in worlds)
                if len(worlds) >= 3 and ends:
                    return program.in_worlds(worlds)


def _is_fit(program, world):
    if any(is_too_big([world.sizes[x] for x in shape]) for _, shape in program.types.values()):
        return False
    try:
        program.expected(world)
    except Unfit:
        return False
    return True


def _worlds(rng):
    sizes = [tuple(map(rng.choice, axes)) for axes in _SIZES]
    sizes += [rng.choice(_HUGE)] * (rng.random() < 0.1)
    return [
        World(
            dict(zip(rng.sample("nm", 2), pair, strict=True)),
            rng.randint(-2, 5),
            rng.randrange(99),
            n == _WILD,
        )
        for n, pair in enumerate(sizes)
    ]


def _draft(family, rng):
    dtypes = rng.choice(_FLOATS), rng.choice(_INTEGERS), rng.choice(_FLOATS + _INTEGERS)
    shapes = {
        "a": "n",
        "b": "m",
        "c": "nm",
        "x": "n",
        "y": "m",
        "g": rng.choice(["nm", "mn", "nn"]),
    }
    main = rng.choice(dtypes)
    types = {x: (rng.choice([main, main, *dtypes]), [*shape]) for x, shape in shapes.items()}
    kinds = (*(dtype for dtype, _ in types.values()), "int", "int", "float")
    scope = Scope(
        rng,
        count(1),
        kinds,
        is_hazardous=family is Hazard,
        irregularity=rng.choices([1, 0.1], [0.55, 0.45])[0],
        constants={"s": "int", "d": "float", "n": "int", "m": "int"},
        variables={"p": main, "q": rng.choice(kinds), "k": "int"},
        arrays=tuple(Array.named(x, *t, is_writable=x in WRITTEN) for x, t in types.items()),
    )
    starts = {name: constant(scope, kind) for name, kind in scope.variables.items()}
    results = {name: name for name in starts}
    for extra, probability in (_pair, 0.4), (_list, 0.4), (_stretchy, 0.25):
        if scope.chance(probability * scope.irregularity):
            scope = extra(scope, starts, results)
    types["r"] = (rng.choice(["f32", "f64"]), ["n"])
    scenes = {statements.loop: 10, statements.compound: 4, _in_order: 1}
    scenes |= {patterns.histogram: 1.5, patterns.compaction: 1}
    scenes = {scene: weight * scope.irregularity for scene, weight in scenes.items()}
    scenes |= {nests.nest: 9, nests.reduction: 3, patterns.stencil: 3, patterns.dependences: 3}
    scenes |= {patterns.contraction: 1.5, patterns.flattened: 0.5, patterns.search: 0.7}
    scenes |= {statements.worklist: 25 * bool(scope.lists)}
    chosen = rng.choices([*scenes], [*scenes.values()], k=rng.choice([1, 1, 1, 2]))
    body = [line for scene in chosen for line in scene(scope)]
    for name in (x for x in WRITTEN if scope.chance(0.2)):
        starts[name] = scope.pick([f"np.zeros_like({name})", f"np.full_like({name}, 3)"])
        results[name] = name
    return _completed(family(types, body, [], []), starts, results)


def _pair(scope, starts, results):
    """Two local arrays, which may be swapped."""
    like = scope.pick(scope.arrays)
    pair = tuple(Array.named(name, like.dtype, like.shape, "uv") for name in "uv")
    starts |= {"u": f"{like.sliced()}.copy()", "v": f"np.zeros_like({like.sliced()})"}
    results |= {"u": "u", "v": "v"}
    return scope.plus(*pair).but(pair=pair)


def _list(scope, starts, results):
    kind = scope.pick(["int", scope.kind()])
    is_of_pairs = scope.chance(0.3)
    first = (
        f"({constant(scope, 'int')}, {constant(scope, kind)})"
        if is_of_pairs
        else constant(scope, kind)
    )
    starts["w"] = scope.pick(["[]", f"[{first}]"])
    results["w"] = "len(w)" if is_of_pairs else f"np.array(w, {spelled(kind)})"
    return scope.plus(lists={"w": ("int", kind) if is_of_pairs else kind})


def _stretchy(scope, starts, results):
    """A vector whose length changes."""
    like = scope.pick(x for x in scope.arrays if len(x.shape) == 1 and x.memory != "uv")
    array = Array.named("z", like.dtype, ["len(z)"], is_writable=False)
    starts["z"], results["z"] = f"{like.sliced()}.copy()", "z"
    return scope.plus(array).but(stretchy=array)


def _in_order(scope):
    """Sums of fractions that must keep their order: in a `while`, or with each partial sum used."""
    i, total = map(scope.fresh, ["i", "total"])
    inner = scope.counting(i, "n")
    step = f"{total} = {total} {scope.pick('+-')} r[{index(inner, 'n')}]"
    if scope.chance(0.3):
        step = f"if {condition(inner, 0)}: {step}"
    loop = scope.pick(
        [
            [f"{i} = 0", f"while {i} < n:", f"    {step}", f"    {i} += 1"],
            [f"for {i} in range(n):", f"    {step}", f"    o[{i}] = {total}"],
        ]
    )
    return [f"{total} = r[0] / 3", *loop, f"o[0] = {total}"]


def _completed(program, starts, results):
    """With the first value of each name that its statements use, and those names as results."""
    starts, results = starts | {"o": "np.zeros_like(r)"}, results | {"o": "o"}
    used = names("\n".join(program.lines))
    first = [f"{name} = {value}" for name, value in starts.items() if name in used]
    sizes = [f"{name} = len({x})" for name, x in ("na", "mb") if name in used]
    results = [value for name, value in results.items() if name in used] or ["s"]
    return replace(program, lines=sizes + first + program.lines, results=results).pruned()
