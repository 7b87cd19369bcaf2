"""Python's built-in functions, and those of `math`, for traced arguments."""

from __future__ import annotations

import bisect
import cmath
import heapq
import math
import operator
from collections.abc import Callable, Collection
from functools import partial, reduce
from types import ModuleType
from typing import Any

import numpy as np

from ....ir import sizes
from ....ir.dtypes import BOOL, C128, F64, I64, U64
from ....ir.types import TensorType
from ...core import operands
from ...core.array import Array
from ...core.backend import clock
from ...core.number import Number, Symbolic
from ...functions import elementwise
from .. import patches
from ..doubts import are_comparable, undecided
from ..flat import Flat
from ..tracer import Traced
from . import births, branches, effects, sequences
from .comprehensions import Generated
from .forms import Conflict, Leaf, Same, Strong, Weak
from .lists import TracedList
from .meeting import Meeting, holds
from .prelude import floats, integers, iteration, ordering
from .rewriting import twin_of
from .sequences import Range, Steps, range_of
from .session import active, trace
from .sharing import Sharing, lowered, raised

#: CPython has one object for each of these.
_SHARED_INTEGERS = range(-5, 257)
#: Up to this power, one of ten is a float.
_EXACT_DIGITS = 22


def _element(x: Any, use: str) -> Array:
    """A number of any kind, as a scalar."""
    if (tensor := operands.tensor(x)).ndim:
        raise TypeError(f"{use} takes a number or a 0-d array, got {tensor.ndim} axes")
    return tensor.copy()._as_scalar()


def _real(x: Any, use: str) -> Array:
    if operands.promotes_as(x := operands.operand(x)) in (complex, C128, np.complex64):
        raise TypeError(f"{use} takes a real number, not a complex one")
    return _element(operands.as_dtype(x, F64, trace()), use).astype(F64)


def _is_integer(x: Any) -> bool:
    return np.dtype(operands.promotes_as(operands.operand(x))).kind in "biu"


def _float(x: Any) -> Number:
    return Number(trace(), float, _real(x, "float()"))


def _int(x: Any, rounding: Callable[[Array], Array] = lambda x: x) -> Any:
    now = trace()
    if _is_integer(x):
        if isinstance(x, Number):
            return x if x.kind is int else x + 0
        value = _element(x, "int()")
        return (
            Number(now, int, value) if value.dtype == U64 else operands.as_number(now.read(value))
        )
    value = rounding(_real(x, "int()"))
    now.require(now.read(value == value), ValueError, "cannot convert float NaN to integer")
    fits = (value >= -(2.0**63)) & (value < 2.0**63)
    now.require(now.read(fits), OverflowError, "cannot convert this float to a 64-bit integer")
    return Number(now, int, value.astype(I64))


def _index(x: Any) -> Any:
    return operands.as_number(operands.as_size(x))


def _complex(real: Any = 0, imag: Any = None) -> Number:
    now = trace()
    if imag is None:
        return Number(now, complex, _element(real, "complex()").astype(C128))
    parts = (now.value(_real(x, "complex() of two arguments")) for x in (real, imag))
    return Number(now, complex, now.scalar(patches.complex_from(now.builder, C128, *parts)))


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _int(number, elementwise.round)
    if isinstance(number, Array) and not number.ndim:
        return number.round(ndigits)
    if (digits := operator.index(ndigits)) not in range(_EXACT_DIGITS + 1):
        raise TypeError(f"round() of a Python number takes 0 to {_EXACT_DIGITS} digits in an op")
    return +number if _is_integer(number) else twin_of(floats.rounded)(number, digits)


def _pow(base: Any, exp: Any, mod: Any = None) -> Any:
    return base**exp if mod is None else twin_of(integers.modular_power)(base, exp, mod)


def _len(x: Any) -> Any:
    if isinstance(x, Steps):
        return operands.as_number(x.length)
    if isinstance(x, TracedList):
        return operands.as_number(x._length)
    if isinstance(x, Flat):
        return x.base.size
    return x.shape[0] if isinstance(x, Traced) and x.ndim else len(x)


