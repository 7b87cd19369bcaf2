"""Python's own loops, branches and built-in functions give the plain function's answer."""

import importlib.util
import itertools
import math
import re
import subprocess
import sys
import traceback
from types import SimpleNamespace

import numpy as np
import pytest
from control_flow import defined, interpreted
from numpy.testing import assert_array_equal
from plain import agrees, refused

import opkiln.pytensor as pt
from opkiln.ir.graph import nested

X = np.array([3.0, -1.5, 4.25, 0.0, -7.0])
TABLE = np.array([2.0, 3.0, 5.0])


EXPRESSIONS = """
    a if a > w else w; a and k; a or k; not a; 0 <= k < len(x); k in (1, 2); 4.25 in x
    min(a, w); max(a, w, x[1]); min(x); max(x); min(k, len(x)); sum(x); abs(k - 5); divmod(k, 2)
    int(a); int(w); round(a); round(w); float(k); bool(a); complex(a, w); complex(w).real
    math.floor(a); math.ceil(w); math.sqrt(abs(a)); math.log(k + 2, 2); math.isnan(a); math.fabs(a)
    math.atan2(a, k); math.hypot(a, w, k); math.pow(2, a); math.exp2(k); math.fmod(a, 2)
    np.float32(a); np.int8(k); isinstance(w, float); isinstance(a, np.floating); type(k) is int
    isinstance(x, np.ndarray); isinstance(a, np.ndarray); np.isscalar(w); np.isscalar(x)
    np.iterable(x); np.iterable(a); (k > 1) is True; k is True; any(x > 4); all([a > 0, k])
    (5, 6, 7)[k]; TABLE[k]; x[: round(0.6 * len(x))]; x[k] if k < len(x) else -1.0
"""


@pytest.mark.parametrize(
    "text", [x.strip() for x in EXPRESSIONS.strip().replace("\n", ";").split(";")]
)
def test_an_expression(text):
    head = f"import math\nTABLE = np.array({TABLE.tolist()})\n"
    function = defined(f"{head}def f(x, w, k):\n    a = x[0]\n    return {text}\n")
    starts = [X, X[1:], X[3:], np.array([np.nan, 1]), np.array([2.5, np.nan, 1])]
    calls = zip(starts, [2.5, -3.5, 0.0, 1.0, np.nan], [2, 0, 1, 3, 7], strict=True)
    agrees("f64[n], f64, i64", function, *calls)


def test_a_range_with_a_run_time_step():
    def walk(start, stop, step):
        count, last = 0, -99
        for i in range(start, stop, step):
            count, last = count + 1, i
        return count, last

    top = 2**63 - 1
    ranges = (7, 5, 4), (5, 7, -4), (9, 0, -4), (8, 0, -4), (2, -1, -1), (top - 5, top, 4)
    agrees("i64, i64, i64", walk, *ranges, (0, 3, 0))


def test_a_total_keeps_the_dtype_that_numpy_gives_it():
    def totals(x, small):
        exact, rounded, wrapped = 0.0, 0, 0
        for a, b in zip(x, small, strict=True):
            exact += a
            rounded += a
            if b > 1:
                wrapped += b
        return exact, rounded, wrapped

    with (
        np.errstate(over="ignore"),
        pytest.warns(RuntimeWarning, match="wrapped is summed as uint8"),
    ):
        agrees("f32[n], u8[n]", totals, (np.float32([0.1, 0.2]), np.uint8([200, 100])))


def test_a_literal_is_not_narrowed_at_a_join():
    def level(x, measured):
        k = 200
        if measured:
            k = x[0]
        return k + 100

    assert interpreted("u8[n], bool", level)(np.uint8([7]), False) == 300


def test_a_literal_meets_a_u64():
    def last_odd(keys):
        found = 0
        for key in keys:
            if key & 1:
                found = key
        return found - 2 if found >= 2 else found

    got = interpreted("u64[n]", last_odd)(np.uint64([5, 2**64 - 3, 8]))
    assert (got.dtype, int(got)) == (np.uint64, 2**64 - 5)
    refused("u64[n], i64", lambda x, k: x[0] if k else k - 1, "no integer holds both")


def test_a_state_that_starts_as_a_view():
    def windows(x):
        y = x.copy()
        rebound, written = x[:2], y[:2]
        for i in range(len(x) - 1):
            rebound = rebound[::-1] + x[i : i + 2]
            written += y[i : i + 2]
        return rebound, y

    agrees("f64[n]", windows, np.array([1.0, 10, 100, 1000]))


