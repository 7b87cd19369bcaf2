"""Programs with loops, and the loops in plain NumPy that say what they must give."""

from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from modes import NUMPY, values


def _each(function, *trees):
    if isinstance(trees[0], tuple):
        return tuple(_each(function, *items) for items in zip(*trees, strict=True))
    return None if trees[0] is None else function(*trees)


def _fori_loop(start, stop, body, state):
    for i in range(start, stop):
        state = body(i, _each(np.array, state))
    return state


def _scan(step, carry, xs, axis=0):
    ys = []
    for i in range((xs[0] if isinstance(xs, tuple) else xs).shape[axis]):
        carry, y = step(_each(np.array, carry), _each(lambda x, i=i: x.take(i, axis), xs))
        ys.append(y)
    return carry, _each(lambda *column: np.stack(column, axis), *ys)


def _while_loop(cond, body, state):
    state = _each(np.array, state)
    running = np.asarray(cond(state))
    while running.any():
        with np.errstate(divide="ignore"):  # Finished elements compute too.
            new = body(_each(np.array, state))
        state = _each(lambda x, y, r=running: np.where(r.T, np.transpose(x), y.T).T, new, state)
        running = running & cond(state)
    return state


REFERENCE = SimpleNamespace(**vars(NUMPY), scan=_scan, fori_loop=_fori_loop, while_loop=_while_loop)


class Case(NamedTuple):
    function: object
    arguments: tuple
    #: With symbolic sizes: a part of why the host runs a loop, or None if kernels run them all.
    refusal: str | None


CASES = {}


def case(*arguments, refusal=None):
    return lambda function: CASES.setdefault(function.__name__, Case(function, arguments, refusal))


def positive(*shape):
    return abs(values("i64", *shape)) + 1


# In kernels


@case(values("f32", 9, 70))
def scan_down_columns(xp, x):
    return xp.scan(lambda c, row: (c * 0.5 + row, c - row), x[0] * 2, x)


@case(values("f64", 37, 29))
def scan_along_rows(xp, x):
    def step(carry, column):
        y = column + carry[0]
        return (carry[1] - y, column), (y, y > 0)

    (a, b), (ys, signs) = xp.scan(step, (x[:, 0], xp.zeros_like(x[:, 0])), x, axis=-1)
    return a, b, ys, signs


@case(values("i16", 3, 11, 5), values("i16", 3, 11, 5, seed=1))
def scan_of_two_along_a_middle_axis(xp, x, y):
    return xp.scan(lambda c, xy: (xp.maximum(c, xy[0]), c * xy[1]), x[:, 0], (x, y), axis=1)


@case(values("f32", 50))
def scan_of_scalars(xp, x):
    return xp.scan(lambda c, v: (c + v, c), xp.zeros((), xp.float32), x)


@case(values("f16", 6, 20), values("c64", 6, 20))
def scan_of_packed_dtypes(xp, x, z):
    carry, y = xp.scan(lambda c, r: ((c[0] + r[0], c[1] - r[1]), c[0] * r[1]), (x[0], z[0]), (x, z))
    return *carry, y


@case(values("i32", 6, 20))
def scan_with_no_carry(xp, x):
    return xp.scan(lambda _, row: (None, row[::-1] * 2), None, x)[1]


@case(values("i64", 8, 21), 2, 7)
def fori_with_its_index(xp, x, start, stop):
    return xp.fori_loop(start, stop, lambda i, s: s * 2 + x[i] * i - x[i - 1], x[0])


@case(values("f32", 19), 5, 3)
def fori_with_no_steps(xp, x, start, stop):
    return xp.fori_loop(start, stop, lambda i, s: s + x[i + 100], x)


@case(values("i32", 23), values("i32", 23, seed=1), 7)
def fori_that_swaps(xp, x, y, n):
    return xp.fori_loop(0, n, lambda i, s: (s[1], s[0], s[2] + 1), (x, y, 0))


@case(values("f32", 18), values("f32", 18, 30), 3)
def fori_with_a_reduction_for_each_element(xp, x, table, n):
    return xp.fori_loop(0, n, lambda i, s: abs(table - s[:, None]).max(1) - 9, x)


@case(positive(45) * 3)
def collatz(xp, n):
    def body(s):
        return xp.where(s[0] % 2 == 0, s[0] // 2, 3 * s[0] + 1), s[1] + 1

    return xp.while_loop(lambda s: s[0] != 1, body, (n, xp.zeros_like(n, dtype=xp.uint8)))


@case(positive(7), values("f32", 7, 19))
def while_with_a_longer_state(xp, n, x):
    return xp.while_loop(lambda s: s[0] > 0, lambda s: (s[0] - 2, s[1] * 2 + 1), (n, x))


@case(values("f64", 5, 6), 4)
def while_with_one_condition(xp, x, n):
    return xp.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + s[0]), (0, x))