def selected(test: Any, x: Any, y: Any, name: str) -> Any:
    """`x if test else y`, where both have been computed."""
    if isinstance(test := branches.truth(test), bool):
        return x if test else y
    now = trace()
    active.get().decisions += 1
    form = Meeting(now, next(clock), name).meet(Same(x), Same(y))
    for literal, other in (x, y), (y, x):  # The comparison has converted it already.
        is_scalar = isinstance(other, Array) and other._is_scalar
        if is_scalar and holds(other.dtype, literal, integers=True):
            form = Strong(TensorType(other.dtype), is_scalar=True)
    if isinstance(form, Conflict):
        raise TypeError(form.why)
    if not isinstance(form, Weak | Strong) or Leaf(form, x).is_array:
        return branches.choice(test, lambda: x, lambda: y)
    choices = (now.scalar(lowered(now, Leaf(form, z))) for z in (x, y))
    value = now.value(elementwise.where(test.to(BOOL), *choices))
    return raised(now, [Leaf(form, x)], [value], Sharing(), {})[0]


def _extreme(builtin: Any, *arguments: Any, **options: Any) -> Any:
    """A later item wins only if it compares as better, so a NaN wins only in the first place."""
    name, is_min = f"{builtin.__name__}()", builtin is min
    if options:
        return _extreme_with_options(builtin, arguments, **options)
    if len(arguments) == 1 and isinstance(x := arguments[0], Traced) and x.ndim == 1:
        active.get().decisions += 1
        trace().require(sizes.lt(0, x._shape[0]), ValueError, f"{name} arg is an empty sequence")
        if x.dtype.kind != "f":
            return x.min() if is_min else x.max()
        rest = elementwise.where(x != x, x[0], x)
        return x[rest.argmin() if is_min else rest.argmax()]
    if len(arguments) == 1 and sequences.is_traced(x := arguments[0]):
        count = operands.as_size(_len(x))
        trace().require(sizes.lt(0, count), ValueError, f"{name} arg is an empty sequence")
        items = x if isinstance(x, TracedList) else sequences.listed(x)
        return twin_of(iteration.least if is_min else iteration.greatest)(items)

    def better(best: Any, item: Any) -> Any:
        if all(_is_size(z) for z in (best, item)):
            pick = sizes.minimum if is_min else sizes.maximum
            active.get().decisions += operands.holds_traced([best, item])
            return operands.as_number(pick(*map(operands.as_size, (best, item))))
        return selected(ordered(item, best, "lt" if is_min else "gt"), item, best, name)

    items = list(arguments[0] if len(arguments) == 1 else arguments)
    return reduce(better, items) if operands.holds_traced(items) else builtin(items)


def _extreme_with_options(builtin: Any, arguments: Any, key: Any = None, **default: Any) -> Any:
    values = arguments[0] if len(arguments) == 1 else arguments
    if not sequences.is_traced(values):
        values = list(values)
        if not values or (default and len(arguments) > 1):
            return builtin(*arguments, **default)
    if default:
        found = partial(_extreme_with_options, builtin, [values], key)
        return branches.choice(_len(values), found, lambda: builtin((), **default))
    if key is None:
        return _extreme(builtin, values)
    beats = partial(ordered, name="lt" if builtin is min else "gt")
    if isinstance(values, list):

        def better(best: Any, pair: Any) -> Any:
            return branches.choice(beats(pair[0], best[0]), lambda: pair, lambda: best)

        return reduce(better, ((key(x), x) for x in values))[1]
    text = f"{builtin.__name__}() arg is an empty sequence"
    trace().require(sizes.lt(0, operands.as_size(_len(values))), ValueError, text)
    values = sequences.listed(values) if type(values) in (Steps, Flat) else values
    return twin_of(iteration.best_by)(values, key, beats)


def _is_size(x: Any) -> bool:
    return type(x) is int or (isinstance(x, Number) and x.kind is int and x.own_dtype == I64)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if isinstance(iterable, Generated):
        return iterable.total(start)
    if not sequences.is_traced(iterable):
        return sum(iterable, start)
    if not isinstance(iterable, Traced):
        return twin_of(iteration.total)(iterable, start)
    dtype = operands.common_dtype([operands.operand(start), iterable])
    if iterable.ndim > 1 and getattr(start, "ndim", 0) < iterable.ndim - 1:
        text = "sum() of no rows is a number, where an op needs an array; use x.sum(0)"
        trace().require(sizes.lt(0, iterable._shape[0]), ValueError, text)
    return start + iterable.sum(0, dtype)


