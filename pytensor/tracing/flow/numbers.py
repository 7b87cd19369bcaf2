"""Python's built-in functions, and those of `math`, for traced arguments."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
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
from ..tracer import Traced
from . import births, branches, effects, forms, prelude, sequences
from .forms import Conflict, Leaf, Meeting, Same, Strong, Weak
from .lists import TracedList
from .rewriting import twin_of
from .sequences import Steps, range_of
from .session import active, trace
from .sharing import Sharing, lowered, raised

#: CPython has one object for each of these.
_SHARED_INTEGERS = range(-5, 257)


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
    raise TypeError("round() of a Python number to digits is not supported; use np.round")


def _len(x: Any) -> Any:
    if isinstance(x, Steps):
        return operands.as_number(x.length)
    if isinstance(x, TracedList):
        return operands.as_number(x._length)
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
        if is_scalar and forms.holds(other.dtype, literal, integers=True):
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
        return builtin(*arguments, **options)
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
        return twin_of(prelude.least if is_min else prelude.greatest)(items)

    def better(best: Any, item: Any) -> Any:
        if all(_is_size(z) for z in (best, item)):
            pick = sizes.minimum if is_min else sizes.maximum
            active.get().decisions += operands.holds_traced([best, item])
            return operands.as_number(pick(*map(operands.as_size, (best, item))))
        return selected(item < best if is_min else item > best, item, best, name)

    items = list(arguments[0] if len(arguments) == 1 else arguments)
    return reduce(better, items) if operands.holds_traced(items) else builtin(items)


def _is_size(x: Any) -> bool:
    return type(x) is int or (isinstance(x, Number) and x.kind is int and x.own_dtype == I64)


def _sum(iterable: Any, /, start: Any = 0) -> Any:
    if not sequences.is_traced(iterable):
        return sum(iterable, start)
    if not isinstance(iterable, Traced):
        return twin_of(prelude.total)(iterable, start)
    dtype = operands.common_dtype([operands.operand(start), iterable])
    if iterable.ndim > 1 and getattr(start, "ndim", 0) < iterable.ndim - 1:
        text = "sum() of no rows is a number, where an op needs an array; use x.sum(0)"
        trace().require(sizes.lt(0, iterable._shape[0]), ValueError, text)
    return start + iterable.sum(0, dtype)


def _quantified(builtin: Any, iterable: Any) -> Any:
    if isinstance(iterable, Traced) and iterable.ndim == 1:
        return branches.truth(iterable.all() if builtin is all else iterable.any())
    if sequences.is_traced(iterable):
        found = twin_of(prelude.any_is)(iterable, builtin is any)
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
    return range if isinstance(x, Steps) else list if isinstance(x, TracedList) else type(x)


def _isinstance(x: Any, kinds: Any) -> bool:
    return isinstance(x, kinds) or issubclass(_class_of(x), kinds)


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
        return twin_of(prelude.contains)(container, x)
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


def _log(x: Any, base: Any = None) -> Any:
    return _math("log")(x) if base is None else _math("log")(x) / _math("log")(base)


def _hypot(*sides: Any) -> Any:
    return reduce(_math("hypot"), sides if sides[1:] else (*sides, 0.0))


_SAME_NAME = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh erf exp exp2 expm1 fmod "
    "log10 log1p log2 nextafter sin sinh sqrt tan tanh degrees radians"
)
#: What to call where an argument is traced, or may hold a traced value.
FUNCTIONS: dict[Any, Callable[..., Any]] = {
    bool: branches.truth,
    int: lambda x, /: _int(x),
    float: _float,
    complex: _complex,
    round: _round,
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
}
#: These may meet a traced value only as they iterate.
ITERATING: dict[Any, Callable[..., Any]] = {
    **{builtin: partial(_extreme, builtin) for builtin in (min, max)},
    **{builtin: partial(_quantified, builtin) for builtin in (all, any)},
}