def test_two_arrays_swap():
    def smooth(x, steps):
        old, new = x.copy(), x.copy()
        for _ in range(steps):
            new[1:] = old[:-1] + old[1:]
            old, new = new, old
        return old

    agrees("f64[n], i64", smooth, (X, 0), (X, 3))


CHOICES = """
    for _ in range(k): y[1:] = x[:-1] + x[1:]; x, y = y, x
    for _ in range(1001): y[1:] = (x[:-1] + x[1:]) / 2; x, y = y, x
    z = x if k > 2 else y; z[0] = 1
    z = y if k > 2 else -y; y[0] = 1; x[:] = z
    z = x if k > 2 else y.copy(); z[0] = x[1] + (z is x); y[0] = x[0]
    for _ in range(k): x[0] += 1; x = x[x < 4]
"""


@pytest.mark.parametrize("statements", [x.strip() for x in CHOICES.strip().splitlines()])
def test_a_write_reaches_the_array_that_a_join_chose(statements):
    function = defined(f"def f(x, y, k):\n    {statements}\n    return x\n")
    agrees("f64[n], f64[n], i64", function, *((X, X * 2, k) for k in (0, 2, 3)))


def test_a_jump_skips_a_swap():
    def heat(u, steps):
        first, new = u, u.copy()
        for _ in range(steps):
            for i in range(1, len(u)):
                new[i] = u[i - 1] + u[i]
            if new[1] > 6:
                break
            if new[2] > 9:
                return new
            u, new = new, u
        if u is not first:
            first[0] = u[1]
        return u

    calls = itertools.product([X, -X, X * [0, 0, 3, 1, 1]], range(5))
    agrees("f64[n], i64", heat, *calls, native=True)


def test_a_write_to_a_view_that_a_join_chose_is_refused():
    def f(x, y):
        chosen = x[1:] if x[0] > 0 else y[1:]
        chosen[0] = 1

    refused("f64[n], f64[n]", f, r"the write on line \d+ may or may not reach")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_number_at_a_join_is_converted_by_its_next_operation():
    def f(x):
        total = 0
        for v in x:
            total += v if v > 1 else 0
        return total, max(0, x[0]) + x[1], (2 if x[2] else x[0] if x[1] else 1) * x

    agrees("u8[n]", f, np.uint8([200, 100, 0]))
    agrees("f32[n]", f, np.float32([2.5, 1.25, 0]))


def test_a_slice_with_a_run_time_step():
    def f(x, start, step):
        x[start::step] += 1
        return x[::step], x[start:1:step], x[-9:start:step]

    calls = ((X, *pair) for pair in itertools.product([-2, 0, 3, 9], [-(2**63), -2, 0, 1, 3]))
    agrees("f64[n], i64, i64", f, *calls)


def test_a_sum_of_no_rows_is_refused():
    agrees("f64[n, m]", lambda x: sum(x), np.ones((2, 3)))
    with pytest.raises(ValueError, match="no rows"):
        interpreted("f64[n, m]", lambda x: sum(x))(np.ones((0, 3)))


def test_print_happens_once(capsys):
    def f(x):
        for word in "ab":
            print(word)
        found = []
        for v in x:
            print("c")
            found.append(v)
        return len(found)

    interpreted("f64[n]", f)
    assert capsys.readouterr().out.split() == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("opening", "closing", "error", "text"),
    [
        ("try:", "except LookupError: pass", TypeError, "`try` on line 8 cannot catch"),
        ("try:", "except KeyError: pass", IndexError, "size 5$"),
        ("with contextlib.suppress(IndexError):", "", TypeError, "`with` on line 8 cannot catch"),
        ("with Quiet():", "", IndexError, "`with` on line 8 does not see it"),
    ],
)
def test_a_run_time_error_says_that_it_skips_a_handler(opening, closing, error, text):
    function = defined(f"""
import contextlib

class Quiet(contextlib.nullcontext):
    def __exit__(self, *_):
        return True
def f(x, k):
    {opening}
        return x[k]
    {closing}
""")
    agrees("f64[n], i64", function, (X, 1))
    with pytest.raises(error, match=text):
        interpreted("f64[n], i64", function)(X, 9)