def _quantified(builtin: Any, iterable: Any) -> Any:
    if isinstance(iterable, Traced) and iterable.ndim == 1:
        return branches.truth(iterable.all() if builtin is all else iterable.any())
    if isinstance(iterable, Generated) or sequences.is_traced(iterable):
        has = Generated.has if isinstance(iterable, Generated) else twin_of(iteration.any_is)
        found = has(iterable, builtin is any)
        return found if builtin is any else branches.negation(found)
    items = iter(iterable)
    for item in items:
        if not isinstance(test := branches.truth(item), bool):
            if not isinstance(iterable, list | tuple):
                raise TypeError(f"{builtin.__name__}() of a generator of traced values; use a list")
            combine = operator.and_ if builtin is all else operator.or_
            return reduce(combine, map(branches.truth, items), test)
        if test is (builtin is any):
            return test
    return builtin is all


def _class_of(x: Any) -> type:
    """In the plain function."""
    if isinstance(x, Number):
        return x.kind
    if isinstance(x, Traced):
        return x.dtype.type if x._is_scalar else np.ndarray
    if isinstance(x, Flat):
        return np.flatiter
    return range if isinstance(x, Steps) else list if isinstance(x, TracedList) else type(x)


def _isinstance(x: Any, kinds: Any) -> bool:
    """The class of a traced scalar has the methods of a collection, which NumPy's lacks."""
    is_misled = isinstance(x, Traced) and x._is_scalar and issubclass(Collection, kinds)
    return (isinstance(x, kinds) and not is_misled) or issubclass(_class_of(x), kinds)


def _hasattr(x: Any, name: str, /) -> bool:
    return hasattr(_class_of(x), name)


def _getattr(x: Any, name: str, /, *default: Any) -> Any:
    if not isinstance(x, Symbolic | Steps):
        return getattr(x, name, *default)
    return default[0] if default and not _hasattr(x, name) else getattr(x, name)


def identical(x: Any, y: Any) -> Any:
    """`x is y`."""
    for flag, other in (x, y), (y, x):
        if isinstance(flag, Number) and flag.kind is bool and _class_of(other) is bool:
            return flag == other
        if isinstance(flag, Number) and flag.kind is _class_of(other) and x is not y:
            if type(other) is int and other in _SHARED_INTEGERS:
                return flag == other
            raise TypeError("an op cannot compile `is` of numbers; use ==")
    if x is not y and isinstance(x, Traced) and isinstance(y, Traced):
        first, second = (trace().alias(z) for z in (x, y))
        if first.memory.family in trace().aliases.doubts.peers.get(second.memory.family, ()):
            if not (
                first.is_whole and second.is_whole and are_comparable(first.memory, second.memory)
            ):
                raise undecided("an op cannot compile `is` of arrays that a branch or a loop chose")
            return branches.truth(
                trace().scalar(trace().aliases.is_same(first.memory, second.memory))
            )
    return x is y


def contained(x: Any, container: Any) -> Any:
    """`x in container`."""
    if isinstance(container, Traced):
        return branches.truth((container == x).any())
    if isinstance(container, TracedList):
        return twin_of(iteration.contains)(container, x)
    is_symbolic = isinstance(container, Steps) or effects.is_traced(x)
    if is_symbolic and isinstance(container, range | Range):
        steps = sequences.steps_of(container)
        if (
            isinstance(steps, Range)
            and births.is_item(x)
            and not isinstance(x, tuple)
            and _is_integer(x)
        ):
            return branches.truth(operands.as_number(steps.has(operands.as_size(_int(x)))))
        return twin_of(iteration.contains)(container, x)
    if is_symbolic and type(container) in (set, frozenset, dict):
        container = tuple(container)
    if type(container) in (list, tuple) and effects.is_traced((x, container)):
        return _quantified(any, [x is item or equal(x, item, True) for item in container])
    return x in effects.consumed(container)


def equal(x: Any, y: Any, is_wanted: bool) -> Any:
    """`x == y`, or unless that `is_wanted`, `x != y`. Shapes are tuples that may hold sizes."""
    if type(x) is type(y) is tuple and len(x) == len(y) and _are_numbers(*x, *y):
        same = _quantified(all, [equal(*pair, True) for pair in zip(x, y, strict=True)])
        return same if is_wanted else branches.negation(same)
    if isinstance(x, Steps) or isinstance(y, Steps):
        raise TypeError("an op cannot compare a range whose bounds are decided at run time")
    return x == y if is_wanted else x != y


def ordered(x: Any, y: Any, name: str) -> Any:
    """`x < y` or the like, by the operator's `name`."""
    if isinstance(x, tuple) and isinstance(y, tuple) and _are_numbers(*x, *y):
        return twin_of(ordering.compared)(x, y, partial(ordered, name=name))
    return getattr(operator, name)(x, y)


def _are_numbers(*items: Any) -> bool:
    return all(map(births.is_item, items)) and effects.is_traced(items)


