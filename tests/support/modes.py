"""Runs expressions eagerly or compiled, and compares them with NumPy.

    def test_sums(mode):
        mode.check(["x.sum(0)", "xp.sum(x * y)"], x=values("f32", 3, 5), y=2)

In an expression, `xp` is `pt` on our side and NumPy on the other.
"""

import ctypes
import math
import random
import warnings
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

import mpmath
import numpy as np

import opkiln.pytensor as pt
from opkiln.ir import dtypes

DTYPES = [dtypes.name(dtype) for dtype in dtypes.SUPPORTED]
ERRORS = (IndexError, ValueError, TypeError, OverflowError, ZeroDivisionError)
#: Expressions in one op.
_BATCH = 64


class Mode(NamedTuple):
    name: str
    compiled: bool
    symbolic: bool = False
    device: str = "cpu"
    #: The most cases that `sample` keeps, or None for all.
    budget: int | None = None

    def __str__(self):
        return self.name

    @property
    def xp(self):
        """`pt`, but making new tensors on this mode's device."""
        if self.device == "cpu":
            return pt
        names = words("arange asarray empty eye full linspace ones zeros")
        here = {name: partial(getattr(pt, name), device=self.device) for name in names}
        return SimpleNamespace(**{name: getattr(pt, name) for name in pt.__all__} | here)

    # All data moves through these two.

    def put(self, x):
        """An argument as this mode takes it. Python numbers stay as they are."""
        if not isinstance(x, np.ndarray) or (self.compiled and self.device == "cpu"):
            return x
        return pt.asarray(x) if self.device == "cpu" else _on_gpu(x)

    def get(self, result):
        """A result as an ndarray, or a tuple of them."""
        if isinstance(result, tuple | list):
            return tuple(map(self.get, result))
        return np.asarray(result if getattr(result, "device", "cpu") == "cpu" else result.to("cpu"))

    def prepare(self, function, *examples, signature=None):
        """`function` as a callable over ndarrays. `signature` replaces the symbolic default."""
        if self.compiled:
            if not (signature and self.symbolic):
                signature = signature_of(examples, self.symbolic)
            function = pt.op(signature)(function)
        return lambda *arguments: self.get(function(*map(self.put, arguments)))

    def run(self, function, *arguments, signature=None):
        return self.prepare(function, *arguments, signature=signature)(*arguments)

    def sample(self, cases, count=None, seed=0):
        """At most `count` of `cases`, and at most the mode's budget; always the same ones."""
        cases = list(cases)
        count = min(n for n in (len(cases), count, self.budget) if n is not None)
        return [cases[n] for n in sorted(random.Random(seed).sample(range(len(cases)), count))]

    def frugal(self):
        """For a test whose every case compiles many kernels: a sample keeps just one."""
        return self._replace(budget=self.budget and 1)

    def check(self, expressions, /, *, ulps=0, zero_signs=True, signature=None, **inputs):
        """Each expression gives NumPy's dtype, shape and values, or raises NumPy's exception.

        One that needs a dtype that we lack must raise TypeError. Those that give results are
        compiled together.
        """
        expressions = [expressions] if isinstance(expressions, str) else expressions
        expected = {e: reference(function_of([e], inputs, NUMPY), inputs) for e in expressions}
        failing = [e for e in expected if isinstance(expected[e], Exception)]
        passing = self.sample(e for e in expected if e not in failing)
        batches = [passing[n : n + _BATCH] for n in range(0, len(passing), _BATCH)]

        def run(batch):
            function = function_of(batch, inputs, self.xp)
            return outcome(self.run, function, *inputs.values(), signature=signature)

        for e in self.sample(failing):
            assert_same(run([e]), expected[e], e)
        for batch in batches:
            if isinstance(got := run(batch), Exception):
                culprit = next((e for e in batch if isinstance(run([e]), Exception)), batch)
                raise AssertionError(f"{culprit} raised") from got
            for e in batch:
                own, got = got[: len(expected[e])], got[len(expected[e]) :]
                assert_same(own, expected[e], e, ulps=ulps, zero_signs=zero_signs)


EAGER = Mode("eager", compiled=False)
STATIC = Mode("static", compiled=True)
SYMBOLIC = Mode("symbolic", compiled=True, symbolic=True)
MODES = [EAGER, STATIC, SYMBOLIC]
CUDA_MODES = [mode._replace(name=f"cuda-{mode}", device="cuda") for mode in MODES]


def _on_gpu(x):
    """With the same strides, and in an allocation of exactly the bytes that they span."""
    if not (x.size and x.ndim and x.flags.aligned and x.dtype.isnative):
        return pt.asarray(x).to("cuda")
    low, high = np.lib.array_utils.byte_bounds(x)
    span = np.frombuffer(ctypes.string_at(low, high - low), np.uint8)
    memory = pt.asarray(span).to("cuda")
    start = memory.__cuda_array_interface__["data"][0] + x.ctypes.data - low
    interface = x.__array_interface__ | {"data": (start, False)}
    return pt.asarray(SimpleNamespace(__cuda_array_interface__=interface, memory=memory))


