"""What a rewritten function calls in place of each function that it names."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Hashable
from functools import partial
from types import BuiltinFunctionType, CellType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ...core import operands
from ...core.array import Array
from ...core.number import Symbolic
from ...from_numpy import stand_ins
from ...from_numpy.proxies import with_proxies
from ...functions import loops
from ..tracer import Traced
from . import births, effects, numbers, rewriting, sequences, snapshots, survey
from .comprehensions import Generated
from .lists import TracedList
from .prelude import iteration
from .sequences import Steps
from .session import active, in_statement, is_controlled, refusal, trace
from .sources import NoSource
from .survey import is_users

#: These change nothing, unless it is an ndarray or an iterator that they are given.
_PURE = ("builtins", "cmath", "functools", "itertools", "math", "numpy", "operator", "opkiln")
_IMPURE = (
    *(setattr, delattr, exec, eval, open, input, breakpoint, __import__),
    *(getattr(operator, name) for name in ("setitem", "delitem", "iadd", "iconcat", "imul", "ior")),
)
_VALUES = (str, bytes, int, float, complex, tuple, frozenset, range, slice)
_NUMPYS = (np.ndarray, np.generic, np.dtype, np.ufunc)
_PLAIN = (tuple, list, dict, str, np.ndarray)
_READERS = ("get", "keys", "values", "items", "index", "count", "copy")
#: These give a new container or iterator.
_MAKERS = ("list", "dict", "set", "sorted", "zip", "map", "filter", "enumerate", "reversed", "iter")
_DATA = (*_VALUES, *_NUMPYS, type(None), type, ModuleType)
_OVER_STEPS: dict[Any, Callable[..., Any]] = {
    enumerate: sequences.enumerated,
    zip: sequences.zipped,
    reversed: sequences.backwards,
    itertools.count: sequences.Counting,
    itertools.product: sequences.combinations,
    np.ndindex: sequences.indices,
    np.ndenumerate: sequences.indexed_elements,
    loops.prange: sequences.promised,
}
#: These call a function that they are given.
_CALL_BACK = (
    *("fori_loop", "scan", "while_loop", "map", "filter", "sorted", "sort", "reduce", "starmap"),
    *("accumulate", "fromfunction", "apply_along_axis", "piecewise"),
)
_JOINING = (np.stack, np.concatenate, np.vstack, np.hstack)
_WRITE_THEIR_FIRST = ("at", "copyto", "put", "place", "putmask", "fill_diagonal", "put_along_axis")


def callee(function: Any) -> Any:
    return _resolved(function, effects.site_of_caller()) if trace() else function


def iterating(function: Any) -> Any:
    """For a call whose result only a `for` sees."""
    if not trace():
        return function
    if _is_numbas_prange(function):
        return sequences.numbas_prange
    found = _OVER_STEPS.get(function) if type(function) in (type, FunctionType) else None
    return found or _resolved(function, effects.site_of_caller())


def getting(x: Any, path: tuple[str, ...]) -> Any:
    """Before `x.a.b` is read: raises if a property on the way has an effect that is refused."""
    owner = x
    for name in path if in_statement() else ():
        if isinstance(owner, Symbolic | ModuleType):
            break
        found = getattr(type(owner), name, None)
        if isinstance(found, property) and is_users(found.fget):
            owner = _rewritten(found.fget)(owner)
        else:
            owner = getattr(owner, name, None)
    return x


def getting_later(x: Callable[[], Any], path: tuple[str, ...]) -> None:
    if in_statement():
        getting(x(), path)


def indexed(x: Any, reads_a_constant: bool) -> Any:
    """What to index in place of `x`."""
    if isinstance(x, Array | TracedList) or (reads_a_constant and type(x) in _PLAIN):
        return x
    if trace() and is_users(method := getattr(type(x), "__getitem__", None)):
        return effects.Indexed(x, _helper(method, False))
    return effects.Indexed(stand_ins.subscripted(x), effects.item)


def entered(function: Any) -> Any:
    """For an op's own function."""
    return _resolved(function, None, is_needed=True)


def _resolved(function: Any, site: Hashable, is_needed: bool = False) -> Any:
    kind = type(function)
    if kind is partial:
        inner = _resolved(function.func, site, is_needed)
        return partial(inner, *function.args, **function.keywords)
    if (
        kind is MethodType
        and function.__func__ is Symbolic.tolist
        and type(function.__self__) is Traced
    ):
        return MethodType(sequences.to_list, function.__self__)
    if (
        kind is MethodType
        and isinstance(function.__self__, tuple)
        and not is_users(function.__func__)
    ):
        return function  # Such as a named tuple's `_replace`.
    if kind is MethodType and not isinstance(function.__self__, Array):
        return MethodType(_resolved(function.__func__, site, is_needed), function.__self__)
    if survey.is_numbas(function):
        return partial(_call_numbas, function)
    if kind is FunctionType and survey.is_prelude(function):
        return rewriting.twin_of(function) if not rewriting.is_rewritten(function) else function
    if is_users(function):
        return _helper(function, is_needed)
    if kind is FunctionType and is_users(wrapped := vars(function).get("__wrapped__")):
        return _rewrapped(function, wrapped, _helper(wrapped, True))
    if is_users(call := callable(function) and kind.__call__):
        return MethodType(_helper(call, is_needed), function)
    return _library(function, site)


