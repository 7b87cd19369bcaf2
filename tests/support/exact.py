"""The fuzzer's oracle: NumPy, which refuses whatever another order of evaluation could round.

Floats are whole numbers, infinities or NaN. Integers wrap, so they may be anything.
"""

import warnings
from contextlib import contextmanager, suppress
from functools import partial
from math import prod
from types import SimpleNamespace

import numpy as np
from modes import ERRORS, NUMPY, extremes, values

from opkiln.ir import dtypes

MOST_ELEMENTS = 300_000
#: A product and a sum of numbers below this are exact in f32, fused or not.
_LIMIT = 2**22
_MOST_STEPS = 150


class Unfit(Exception):
    """A value has no one right answer, or would take too long to find."""


def sample(dtype, shape, seed, wild=False):
    """Small whole numbers. If `wild`, a few are NaN, infinite, -0.0 or extreme integers."""
    x = values("f32" if dtype == "bf16" else dtype, *shape, seed=seed)
    if wild and x.dtype.kind in "iuf":
        rng = np.random.default_rng(seed)
        odd = [np.nan, np.inf, -np.inf, -0.0] if x.dtype.kind == "f" else extremes(dtype)
        chosen = rng.random(shape) < rng.choice([0.3, 2 / (x.size + 1)])
        x[chosen] = rng.choice(odd, chosen.sum())
    return x.astype(dtypes.parse(dtype))


def is_too_big(shape):
    """Some of NumPy's loops walk the other axes of an empty array."""
    return prod(shape) > MOST_ELEMENTS or prod(filter(None, shape)) > 100 * MOST_ELEMENTS


def fit(x):
    """`x` as an ndarray, if later lines can use it."""
    x = np.asarray(x)
    supported = x.dtype in dtypes.SUPPORTED or dtypes.is_bfloat16(x.dtype)
    if not supported or is_too_big(x.shape) or x.ndim > 5:
        raise Unfit
    if x.dtype.kind not in "biu":
        numbers = x if x.dtype.kind == "c" else finite(x)
        if not ((numbers == numbers.round()).all() and abs(numbers).max(initial=0) < _LIMIT):
            raise Unfit
    return x


def evaluate(line, names):
    """The value that `line` gives its name, or the exception that NumPy raises."""
    scope, name = names | {"xp": EXACT}, line.partition(" ")[0]
    with defined_casts():
        try:
            exec(line, scope)
        except ERRORS as error:
            return error
        return np.asarray(scope[name]) if is_rounded(name) else fit(scope[name])


@contextmanager
def defined_casts():
    """Silences NumPy, but a float that becomes "some integer" is unfit."""
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "invalid value encountered in cast")
        try:
            yield
        except (RuntimeWarning, MemoryError):
            raise Unfit from None


def is_rounded(name):
    """Such a value is compared within a tolerance, and no line uses it."""
    return name.startswith("r")


def finite(x):
    x = x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)
    return np.where(np.isfinite(x), x, 0)


def _accumulating(function):
    """Halves add up in f32, as ours do, and no partial sum may be big enough to round."""

    def checked(*tensors, **options):
        tensors = list(map(np.asarray, tensors))
        dtype = np.result_type(*tensors)
        if dtype.kind in "biu":
            return function(*tensors, **options)
        if any(x.dtype.kind == "c" for x in tensors) and not all(
            np.isfinite(x).all() for x in tensors
        ):
            raise Unfit
        if function(*(abs(finite(x)) for x in tensors), **options).max(initial=0) >= _LIMIT:
            raise Unfit
        working = np.float32 if dtypes.is_half(dtype) else dtype
        return function(*(x.astype(working) for x in tensors), **options).astype(dtype)

    return checked


def _matmul(x, y):
    columns = y.shape[-1] if y.ndim > 1 else 1
    if prod(x.shape[:-1]) * columns > MOST_ELEMENTS or x.size * columns > 100 * MOST_ELEMENTS:
        raise Unfit
    return _accumulating(np.matmul)(x, y)


def _triangle(function):
    """Of a vector, it is a square, which may be gigabytes."""

    def checked(x, k):
        if np.ndim(x) == 1 and is_too_big(x.shape * 2):
            raise Unfit
        return function(x, k=k)

    return checked


def _scatter_add(x, indices, addends, axis):
    """A half is rounded at each addition, so its sums must be small."""
    if x.dtype.kind not in "biu":
        total = NUMPY.scatter_add(abs(finite(x)), indices, abs(finite(np.asarray(addends))), axis)
        if total.max(initial=0) >= (256 if dtypes.is_half(x.dtype) else _LIMIT):
            raise Unfit
    return NUMPY.scatter_add(x, indices, addends, axis)


# Loops. `check` sees each value that a step gives.


def _each(function, *states):
    return tuple(map(function, *states)) if isinstance(states[0], tuple) else function(*states)


def _own(state):
    """A copy, as a body may write to what it is given. A number is a scalar."""
    return _each(lambda x: x.copy() if isinstance(x, np.ndarray) else np.array(x)[()], state)


def _carried(check, new, old):
    """A scalar stays one, and is cast back if `+=` has promoted it."""
    new = np.asarray(check(new))
    if new.shape != old.shape:
        raise ValueError("a state keeps its shape")
    if isinstance(old, np.ndarray):
        return new.astype(old.dtype, "C", "no")
    return new.astype(old.dtype, casting="same_kind")[()]


def _steps(start, stop):
    if stop - start > _MOST_STEPS:
        raise Unfit
    return range(start, stop)


def _check_types(body, *arguments):
    """A trace checks them even if the loop takes no step."""
    with suppress(IndexError):
        body(*arguments)


def _scan(check, step, state, xs, axis=0):
    rows, state, ys = np.moveaxis(xs, axis, 0), _own(state), []
    for i in _steps(0, len(rows)):
        new, y = step(state, rows[i])
        state, ys = _each(partial(_carried, check), new, state), [*ys, check(y).copy()]
    if not ys:
        try:
            y = np.asarray(step(_own(state), np.zeros(rows.shape[1:], xs.dtype)[()])[1])
        except ERRORS:
            raise Unfit from None
        return state, np.moveaxis(np.empty((0, *y.shape), y.dtype), 0, axis)
    return state, np.stack(ys, axis)


def _fori_loop(check, start, stop, body, state):
    _check_types(body, 0, _own(state))
    state = _own(state)
    for i in _steps(start, stop):
        state = _each(partial(_carried, check), body(i, state), state)
    return state


def _while_loop(check, cond, body, state):
    _check_types(body, _own(state))
    state = _own(state)
    running = np.asarray(cond(state))

    def chosen(new, old):
        mask = np.expand_dims(running, (*range(running.ndim, old.ndim),))
        return _carried(check, np.where(mask, new, old), old)

    while running.any():
        state = _each(chosen, body(_own(state)), state)
        running = np.asarray(running & cond(state))
    return state


def loops(check):
    return {loop.__name__[1:]: partial(loop, check) for loop in (_scan, _fori_loop, _while_loop)}


EXACT = SimpleNamespace(
    **vars(NUMPY)
    | {
        "sum": _accumulating(np.sum),
        "cumulative_sum": _accumulating(np.cumulative_sum),
        "matmul": _matmul,
        "tril": _triangle(np.tril),
        "triu": _triangle(np.triu),
        "scatter_add": _scatter_add,
        "astype": lambda x, dtype: np.asarray(x).astype(dtype),
    }
    | loops(fit)
)