@pytest.mark.parametrize(
    "mistake", ["tuple(x[:i])", "{1: 2}[i]", "x[x > i, None] @ x[:2, None, None].T.sum(0)[:0]"]
)
def test_an_error_shows_no_name_of_the_compilers(mistake):
    function = defined(f"def f(x):\n    for i in range(len(x)):\n        {mistake}\n")
    with pytest.raises((TypeError, ValueError), match=":3:") as caught:
        interpreted("f64[n]", function)
    assert not re.search(r"[a-z]\d|lt\(|select", str(caught.value).partition(": f: ")[2])


def test_a_name_that_only_some_paths_bind():
    def differences(x):
        for i in range(len(x)):
            if i:
                x[i - 1] = x[i] - previous  # noqa: F821
            previous = x[i]
        return previous

    agrees("f64[n]", differences, X, X[:0])


def test_a_branch_that_is_not_taken_raises_nothing():
    agrees("f64[3], i64", lambda x, k: x[7] if k > 1 else x[k] / (k + 1), (X[:3], 1), (X[:3], 2))


def test_raise_and_assert():
    def checked(x):
        assert len(x) != 2, "two"
        for i, value in enumerate(x):
            if value == 0:
                raise ValueError(f"element {i} of {len(x)} is {value}")
        return x

    agrees("f64[n]", checked, X[:2], X[:3])
    with pytest.raises(ValueError, match="element 3 of 5 is <value>"):
        interpreted("f64[n]", checked)(X)


def test_an_ndarray_that_the_op_makes_is_written_at_every_step():
    def histogram(votes):
        counts, level = np.zeros(3, np.int64), np.ones(2) * 2
        for vote in votes:
            seen = np.arange(2)
            seen[0] = vote
            counts[seen[0]] += 1
            np.add(level, 1, out=level)
        return counts, level

    def ramp(x):
        level = np.zeros(1)

        def body(_, total):
            level[0] += 1
            return total + level

        return pt.fori_loop(0, 3, body, x)

    def element(x):
        y = np.zeros(3)
        y[0] = x[1]
        return y

    def updated(x):
        total, most = np.zeros(2), np.zeros(2)
        total += x[:2]
        np.maximum.at(most, (x > 0) * 1, x)
        return total, most

    agrees("i64[n]", histogram, np.array([2, 2, 0]))
    assert interpreted("f64[1]", ramp)([0.0]) == 6
    agrees("f64[n]", element, X)
    agrees("f64[n]", updated, X)


CHANGES = {
    "names.append(1)": "`append` on a list.*holds numbers",
    "names += [1]": "augmented assignment to a list",
    "LIST.append(1)": "make the list inside the op",
    "table['k'] = 1": "setting an item of a dict",
    "table['k'] += 1": "setting an item of a dict",
    "del table['k']": "deleting an item",
    "defaults['k']": "adding a key to a defaultdict",
    "operator.itemgetter('k')(defaults)": "itemgetter, which changes a defaultdict",
    "operator.methodcaller('append', 1)(names)": "methodcaller, which changes a list",
    "functools.reduce(list.__iadd__, [names, [1]])": "reduce, which changes a list",
    "thing.k = 1": "setting an attribute",
    "thing.k += 1": "setting an attribute",
    "setattr(thing, 'k', 1)": "a call of setattr",
    "list(map(names.append, [1]))": "`append` on a list",
    "next(numbers)": "taking items from",
    "bump()": "the outer name count",
    "OUTER[0] += 1": "ndarray from outside",
    "np.cumsum(OUTER, 0, None, OUTER)": "ndarray from outside",
    "np.random.default_rng(0).random()": "a call of default_rng",
    "x = 'a' if x[1] else 'b'": "not the same str",
    "x = None": "one dtype and rank",
}


@pytest.mark.parametrize("header", ["for _ in x", "if x[0] > 0"])
@pytest.mark.parametrize("change", CHANGES)
def test_what_would_happen_just_once_is_refused(header, change):
    function = defined(f"""
import collections, functools, operator, types
OUTER, LIST = np.ones(2), []
def f(x):
    names, table, thing = ['a'], {{'k': 0}}, types.SimpleNamespace(k=0)
    numbers, count, defaults = iter([1]), 0, collections.defaultdict(int)
    def bump():
        nonlocal count
        count += 1
    {header}:
        {change}
    return x
""")
    refused("f64[n]", function, CHANGES[change])
    assert function.__globals__["OUTER"].tolist() == [1, 1]


