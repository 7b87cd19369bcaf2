"""The size simplifier, its prover and slice normalisation, against plain evaluation."""

import itertools
import operator
import random

import pytest
from modes import assert_same, values

import opkiln.pytensor as pt
from opkiln.ir import sizes, slices
from opkiln.ir.expr import MAX_SIZE, bounds, index, loop_counter, symbol

N, M, S = symbol("n"), symbol("m"), symbol("s", -(2**63), 2**63 - 1)
ROW, STEP = index("i", N), loop_counter("j", N + S)
FUNCTIONS = [
    *[(operator.add, operator.add), (operator.sub, operator.sub), (operator.mul, operator.mul)],
    *[(sizes.floordiv, operator.floordiv), (sizes.mod, operator.mod)] * 2,
    *[(sizes.minimum, min), (sizes.maximum, max)] * 2,
    *[(sizes.lt, operator.lt), (sizes.le, operator.le), (sizes.eq, operator.eq)],
    (lambda x, y: sizes.select(sizes.lt(x, 2), x, y), lambda x, y: x if x < 2 else y),
]
BOUNDS = [None, 0, 1, 2, 5, -1, -2, -5, MAX_SIZE, -MAX_SIZE, 2**63 - 1, -(2**63), 2**70]
STEPS = [1, 2, 3, -1, -2, -7, 2**63 - 1, -(2**63)]
LENGTHS = [0, 1, 2, 3, 6, 11]


def plainly(function, x, y):
    """None stands for a division by zero, whose value is unspecified."""
    divides = function in (operator.floordiv, operator.mod)
    return None if None in (x, y) or (divides and y == 0) else int(function(x, y))


def check_expressions(seed):
    rng = random.Random(seed)
    points = [
        {N: n, M: rng.choice([0, 1, 2, 3, 8, 2**40]), S: rng.randint(-9, 9), ROW: rng.randrange(n)}
        for n in rng.choices([1, 2, 3, 4, 7, 12, MAX_SIZE], k=16)
    ]
    points = [p | {STEP: rng.randrange(p[N] + p[S])} for p in points if p[N] + p[S] > 0]
    pool = [(x, [point[x] for point in points]) for x in (N, M, S, ROW, STEP)]
    pool += [(c, [c] * len(points)) for c in rng.sample([-3, -1, 0, 1, 2, 3, 4, 6], 3)]
    for _ in range(14):
        (x, xs), (y, ys), (ours, plain) = *rng.choices(pool, k=2), rng.choice(FUNCTIONS)
        z, zs = ours(x, y), [plainly(plain, *pair) for pair in zip(xs, ys, strict=True)]
        ordered, (lo, hi) = sizes.provably_le(x, y), bounds(z)
        for point, a, b, c in zip(points, xs, ys, zs, strict=True):
            if c is not None:
                where = f"seed {seed}: {plain.__name__}({x}, {y}) became {z} at {point}"
                assert sizes.substitute(z, point) == c, where
                assert sizes.substitute(sizes.recombine(z), point) == c, where
                assert lo <= c <= hi, where
                assert a <= b or not ordered, where
        pool.append((z, zs))


def test_expressions_keep_their_values_and_proofs_hold(request):
    for seed in range(10_000 if request.config.getoption("--exhaustive") else 300):
        check_expressions(seed)


def check_nest(seed):
    """Deep expressions of one quantity, which the simplifier spells afresh from their pieces."""
    rng = random.Random(seed)
    numbers = [*range(-20, 50), 255, 256, 4097, 2**59 + 1, MAX_SIZE]
    points = [{N: abs(n), S: n, M: rng.choice([0, 1, 5])} for n in numbers]
    base = rng.choice([N, N, N, S, N + M, N * M, 2 * N - M])
    pool = [(base, [sizes.substitute(base, point) for point in points])]
    for _ in range(12):
        (x, xs), (y, ys), (ours, plain) = rng.choice(pool[-3:]), *map(rng.choice, (pool, FUNCTIONS))
        scale, offset = rng.choice([-2, -1, 1, 1, 1, 3]), rng.randint(-5, 5)
        if plain in (operator.floordiv, operator.mod, operator.mul) or rng.random() < 0.3:
            y, ys = (number := rng.choice([2, 2, 3, 4, 6])), [number] * len(points)
        z = sizes.shortest(ours(scale * x + offset, y))
        zs = [int(plain(scale * a + offset, b)) for a, b in zip(xs, ys, strict=True)]
        assert [sizes.substitute(z, point) for point in points] == zs, f"seed {seed}: {z}"
        assert bounds(z)[0] <= min(zs) <= max(zs) <= bounds(z)[1]
        assert all(map(operator.le, xs, ys)) or not sizes.provably_le(x, y)
        pool += [] if isinstance(z, int) else [(z, zs)]


def test_nests_keep_their_values(request):
    for seed in range(2000 if request.config.getoption("--exhaustive") else 30):
        check_nest(seed)


def test_nests_have_short_forms():
    half, rest = sizes.floordiv(N + 1, 2), sizes.floordiv(sizes.maximum(N - 1, 0) + 1, 2)
    assert rest is sizes.floordiv(N, 2)
    assert sizes.shortest(half + rest) is N
    assert sizes.floordiv(half + 1, 2) is sizes.floordiv(N + 3, 4)
    assert sizes.maximum(2 * sizes.maximum(N - 1, 0) - 1, 0) is sizes.maximum(2 * N - 3, 0)


def taken(span, point):
    start, size = (sizes.substitute(x, point) for x in (span.start, span.size))
    return range(start, start + size * span.step, span.step)


def test_constant_slices_take_what_python_takes():
    for key in itertools.product(BOUNDS, BOUNDS, STEPS):
        symbolic = slices.normalise(N, *key)
        for n in LENGTHS:
            wanted = range(n)[slice(*key)]
            assert taken(symbolic, {N: n}) == taken(slices.normalise(n, *key), {}) == wanted, key


def test_symbolic_slices_compose():
    rng, choices = random.Random(0), [*BOUNDS, S, S + 1, -S, N, N - 2, sizes.floordiv(N, 2)]
    for _ in range(200):
        first, second = ((*rng.choices(choices, k=2), rng.choice(STEPS)) for _ in range(2))
        outer = slices.normalise(N, *first)
        both = outer.then(slices.normalise(outer.size, *second))
        for n in LENGTHS:
            point, wanted = {N: n, S: rng.randint(-8, 8)}, range(n)
            for key in (first, second):
                wanted = wanted[
                    slice(*(x if x is None else sizes.substitute(x, point) for x in key))
                ]
            assert taken(both, point) == wanted, (first, second, point)


@pytest.mark.parametrize("step", STEPS)
def test_compiled_slices_with_run_time_bounds(step):
    def cut(x, a, b):
        return x[a:b:step], x[a::step][:b]

    op, numbers = pt.op("i32[n], i64, i64")(cut), BOUNDS[1:-1]
    for x, a, b in itertools.product([values("i32", n) for n in (*LENGTHS, 70)], numbers, numbers):
        assert_same(op(x, a, b), cut(x, a, b), f"{len(x)} elements, [{a}:{b}:{step}]")


def test_random_slices(mode):
    rng = random.Random(str(mode))

    def key():
        return f"{rng.choice(BOUNDS)}:{rng.choice(BOUNDS)}:{rng.choice(STEPS)}"

    table = [f"x[{key()}, {rng.choice([':', key()])}][:, {key()}]" for _ in range(40)]
    mode.check(mode.sample(table), x=values("f32", 7, 19))