def matched(subject: Any, classes: Callable[[], tuple[type, ...]]) -> Any:
    """The subject of a `match`, whose patterns would see the class of a proxy."""
    real = (bool, int, float, complex, np.generic, np.ndarray)
    if effects.is_traced(subject) and any(issubclass(x, real) for x in classes()):
        raise TypeError("an op cannot `match` a run-time value by its type; use `if`")
    return subject


def _math(name: str, kind: type = float) -> Callable[..., Number]:
    def function(*arguments: Any) -> Number:
        ufunc = getattr(elementwise, name, None) or getattr(np, name)
        return Number(trace(), kind, ufunc(*(_real(x, "the math module") for x in arguments)))

    return function


def _cmath(ufunc: Any, kind: type = complex) -> Callable[[Any], Number]:
    return lambda z, /: Number(trace(), kind, ufunc(_element(z, "cmath").astype(C128)))


def _from_prelude(module: ModuleType, library: ModuleType, names: str) -> dict[Any, Any]:
    def call(name: str, /, *args: Any, **kwargs: Any) -> Any:
        return twin_of(getattr(module, name))(*args, **kwargs)

    return {getattr(library, name): partial(call, name) for name in names.split()}


def _log(x: Any, base: Any = None) -> Any:
    return _math("log")(x) if base is None else _math("log")(x) / _math("log")(base)


def _hypot(*sides: Any) -> Any:
    return reduce(_math("hypot"), sides if sides[1:] else (*sides, 0.0))


_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf exp exp2 expm1 fmod "
    "log10 log1p log2 nextafter sin sinh sqrt tan tanh degrees radians"
)
_OF_COMPLEX = "cos cosh exp log log10 sin sinh sqrt tan tanh"
#: What to call where an argument is traced, or may hold a traced value.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    bool: branches.truth,
    int: lambda x, /: _int(x),
    float: _float,
    complex: _complex,
    round: _round,
    pow: _pow,
    len: _len,
    range: range_of,
    sum: _sum,
    type: lambda *given: _class_of(*given) if len(given) == 1 else type(*given),
    isinstance: _isinstance,
    hasattr: _hasattr,
    getattr: _getattr,
    operator.index: _index,
    operator.not_: branches.negation,
    np.isscalar: lambda element: (
        isinstance(element, Number) or getattr(element, "_is_scalar", False)
    ),
    np.iterable: lambda y: not isinstance(y, Number) and getattr(y, "ndim", 1) > 0,
    math.floor: partial(_int, rounding=elementwise.floor),
    math.ceil: partial(_int, rounding=elementwise.ceil),
    math.trunc: _int,
    math.fabs: _math("abs"),
    math.pow: lambda x, y: Number(trace(), float, _real(x, "math.pow") ** _real(y, "math.pow")),
    math.log: _log,
    math.hypot: _hypot,
    **{getattr(math, name): _math(name) for name in _SAME_NAME.split()},
    **{getattr(math, name): _math(name, bool) for name in ("isnan", "isinf", "isfinite")},
    math.prod: lambda *args, **kwargs: twin_of(iteration.product)(*args, **kwargs),
    **_from_prelude(integers, math, "comb factorial gcd isqrt lcm perm"),
    **_from_prelude(floats, math, "dist erfc frexp fsum gamma isclose ldexp lgamma modf remainder"),
    **{getattr(cmath, name): _cmath(getattr(np, name)) for name in _OF_COMPLEX.split()},
    **{getattr(cmath, x): _cmath(getattr(np, x), bool) for x in ("isnan", "isinf", "isfinite")},
    cmath.phase: _cmath(np.angle, float),
    cmath.polar: lambda z, /: (_cmath(abs, float)(z), _cmath(np.angle, float)(z)),
    cmath.rect: lambda r, phi, /: _complex(r * _math("cos")(phi), r * _math("sin")(phi)),
}
#: These may meet a traced value only as they iterate.
ITERATING: dict[Any, Callable[..., Any]] = {
    **{builtin: partial(_extreme, builtin) for builtin in (min, max)},
    **{builtin: partial(_quantified, builtin) for builtin in (all, any)},
}
#: These may change a list, so under run-time control they are always traced.
ON_LISTS: dict[Any, Callable[..., Any]] = {
    **_from_prelude(ordering, bisect, "bisect_left bisect_right insort_left insort_right"),
    **_from_prelude(ordering, heapq, "heapify heappop heappush heappushpop heapreplace"),
}
TABLES = FUNCTIONS, ITERATING, ON_LISTS