def _helper(function: FunctionType, is_needed: bool) -> Any:
    session = active.get()
    if rewriting.is_rewritten(function):
        return function
    if is_needed or session.lessons.thorough or is_controlled():
        return _rewritten(function)
    if not survey.is_own(function, session.package):
        return function
    if survey.needs_rewriting(function, session.package):
        return partial(_call_helper, function)
    return with_proxies(function)


def _call_helper(function: FunctionType, /, *args: Any, **kwargs: Any) -> Any:
    """One that is given only data runs as it is, which is far quicker."""
    is_plain = not function.__closure__ and _is_data((*args, *kwargs.values()))
    return (with_proxies(function) if is_plain else _rewritten(function))(*args, **kwargs)


def _is_data(x: Any) -> bool:
    return all(map(_is_data, x)) if isinstance(x, tuple) else isinstance(x, _DATA)


def _rewritten(function: FunctionType) -> Any:
    try:
        return rewriting.twin_of(function)
    except NoSource as why:
        if in_statement():
            raise refusal(f"a call of {function.__name__}", str(why)) from None
        active.get().unread[function.__code__] = str(why)
        return with_proxies(function)


def _rewrapped(wrapper: FunctionType, old: FunctionType, new: Any) -> FunctionType:
    """A library's decorator, such as `np.errstate`, around `new` in place of `old`."""
    cells = tuple(CellType(new) if x == CellType(old) else x for x in wrapper.__closure__ or ())
    copy = FunctionType(wrapper.__code__, wrapper.__globals__, None, wrapper.__defaults__, cells)
    copy.__kwdefaults__ = wrapper.__kwdefaults__
    return copy


