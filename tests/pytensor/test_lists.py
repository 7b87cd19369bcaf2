"""Lists, and arrays whose sizes change, give the plain function's answer."""

import textwrap
from collections import namedtuple

import numpy as np
import pytest
from control_flow import defined, interpreted
from plain import agrees, refused

import opkiln.pytensor as pt

X = np.array([3.0, -1.5, 4.25, 0.5, -7.0, 4.25, 2.0])
K = np.array([3, 1, 4, 1, 5, 0, 2])

#: Each follows a loop that has put the positive elements of `x` in `a`, and pairs in `b`.
USES = """
    return len(a), bool(a), not b, sum(a), min(a), max(a), any(a), all(a)
    return a[k], a[-1], b[k][0], 4.25 in a, (2, 4.25) in b, a.count(4.25), a == a[::-1]
    return a.index(0.5)
    return a.pop(), a.pop(k), b.pop()[1], np.array(a), np.array(b)
    a[k] = 9; a[0] += 1; b[k] = (7, 0.5); return np.array(a), np.array(b)
    a.insert(k, 1.5); b.insert(-1, (k, 2.0)); del a[0]; return np.array(a), np.array(b)
    a.extend(x); a += [1.0, 2.0]; a.extend(a); b.extend(b[1:]); return np.array(a), np.array(b)
    c = a; d = a.copy(); c.clear(); c.append(1.0); return np.array(a), np.array(d)
    a.remove(4.25); a.reverse(); a[1:k] = [8.0, 9.0]; del a[-1:]; return np.array(a)
    c = sorted(a, reverse=True); a.sort(); return np.array(a), np.array(c)
    c = [(v, -i) for i, v in b]; c.sort(); return np.array(c)
    return np.array(a[k:] + [1.0] + a * k), np.array([0.5] + a), np.array([1, 2] * k + [0])
    return np.sum(a), np.mean(a), np.array(a, np.float32), x[0] * np.asarray(a), x[:1] + a[:1]
    return x[[i for i, _ in b]], np.array([i * v for i, v in enumerate(x) if v < 4 if i != 1])
    return np.array([i + j for i in range(k + 1) for j in range(i + 1)]), np.array(list(x))
    return np.array(list(range(k + 1))), sum(range(k)), max(range(k)), isinstance(a, list)
    p, q = a[:2]; return p - q
    c = [0] * len(x); c[k] = 5; return np.array(c)
    c = [x[0], x[1], 2.0]; d = [1, 2, 3]; d[k] = 7; d.pop(k - 1); return c[k], np.array(d)
"""


@pytest.mark.parametrize("use", textwrap.dedent(USES).strip().splitlines())
def test_a_use_of_a_list(use):
    function = defined(f"""
def f(x, k):
    a, b = [], []
    for i in range(len(x)):
        if x[i] > 0:
            a.append(x[i])
            b.append((i, x[i]))
    {use}
""")
    agrees("f64[n], i64", function, (X, 0), (X, 2), (X[:4], 1), (X, 9))


#: Each follows a loop that has put pairs of elements in `a`, and ever longer matrices in `b`.
USES_OF_ARRAYS = """
    return np.array(a), np.stack(a, 1), np.vstack(a), np.hstack(a), np.mean(a, 0), sum(a, x[:2])
    return np.concatenate(b), np.vstack(b[::-1] + b[:k]), b[k], len(b)
    return np.array(b)
    p = b.pop(k); b.insert(0, p * 2); b[-1] = p[:1]; b.extend(b); return p, np.concatenate(b)
    return np.stack([np.outer(p, x) for p in a if p[0] > 1]), np.array([p.sum() for p in b])
"""


@pytest.mark.parametrize("use", textwrap.dedent(USES_OF_ARRAYS).strip().splitlines())
def test_a_use_of_a_list_of_arrays(use):
    function = defined(f"""
def f(x, k):
    a, b = [np.ones(2)], []
    for i in range(len(x) - 1):
        a.append(x[i : i + 2])
        b.append(np.outer(x[:i], x))
    {use}
""")
    agrees("f64[n], i64", function, (X, 0), (X, 2), (X[:2], 0), (X, 9))


def test_an_empty_list_raises_as_in_python():
    def f(x, k):
        stack = []
        for v in x:
            stack.append(v)
        return stack.pop() if k == 0 else stack[0] if k == 1 else max(stack)

    agrees("f64[n], i64", f, *((X[:0], k) for k in range(3)))
    with pytest.raises(IndexError, match="pop from empty list"):
        interpreted("f64[n], i64", f)(X[:0], 0)


def spaced_peaks(x, gap):
    found = []
    for i in range(1, len(x) - 1):
        if x[i] <= x[i - 1] or x[i] < x[i + 1]:
            continue
        if len(found) == 0 or i - found[-1] > gap:
            found.append(i)
    return np.array(found, np.int64)


def spans(x, _):
    """A stack of tuples."""
    stack, out = [], np.zeros(len(x), np.int64)
    for i, v in enumerate(x):
        while stack and stack[-1][1] <= v:
            stack.pop()
        out[i] = i - stack[-1][0] if stack else i + 1
        stack.append((i, v))
    return out


def by_levels(x, first):
    """Each level's list replaces the last."""
    depth, level, frontier = np.full(len(x), -1), 0, [first]
    while frontier:
        following = []
        for node in frontier:
            if node < len(x) and depth[node] < 0:
                depth[node] = level
                following += [2 * node, 2 * node + 1]
        frontier, level = following, level + 1
    return depth