def signature_of(arguments, symbolic):
    """Equal sizes share a symbol. A size of 1 stays, so that it broadcasts."""

    def entry(x):
        if not isinstance(x, np.ndarray):
            return dtypes.name(np.dtype(type(x)))
        sizes = (f"n{size}" if symbolic and size != 1 else str(size) for size in x.shape)
        return f"{dtypes.name(x.dtype)}[{', '.join(sizes)}]"

    return ", ".join(map(entry, arguments))


def function_of(expressions, names, xp):
    """A function of `names` that returns the results of all `expressions` in one flat tuple."""

    def flat(*results):
        return tuple(x for r in results for x in (r if isinstance(r, tuple | list) else [r]))

    body = "".join(f"({e}), " for e in expressions)
    return eval(f"lambda {', '.join(names)}: flat({body})", {"xp": xp, "np": np, "flat": flat})


# The other side


def _expand(x, shape):
    kept = zip(x.shape, shape[len(shape) - x.ndim :], strict=True)
    sizes = [old if new == -1 else new for old, new in kept]
    return np.broadcast_to(x, (*shape[: len(shape) - x.ndim], *sizes))


def _slice(x, axes, starts, ends, steps=None):
    key = [slice(None)] * x.ndim
    for axis, *bounds in zip(axes, starts, ends, steps or [1] * len(axes), strict=True):
        key[axis] = slice(*bounds)
    return x[tuple(key)]


def _scatter_add(x, indices, values, axis=0):
    np.add.at(result := x.copy(), (*[slice(None)] * (axis % x.ndim), indices), values)
    return result