def test_a_property_with_an_effect_runs_at_every_step_or_is_refused():
    class Ticker:
        count = 0

        @property
        def next(self):
            self.count += 1
            return self.count

    def f(x):
        ticker = Ticker()
        for _ in x:
            x = x + ticker.next
        return x

    agrees("f64[5]", f, X)
    refused("f64[n]", f, "setting an attribute of a Ticker")


def test_unpacking_checks_a_symbolic_size():
    def width(bounds):
        low, high = bounds
        return high - low

    agrees("f64[n]", width, X[:2], X[:3])


def test_recursion_on_a_run_time_value_is_refused():
    def factorial(k):
        return k * factorial(k - 1) if k else 1

    refused("i64", factorial, "recursion")


def test_a_branch_in_a_try_is_refused_even_if_that_is_caught():
    def f(x):
        try:
            return x if x[0] else -x
        except Exception:
            return x

    with pytest.raises(TypeError, match="in a `try`"):
        interpreted("f64[n]", f)


def test_a_long_known_count_is_a_loop_and_a_short_one_is_not():
    def weighted(x):
        total = 0.0
        for i in range(len(x)):
            for j in range(len(x)):
                total += x[i, j] * (i == j)
        return total

    assert "range" not in agrees("f64[4, 4]", weighted, np.ones((4, 4)))
    names = [x.name for x in nested(interpreted("f64[1000, 1000]", weighted).func.operations)]
    assert names.count("range") == 2
    assert len(names) < 30


def test_a_loop_that_is_too_long_to_unroll_carries_its_known_integer():
    def packed(x):
        y, k = np.zeros_like(x), 0
        for i in range(len(x)):
            y[k] = x[i] * 2
            k = k + 1
        return y

    names = [x.name for x in interpreted("f64[100000]", packed).func.operations]
    assert names.count("range") == 1
    agrees("f64[n]", packed, X)


def test_a_long_loop_on_known_values_is_not_run_while_tracing():
    def f(w):
        total = 0.0
        for i in range(10**5):
            for j in range(10**3):
                total += 1 / (i + j + 1)
        return total * w

    assert "range" in [x.name for x in interpreted("f64", f).func.operations]


def test_a_long_while_on_known_values_is_a_loop():
    def f(x):
        i, total = 0, 0.0
        while i < len(x):
            total += x[i]
            i += 1
        return total

    assert len(agrees("f64[1000]", f, np.arange(1000.0))) < 40


def test_writes_to_slices_soon_make_a_known_count_a_loop():
    def f(x):
        for i in range(1, 40):
            x[:-i] -= x[i:]

    assert "range" in agrees("f64[40]", f, np.arange(40.0))


def test_an_index_from_outside_a_loop_is_read_there():
    def f(x, starts):
        first, total = starts[0], 0.0
        for j in range(len(x) - 2):
            total += x[first + j] - x[j - first]
        return total

    agrees("f64[n], i64[1]", f, *((X, np.array([k])) for k in (0, 2, 3, -9)))
    (loop,) = (x for x in interpreted("f64[n], i64[1]", f).func.operations if x.regions)
    assert "read" not in [x.name for x in loop["body"].operations]


def test_a_write_through_a_reshape_touches_only_its_elements():
    def f(x, k):
        grid, line = np.zeros((k, 3, 2)), np.zeros(3 * len(x))
        for i in range(len(x)):
            grid.ravel()[2 * i - 3] += x[i]
            line.reshape(len(x), 3)[i] = x[i]
            line.reshape(3, len(x))[1, i:] += 1
        return grid, line

    agrees("f64[n], i64", f, (X, 0), (X, 2), (X[:0], 0))
    operations = list(nested(interpreted("f64[n], i64", f).func.operations))
    pieces = [x.operands[1].type for x in operations if x.name == "insert"]
    assert [x.rank for x in pieces] == [3, 1, 1]


def test_zip_of_a_tuple_and_a_tensor():
    def weighted(x):
        total = 0.0
        for weight, value in zip((1, 2, 3), x, strict=False):
            total += weight * value
        return total

    agrees("f64[n]", weighted, X, X[:2])