def by_queue(x, first):
    """The list grows while a loop goes through it."""
    queue, total = [first], 0.0
    for n, node in enumerate(queue):
        total += n * x[node]
        if 2 * node + 1 < len(x):
            queue.extend((2 * node, 2 * node + 1))
    return total, np.array(queue)


def runs(x, _):
    """A list starts afresh on one path, and a helper appends to it."""

    def note(items, v):
        if v != 0.5:
            items.append(v)

    run, sums = [], []
    for v in x:
        if v < 0:
            sums.append(sum(run) + len(run))
            run = []
        else:
            note(run, v)
    return np.array(sums), np.array(run)


def survivors(x, steps):
    """Arrays shrink together, and are written in place."""
    z, places, last = x.copy(), np.arange(len(x)), np.zeros(len(x), np.int64)
    for step in range(steps * 3):
        z *= 1.5
        last[places] = step
        keep = abs(z) < 6
        z, places = z[keep], places[keep]
    return z, last


def grown(x, steps):
    """Matrices change along one axis, and along both."""
    rows, square = np.zeros((0, 2)), np.ones((1, 1))
    for i in range(len(x) - 1):
        if x[i] > 0:
            rows = np.vstack((rows, x[i : i + 2]))
        if i <= steps:
            square = np.outer(x[: i + 1], x[i:]) + square.sum()
    return rows, square


def history(x, steps):
    """A list of arrays."""
    states = [x]
    while len(states) < 3 * steps:
        x = x + states[-1][::-1] / len(states)
        states.append(x)
    return np.array(states), np.concatenate([state[state > 1] for state in states])


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    "function", [spaced_peaks, spans, by_levels, by_queue, runs, survivors, grown, history]
)
@pytest.mark.sampled(10)
def test_a_program(function, native):
    long = np.random.default_rng(0).normal(size=300)
    agrees("f64[n], i64", function, (X, 1), (X, 2), (long, 3), native=native)


def test_appending_is_in_place():
    plan = str(pt.op("f64[n], i64")(spaced_peaks).explain("kernel"))
    assert "swap" not in plan
    assert plan.count("resize") == 2 * 2  # To start it and to append, as fused and as scheduled.


def test_a_list_and_an_array_made_in_a_prange_are_fresh():
    @pt.op("i64[n, m]")
    def tally(votes):
        out = np.zeros((len(votes), 2), np.int64)
        for i in pt.prange(len(votes)):
            counts, seen = np.zeros(3, np.int64), [-1]
            for vote in votes[i]:
                counts[vote] += 1
                seen.append(vote)
            out[i, 0], out[i, 1] = counts[2], len(seen)
        return out

    votes = np.tile([[2, 2, 0], [1, 0, 1]], (20_000, 1))
    assert (tally(votes) == np.tile([[2, 4], [0, 4]], (20_000, 1))).all()


def test_items_have_the_dtypes_that_numpy_gives_them():
    Span = namedtuple("Span", "start width")

    def gathered(x):
        items = []
        for v in x:
            items.append(v)
        return np.array(items)

    def f(x, k):
        sums, marks = [0.0], []
        for i, v in enumerate(x):
            sums.append(sums[-1] + v)
            marks.append(Span(i, 0)._replace(width=k[i]))
        return np.array(sums), sums[-1], marks[-1].width, gathered(x), gathered(k)

    agrees("f32[n], u8[n]", f, (np.float32([0.1, 0.2, 0.7]), np.uint8([1, 2, 200])))


def test_python_integers_in_a_list_do_not_wrap():
    def f(k):
        return np.array([int(v) * 60 for v in k], np.uint8)

    agrees("i64[n]", f, K[:4], K)
    with pytest.raises(OverflowError):
        interpreted("i64[n]", lambda k: sum([int(v) for v in k]))(np.array([2**62] * 2))


def test_a_known_count_with_a_branch_that_appends_is_a_loop():
    assert agrees("f64[7], i64", spaced_peaks, (X, 1)).count("splice") == 1


def test_sizes_differ_at_a_join():
    def f(x, k):
        if k > 1:
            y = x[x > 0]
        elif k:
            return x[:2]
        else:
            y = np.zeros(3)
        return y * 2

    agrees("f64[n], i64", f, (X, 0), (X, 1), (X, 2))


def test_a_shape_can_be_assigned():
    def f(x):
        same = y = x * 2
        y.shape = -1
        return same

    agrees("f64[n, m]", f, X[:6].reshape(2, 3))


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        ("a.append((v, x))", "tuples of numbers, or arrays, not a tuple with an array"),
        ("a.append(x); a.append(v)", "cannot hold both f64.\\?. and f64"),
        ("x += 1; a.append(x)", "cannot write to an array that is in a list"),
        ("a.append(x * 2); a[0][0] = 1", "cannot write to an array that is in a list"),
        ("x[0] = 1; x = x + 1; a.append(x)", "write to a copy"),
        ("a.append(v); a.append((v, v))", "cannot hold both f64 and a tuple of 2"),
        ("a.append(v); c = a if v else b; c.append(v)", "may or may not reach"),
        ("a.append(v); a.sort(key=abs)", "by a key"),
        ("a.append(v)", "cannot return a list"),
    ],
)
def test_what_a_list_cannot_do(statement, text):
    source = f"def f(x):\n    a, b = [], []\n    for v in x:\n        {statement}\n    return a\n"
    refused("f64[n]", defined(source), text)


def test_a_long_known_count_that_appends_is_a_loop():
    def f(x):
        items = []
        for i in range(len(x)):
            items.append(x[i] * 2)
        return np.array(items) + np.array([v + 1 for v in x])

    names = [x.name for x in interpreted("f64[100000]", f).func.operations]
    assert names.count("range") == 2