@case(positive(21), positive(21)[::-1].copy())
def while_in_fori(xp, x, y):
    def gcd(a, b):
        return xp.while_loop(lambda s: s[1] != 0, lambda s: (s[1], s[0] % s[1]), (a, b))[0]

    return xp.fori_loop(1, 4, lambda i, total: total + gcd(x * i, y + total), xp.zeros_like(x))


@case(positive(21), 5)
def fori_in_fori_and_in_while(xp, x, n):
    def triangle(s):
        return xp.fori_loop(0, n, lambda i, t: xp.fori_loop(0, i, lambda j, u: u + i * j, t), s)

    return xp.while_loop(lambda s: s < 20 * x, triangle, x)


@case(np.sort(values("f32", 40)), values("f32", 27, seed=1))
def binary_search(xp, table, x):
    def body(s):
        middle = (s[0] + s[1]) // 2
        left = table[xp.minimum(middle, table.shape[0] - 1)] >= x
        return xp.where(left, s[0], middle + 1), xp.where(left, middle, s[1])

    low = xp.zeros_like(x, dtype=xp.int64)
    return xp.while_loop(lambda s: s[0] < s[1], body, (low, low + table.shape[0]))[0]


@case(abs(values("i64", 12)), abs(values("i64", 35)))
def pointer_chasing(xp, links, start):
    return xp.scan(lambda at, _: (links[at], at), start, links)


@case(values("f32", 4, 70))
def scan_of_outer_products(xp, x):
    return xp.scan(lambda c, row: (c + row, c[:, None] * row), x[0], x)


@case(abs(values("i64", 20)), values("i64", 11), 4)
def fori_with_a_row_of_lookups(xp, table, x, n):
    return xp.fori_loop(0, n, lambda i, s: s + table[(s[:, None] + table) % 20].sum(1), x)


# By the host


@case(values("f32", 5, 3, 20) % 2, np.eye(20, k=1, dtype="f4") * 2, refusal="has a matmul")
def recurrent_network(xp, x, w):
    return xp.scan(lambda h, row: (xp.maximum(h @ w - 1, row), h.sum(1)), x[0], x)


@case(values("f64", 30), 5, refusal="assigns to part")
def stencil(xp, x, n):
    def body(i, u):
        u[1:-1] = u[:-2] + u[2:]
        return u

    return xp.fori_loop(0, n, body, x)


@case(values("i64", 9, 4), refusal="assigns to part")
def fori_that_fills_rows(xp, x):
    def body(i, s):
        out, before = s
        total = out.sum()
        out[i] = out[i - 1] + x[i]
        out[0, 0] = i
        return out, before + total

    return xp.fori_loop(1, x.shape[0], body, (x, 0))


@case(abs(values("i64", 6, 25)), refusal="scatter")
def scan_that_scatters(xp, x):
    def step(counts, row):
        counts[row] += 1
        return counts, None

    return xp.scan(step, xp.zeros(10, xp.int32), x)[0]


@case(values("f32", 40), refusal="repeat a reduction")
def while_with_a_global_condition(xp, x):
    return xp.while_loop(lambda s: abs(s).max() > 0.1, lambda s: s / 2, x)


@case(values("i64", 7, 33), refusal="repeat a reduction")
def while_with_a_reduction_of_its_state(xp, x):
    return xp.while_loop(lambda s: s.sum(1) < 500, lambda s: s + s.max(1, keepdims=True), x)


@case(positive(26), refusal="depends on others")
def while_whose_elements_see_finished_ones(xp, x):
    return xp.while_loop(lambda s: s + s[::-1] % 3 < 30, lambda s: s + s[::-1], x)


@case(values("i32", 25), 3, refusal="depends on its data")
def fori_with_masks_and_sorts(xp, x, n):
    return xp.fori_loop(
        0,
        n,
        lambda i, s: xp.cumulative_sum(xp.sort(s), dtype=s.dtype) % 7 - s[s > i].sum(dtype=s.dtype),
        x,
    )


@case(values("f16", 20), refusal="changes from step to step")
def fori_with_a_growing_slice(xp, x):
    return xp.fori_loop(0, x.shape[0], lambda i, s: s + x[:i].sum(), x[0])


@case(values("i64", 4, 5, 18), 3, refusal="must run an inner one")
def loops_in_a_host_loop(xp, x, n):
    def step(carry, matrix):
        _, sums = xp.scan(lambda c, row: (c + row, c), carry[0], matrix)
        return xp.fori_loop(0, n, lambda i, s: s[::-1] + i, sums), sums[:, 1]

    return xp.scan(step, x[0], x)