def _argsort(x, axis=-1, *, descending=False, stable=True):
    """By the rank of each value, which unlike the value can always be negated."""
    wide = x if x.dtype.kind in "biu" else x.astype(np.float64)
    ranks = np.unique(wide, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def _sort(x, axis=-1, **options):
    return np.take_along_axis(x.ravel() if axis is None else x, _argsort(x, axis, **options), axis)


def _topk(x, k, axis=-1, largest=True):
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(k)
    indices = _argsort(x, axis, descending=largest).take(np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def _in_float64(function):
    """A function of real numbers, whose result has its argument's float dtype."""

    def wide(x, *arguments, **options):
        if x.dtype.kind == "c":
            raise TypeError("expected real numbers")
        result = function(x.astype(np.float64), *arguments, **options)
        return np.asarray(result).astype(np.float64 if x.dtype.kind in "biu" else x.dtype)

    return wide


def _log_softmax(x, axis=-1):
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _logsumexp(x, axis=None, keepdims=False):
    return np.logaddexp.reduce(x, axis, keepdims=keepdims)


def _layer_norm(x, eps=1e-5, axis=-1):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


def _through_f64(function):
    return lambda x: function(x.astype(np.float64)).astype(np.cbrt(x).dtype)


def _nextafter(x, y):
    """From one zero to the other, NumPy's f16 loop departs from the standard."""
    stepped = np.nextafter(x, y)
    return np.where((x == 0) & (y == 0), y, stepped).astype(stepped.dtype)


def _normal_distribution(x):
    """In float64, rounding `x / sqrt(2)` would cost the tail about `x * x` ULP."""
    if not abs(x) < 40:
        return math.erfc(-x) / 2
    with mpmath.workprec(100):
        return float(mpmath.ncdf(x))


def _gelu(x, approximate="none"):
    gates = {
        "none": lambda x: np.vectorize(_normal_distribution, [float])(x),
        "tanh": lambda x: (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2,
    }
    if approximate not in gates:
        raise ValueError(approximate)
    return _through_f64(lambda x: np.maximum(x, -1e3) * gates[approximate](x))(x)


#: NumPy, with what `pt` adds to it.
NUMPY = SimpleNamespace(
    **{name: getattr(np, name) for name in pt.__all__ if hasattr(np, name)}
    | {
        "erf": lambda x: np.vectorize(math.erf, [np.cbrt(x).dtype])(x),
        "expand": _expand,
        "gelu": _gelu,
        "nextafter": _nextafter,
        "sigmoid": _through_f64(lambda x: np.exp(-np.logaddexp(0, -x))),
        "nonzero": lambda x, as_tuple=True: np.nonzero(x) if as_tuple else np.argwhere(x),
        "scatter_add": _scatter_add,
        "slice": _slice,
        "argsort": _argsort,
        "sort": _sort,
        "topk": _topk,
        "unique_values": lambda x: np.unique_all(x).values,
        "softmax": _in_float64(lambda x, axis=-1: np.exp(_log_softmax(x, axis))),
        "log_softmax": _in_float64(_log_softmax),
        "logsumexp": _in_float64(_logsumexp),
        "layer_norm": _in_float64(_layer_norm),
    }
)


def outcome(function, *arguments, **options):
    """What a call returns, or the exception that it raises."""
    try:
        return function(*arguments, **options)
    except ERRORS as error:
        return error


def reference(function, inputs):
    """The outcome of a function over NumPy that returns a tuple."""
    with warnings.catch_warnings(action="ignore"):
        results = outcome(function, *inputs.values())
    if isinstance(results, Exception):
        return results
    arrays = tuple(map(np.asarray, results))
    return outcome(lambda: tuple(x.astype(dtypes.supported(x.dtype)) for x in arrays))


def assert_same(got, wanted, what="", *, ulps=0, zero_signs=True):
    """Compare two outcomes. Floats may differ by `ulps`, but NaN and infinities never."""
    if isinstance(wanted, Exception):
        kinds = tuple(kind for kind in ERRORS if isinstance(wanted, kind))
        assert isinstance(got, kinds), f"{what}: NumPy raises {wanted!r}, and we gave {got!r}"
    elif isinstance(got, Exception):
        raise AssertionError(f"{what} raised {got!r}") from got
    elif isinstance(wanted, tuple):
        assert len(got) == len(wanted), what
        for n, pair in enumerate(zip(got, wanted, strict=True)):
            label = f"{what}, result {n}" if len(wanted) > 1 else what
            assert_same(*pair, label, ulps=ulps, zero_signs=zero_signs)
    else:
        got, wanted = np.asarray(got), np.asarray(wanted)
        types = [f"{x.dtype}{x.shape}" for x in (got, wanted)]
        assert types[0] == types[1], f"{what}: got {types[0]}, wanted {types[1]}"
        wrong = ~_agree(got, wanted, ulps, zero_signs)
        assert not wrong.any(), (
            f"{what}: at {np.argwhere(wrong)[:4].tolist()} ({wrong.sum()} of {wrong.size}), "
            f"got {got[wrong][:4]}, wanted {wanted[wrong][:4]}"
        )


def _agree(got, wanted, ulps, zero_signs):
    if wanted.dtype.kind == "b":
        return got.view(np.uint8) == wanted
    if wanted.dtype.kind == "c":
        return _complexes_agree(got, wanted, ulps, zero_signs)
    if dtypes.is_bfloat16(wanted.dtype):
        with np.errstate(invalid="ignore"):
            return _agree(got.astype("f4"), wanted.astype("f4"), ulps << 16, zero_signs)
    if wanted.dtype.kind != "f":
        return got == wanted
    with np.errstate(all="ignore"):
        close = (got == wanted) | (abs(got - wanted) <= ulps * np.spacing(abs(wanted) / 2) * 2)
    if zero_signs:
        close &= (got != 0) | (wanted != 0) | (np.signbit(got) == np.signbit(wanted))
    return close | (np.isnan(got) & np.isnan(wanted))


def _complexes_agree(got, wanted, ulps, zero_signs):
    """The last place that counts is that of the greater part."""
    real, imag = (_agree(f(got), f(wanted), ulps, zero_signs) for f in (np.real, np.imag))
    with np.errstate(all="ignore"):
        unit = np.spacing(np.maximum(abs(wanted.real), abs(wanted.imag)) / 2) * 2
        near = (got != wanted) & (abs(got - wanted) <= ulps * unit)
    return (real & imag) | near


# Inputs


def words(text):
    return text.split()


def values(dtype, *shape, seed=0):
    """Small whole numbers, whose sums and products are exact in any order."""
    dtype = dtypes.parse(dtype)
    low, high = {"b": (0, 2), "u": (0, 10)}.get(dtype.kind, (-9, 10))
    rng = np.random.default_rng([seed, *shape])
    real = rng.integers(low, high, shape)
    return np.asarray(real + 1j * rng.integers(-3, 4, shape) if dtype.kind == "c" else real, dtype)


def extremes(dtype):
    """The values of a dtype at which ops go wrong."""
    dtype = dtypes.parse(dtype)
    if dtype.kind == "c":  # Products of these are exact. `test_complex` has the special values.
        return np.array([0, 1, -2, 2j, -0.5j, 4 + 4j, 0.5 - 0.5j, -8 + 8j], dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        big = min(1e10, float(info.max) / 4)
        sizes = [0, info.smallest_subnormal, 0.3, 0.5, 1, 1.5, 2, 2.5, 7, big, info.max, np.inf]
        return np.array([*sizes, *(-float(x) for x in sizes), np.nan], dtype)
    lo, hi = dtypes.integer_range(dtype)
    numbers = [lo, lo + 1, -64, -7, -1, 0, 1, 2, 3, 7, 8, 31, 32, 63, 64, hi // 2 + 1, hi - 1, hi]
    return np.array(sorted({n for n in numbers if lo <= n <= hi}), dtype)
