"""The fuzzer's oracle: NumPy, which refuses whatever another order of evaluation could round.

Floats are whole numbers, infinities or NaN. Integers wrap, so they may be anything.
"""

import warnings
from contextlib import suppress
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
        numbers = x if x.dtype.kind == "c" else _finite(x)
        if not ((numbers == numbers.round()).all() and abs(numbers).max(initial=0) < _LIMIT):
            raise Unfit
    return x


def evaluate(line, names):
    """The value that `line` gives its name, or the exception that NumPy raises."""
    scope, name = names | {"xp": EXACT}, line.partition(" ")[0]
    with warnings.catch_warnings(action="ignore"):
        warnings.filterwarnings("error", "invalid value encountered in cast")
        try:
            exec(line, scope)
        except ERRORS as error:
            return error
        except (RuntimeWarning, MemoryError):
            raise Unfit from None
        return np.asarray(scope[name]) if is_rounded(name) else fit(scope[name])


def is_rounded(name):
    """Such a value is compared within a tolerance, and no line uses it."""
    return name.startswith("r")


def _finite(x):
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
        if function(*(abs(_finite(x)) for x in tensors), **options).max(initial=0) >= _LIMIT:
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
        total = NUMPY.scatter_add(abs(_finite(x)), indices, abs(_finite(np.asarray(addends))), axis)
        if total.max(initial=0) >= (256 if dtypes.is_half(x.dtype) else _LIMIT):
            raise Unfit
    return NUMPY.scatter_add(x, indices, addends, axis)


# Loops


def _each(function, *states):
    return tuple(map(function, *states)) if isinstance(states[0], tuple) else function(*states)


def _steps(start, stop):
    if stop - start > _MOST_STEPS:
        raise Unfit
    return range(start, stop)


def _check_types(body, *arguments):
    """A trace checks them even if the loop takes no step."""
    with suppress(IndexError):
        body(*arguments)


def _scan(step, state, xs, axis=0):
    rows, ys = np.moveaxis(xs, axis, 0), []
    for i in _steps(0, len(rows)):
        state, y = step(state, rows[i, ...])
        state, ys = _each(fit, state), [*ys, fit(y)]
    if not ys:
        try:
            y = np.asarray(step(state, np.zeros(rows.shape[1:], xs.dtype))[1])
        except ERRORS:
            raise Unfit from None
        return state, np.moveaxis(np.empty((0, *y.shape), y.dtype), 0, axis)
    return state, np.stack(ys, axis)


def _fori_loop(start, stop, body, state):
    _check_types(body, 0, state)
    for i in _steps(start, stop):
        state = _each(fit, body(i, state))
    return state


def _while_loop(cond, body, state):
    _check_types(body, state)
    running = np.asarray(cond(state))

    def chosen(new, old):
        return fit(np.where(np.expand_dims(running, (*range(running.ndim, old.ndim),)), new, old))

    while running.any():
        state = _each(chosen, body(state), state)
        running = np.asarray(running & cond(state))
    return state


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
        "scan": _scan,
        "fori_loop": _fori_loop,
        "while_loop": _while_loop,
    }
)