def test_a_known_count_is_unrolled_where_a_loop_would_differ():
    weights = {f"w{i}": i for i in range(400)}

    def spelled(x):
        for i in range(400):
            x = np.sin(x * 0.5 + 1) * 2 + weights.get(f"w{i}", 0)
        return x

    def wide(x):
        for i in range(400):
            x = np.sin(x * 0.5 + 1) * 2 + i * 6364136223846793005 % 7
        return x

    def collected(x):
        rows = []
        for i in range(400):
            rows.append(x * 2 + i)
        return sum(rows)

    def rooted(x):
        for i in range(400):
            x = np.sin(x * 0.5 + 1) * 2 + abs((i - 398) ** 0.5)
        return x

    for function in spelled, wide, collected, rooted:
        assert "range" not in agrees("f64[n]", function, X)


def test_a_prange_is_marked_as_independent():
    def f(x):
        for i in pt.prange(len(x)):
            x[i] = i

    func = interpreted("f64[n]", f).func
    assert [x["independent"] for x in func.operations if x.name == "range"] == [1]
    assert "scatter" not in agrees("f64[n]", f, X)


def test_helpers_of_every_kind():
    numba = pytest.importorskip("numba")

    @numba.njit(parallel=True)
    def clear(x):
        for i in numba.prange(len(x)):
            if x[i] < 0:
                x[i] = 0

    @pt.op("f64[n]")
    def first_zero(x):
        for i in range(len(x)):
            if x[i] == 0:
                return i
        return -1

    class Scaler:
        def __call__(self, x):
            return x * 2 if x[0] > 0 else x

    tools = SimpleNamespace(scale=Scaler())

    @np.errstate(divide="ignore")
    def f(x):
        clear(x)
        return first_zero(x), tools.scale(x) * np.arange(len(x))

    at, scaled = interpreted("f64[n]", f)(X.copy())
    assert (at, scaled.tolist()) == (1, [0, 0, 17, 0, 0])