def _call_numbas(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if not is_controlled() and _is_data((*args, *kwargs.values())):
        return function(*args, **kwargs)
    session, plain = active.get(), survey.underlying(function)
    if not hasattr(function, "py_func"):
        return _call_vectorised(function, _rewritten(plain), *args, **kwargs)
    outside, session.parallel = session.parallel, bool(function.targetoptions.get("parallel"))
    try:
        return _rewritten(plain)(*args, **kwargs)
    finally:
        session.parallel = outside


def _call_vectorised(ufunc: Any, plain: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A function under `numba.vectorize`. If that lists its types, they hold."""
    if kwargs or len(args) != ufunc.nin:
        raise TypeError(f"an op calls {ufunc.__name__} with its inputs alone")
    given, dtype = [operands.tensor(x) for x in args], None
    if ufunc._frozen:
        kinds = (operands.promotes_as(operands.operand(x)) for x in args)
        *wanted, dtype = ufunc.ufunc.resolve_dtypes((*kinds, None))
        given = list(map(operands.converted, given, wanted))
    if any(x.ndim for x in given):
        result = rewriting.twin_of(iteration.mapped)(plain, *given)
    else:
        result = operands.tensor(plain(*(x[()] for x in given)))
    return result if dtype is None else operands.converted(result, dtype)


def _is_numbas_prange(function: Any) -> bool:
    return function is getattr(sys.modules.get("numba"), "prange", _PURE)


def _library(function: Any, site: Hashable) -> Any:
    if function is loops.prange or _is_numbas_prange(function):
        function = range
    is_hashable = type(function) in (type, FunctionType, BuiltinFunctionType)
    if is_hashable and any(function in x for x in numbers.TABLES):
        return partial(_call_builtin, function)
    if function is print:
        return partial(_print, site)
    if function is super or function is globals or function is locals:
        return function
    package = _package(function)
    if in_statement():
        _check_pure(function, package)
    elif package not in ("numpy", "opkiln") and not _may_need_tracing(function):
        return function
    return partial(_call_library, function, site, package)


def _may_need_tracing(function: Any) -> bool:
    is_of_lists = function is list or type(getattr(function, "__self__", None)) is list
    return is_of_lists or getattr(function, "__name__", "") in _CALL_BACK


def _package(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    is_method = owner is not None and not isinstance(owner, ModuleType | type)
    is_named = isinstance(function, type | FunctionType | BuiltinFunctionType | type(np.sum))
    source = type(owner) if is_method else function if is_named else type(function)
    module = str(source.__module__ or getattr(owner, "__module__", "")).lstrip("_")
    is_numpys = module.startswith("numpy") and (not is_method or isinstance(owner, _NUMPYS))
    if module.startswith("numpy") and ("random" in module or not is_numpys):
        return module
    return module.partition(".")[0]


def _check_pure(function: Any, package: str) -> None:
    name, owner = getattr(function, "__name__", type(function).__name__), None
    if type(function).__name__ in ("builtin_function_or_method", "method-wrapper"):
        owner = function.__self__
    if isinstance(function, type) and issubclass(function, tuple | BaseException):
        return
    if package not in _PURE or (hasattr(function, "__objclass__") and owner is None):
        if not isinstance(owner, _VALUES):
            raise refusal(f"a call of {name}, which may have effects,")
    elif any(function is x for x in _IMPURE):
        raise refusal(f"a call of {name}")
    elif not isinstance(owner, _DATA) and name not in _READERS:
        effects.changing(owner, f"`{name}` on")


def _print(site: Hashable, /, *args: Any, **kwargs: Any) -> None:
    """As if the op were traced once, and each of its regions too."""
    session = active.get()
    if session.attempts:
        raise refusal("print")
    count = session.prints[site] = 1 if is_controlled() else session.prints[site] + 1
    if (site, count) not in session.lessons.said:
        session.lessons.said.add((site, count))
        print(*args, **kwargs)


def _call_builtin(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function in (sum, math.fsum, math.prod, *numbers.ITERATING):
        effects.consumed(args[0] if args else None)
        kwargs = {name: _callback(x, None) for name, x in kwargs.items()}
    if function in numbers.ITERATING:
        return numbers.ITERATING[function](*args, **kwargs)
    given = (*args, *kwargs.values())
    if function in numbers.ON_LISTS:
        samples = [x[:1] + x[-1:] if type(x) is list else x for x in given]
        is_traced = is_controlled() or effects.is_traced(samples)
        return (numbers.ON_LISTS[function] if is_traced else function)(*args, **kwargs)
    is_traced = any(isinstance(x, Symbolic | Steps | Generated) for x in given)
    is_traced = is_traced or (function in (math.dist, math.fsum) and effects.is_traced(given))
    return (numbers.FUNCTIONS[function] if is_traced else function)(*args, **kwargs)


def _callback(x: Any, site: Hashable) -> Any:
    """A function that a library is given, and may call while any region is open."""
    if not isinstance(x, FunctionType | MethodType | BuiltinFunctionType | partial):
        return x
    return lambda *args, **kwargs: (_resolved(x, site) if trace() else x)(*args, **kwargs)


def _call_library(function: Any, site: Hashable, package: str, /, *args: Any, **kwargs: Any) -> Any:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    given = [*args, *kwargs.values()]
    if name in _CALL_BACK:
        args = tuple(_callback(x, site) for x in args)
        kwargs = {key: _callback(x, site) for key, x in kwargs.items()}
    if is_controlled():
        for x in given:
            effects.consumed(x)
    for target in _targets(function, name, owner, args, kwargs):
        effects.changing(target, name, given)
    used = (owner, *given) if isinstance(owner, np.ndarray) else tuple(given)
    with snapshots.unchanged(used if is_controlled() else (), name or type(function).__name__):
        with effects.promoting(owner):
            result = _stand_in(function, args)(*args, **kwargs)
    if type(result) is np.ndarray and package == "numpy":
        if births.root(result).base is None and not any(_share(result, x) for x in _ndarrays(used)):
            if name in ("empty", "empty_like", "ndarray") and not result.dtype.hasobject:
                result.fill(0)  # It may become a constant.
            return effects.born(result, site)
    elif name in (*_MAKERS, "copy", "tolist") or package == "itertools":
        return effects.born(result, site)
    return result


def _stand_in(function: Any, args: tuple[Any, ...]) -> Any:
    if args and isinstance(args[0], TracedList) and any(function is x for x in _JOINING):
        return lambda items, *args, **kwargs: items.joined(function, *args, **kwargs)
    if function is sorted:
        return sequences.in_order
    if function is list and args and sequences.is_traced(args[0]):
        return sequences.listed
    return stand_ins.callee(function)


def _targets(
    function: Any, name: str, owner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Any]:
    """The ndarrays that a call evidently writes to."""
    written = [kwargs.get("out")]
    if isinstance(function, np.ufunc):
        written += args[function.nin :]
    elif isinstance(owner, np.ndarray):
        written += [owner] * (name in ("fill", "put", "resize", "__setitem__"))
    elif name in _WRITE_THEIR_FIRST:
        written += args[:1]
    return _ndarrays(written)


def _ndarrays(x: Any) -> list[Any]:
    return [item for item in snapshots.within(x) if isinstance(item, np.ndarray)]


def _share(x: Any, y: Any) -> bool:
    return births.root(x) is births.root(y)