def test_statements_on_known_values_run_as_ever():
    def f(x):
        def halves(n):
            while n:
                yield (n := n // 2)

        found = []
        for i in itertools.count():
            try:
                if i == 1:
                    continue
                if i > 3:
                    break
                match i:
                    case 2:
                        raise KeyError(i)
            except KeyError as error:
                found += error.args
            else:
                found.append(-i)
            finally:
                found.append(9)
        return x * math.prod(1 + n for n in halves(9)), np.array(found)

    agrees("f64[n]", f, X)


def test_an_error_is_at_the_users_line():
    def f(x):
        for i in range(len(x)):
            if x[i] > 0:
                x.no_such_thing()

    with pytest.raises(AttributeError) as caught:
        interpreted("f64[n]", f)
    last = traceback.extract_tb(caught.tb)[-1]
    assert (last.name, last.line) == ("f", "x.no_such_thing()")


def test_a_file_that_has_changed_is_not_believed(tmp_path):
    (file := tmp_path / "edited.py").write_text("def f(x):\n    return x if x[0] > 1 else -x\n")
    spec = importlib.util.spec_from_file_location("edited", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    file.write_text(file.read_text().replace("1", "2"))
    refused("f64[n]", module.f, "edited.py has changed since f was defined")


def test_with_no_source_the_error_says_so():
    refused("f64[n]", eval("lambda x: x if x[0] else -x"), "the source of <lambda> cannot be found")


def test_only_control_flow_loads_the_rewriter():
    code = """
import sys, opkiln.pytensor as pt
pt.op("f64[n]")(lambda x: x + 1).ir()
assert "opkiln.pytensor.tracing.flow.hooks" not in sys.modules
assert "opkiln.if" in pt.op("f64[n]")(lambda x: x if x[0] else -x).ir()
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_compiled_loops_write_and_return():
    @pt.op("f64[n], f64")
    def relax(u, tolerance):
        for sweep in range(100):
            change = 0.0
            for i in range(1, len(u) - 1):
                new = 0.5 * (u[i - 1] + u[i + 1])
                change = max(change, abs(new - u[i]))
                u[i] = new
            if change < tolerance:
                return sweep
        raise ValueError("no convergence")

    ours, theirs = X.copy(), X.copy()
    assert relax(ours, 1e-3) == relax.__wrapped__(theirs, 1e-3)
    assert_array_equal(ours, theirs)
    with pytest.raises(ValueError, match="no convergence"):
        relax(ours, -1.0)


def test_a_jump_leaves_a_with_a_try_or_a_match():
    def in_with(x):
        with np.errstate(all="ignore"):
            if x[0] > 0:
                return x * 2
        return x

    def in_try(x):
        for factor in 2, 3:
            try:
                if x.ndim:
                    break
            except KeyError:
                pass
            x = x * factor
        return x

    def in_match(x):
        match x.ndim:
            case 1 if x.dtype == np.float64:
                return x + 1
        return x if x.ndim else -x

    def cancelled(x):
        try:
            try:
                if x.ndim:
                    return x
            finally:
                raise KeyError
        except KeyError:
            pass
        return x * 2

    for function in in_with, in_try, in_match, cancelled:
        agrees("f64[n]", function, X, -X)


class Counting:
    calls = 0

    def __mul__(self, x):
        self.calls += 1
        return x * self.calls


def test_an_operator_with_an_effect_runs_at_every_step_or_is_refused():
    def known(x):
        counting = Counting()
        for _ in range(4):
            x = counting * x
        return x

    def unknown(x):
        counting = Counting()
        for _ in range(len(x)):
            x = counting * x
        return x

    agrees("f64[n]", known, X)
    with pytest.raises(TypeError, match=r"Counting\.__mul__, which changes a Python object"):
        pt.op("f64[n]")(unknown).ir()


def test_shapes_compare():
    def checked(x, y):
        if x.shape != y.shape:
            raise ValueError("the shapes differ")
        return x + 1 if x.shape == (5,) else y

    agrees("f64[n], f64[n]", checked, (X, -X), (X[:2], X[2:4]))

    def guarded(x, y):
        if x.shape != y.shape:
            raise ValueError("the shapes differ")
        return x.sum() + y.sum()

    agrees("f64[n], f64[m]", guarded, (X, X), (X, X[:2]))


def test_a_match_on_the_type_of_a_run_time_value_is_refused():
    def by_truth(x):
        match len(x) > 3:
            case True:
                return x
        return -x

    with pytest.raises(TypeError, match="cannot `match` a run-time value by its type"):
        pt.op("f64[n]")(by_truth).ir()


def test_a_match_on_values_is_a_chain_of_branches():
    def f(x, k):
        match k - 1:
            case 0 | 2:
                return x[0]
            case 1 if x[0] > 0:
                x = -x
            case _:
                x = x * 2
        return x[1]

    agrees("f64[n], i64", f, *itertools.product([X, -X], range(5)))


@pytest.mark.parametrize(
    "statement",
    [
        "raise ValueError('%d%% of %s' % (k, x.shape))",
        "raise ValueError('{:d} of {n}'.format(k, n=len(x)) + str(k + 1))",
        "text = f'{k} is too few'; raise ValueError(text)",
        "raise ValueError(k)",
        "raise np.linalg.LinAlgError('singular')",
    ],
)
def test_a_message_has_its_run_time_integers(statement):
    function = defined(f"def f(x, k):\n    if k < 3:\n        {statement}\n    return x\n")
    with pytest.raises(ValueError, match=r"\w") as wanted:
        function(X, 2)
    with pytest.raises(ValueError, match=f"^{re.escape(str(wanted.value))}$"):
        interpreted("f64[n], i64", function)(X, 2)


def test_the_digits_of_a_run_time_number_are_refused():
    refused("i64", lambda k: len(str(k)), "a use of its text")
    refused("i64", lambda k: f"{k}" == "2", "a use of its text")


def test_a_generator_function_is_named():
    def upto(k):
        yield from range(k)

    refused("i64", lambda k: sum(upto(k)), "what a generator yields")


def test_a_long_known_sum_of_python_integers_is_a_loop():
    def total(grid):
        whole = 5
        for i in range(1, 64):
            for j in range(37):
                whole += int(grid[i, j])
        return whole

    grid = np.arange(64 * 37, dtype=np.int32).reshape(64, 37)
    assert pt.op("i32[64, 37]")(total)(grid) == total(grid)


def test_an_import_hook_may_keep_state_during_a_loop(monkeypatch):
    class Finder:
        def find_spec(self, name, *_):
            self.last = name

    monkeypatch.setattr(sys, "meta_path", [finder := Finder(), *sys.meta_path])
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)

    @pt.op("f64[n]")
    def total(x):
        found = 0.0
        for i in range(len(x)):
            import colorsys

            found += x[i] * colorsys.ONE_THIRD
        return found

    assert total(np.float64([3, 6])) == pytest.approx(3)
    assert finder.last
