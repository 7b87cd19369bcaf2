"""Changes to what Python itself holds, which a region that is traced once would make just once.

An ndarray or a list that the op has made becomes a traced one, by a new trace in which the place
that made it gives one. Any other change to something from outside the region is refused.
"""

from __future__ import annotations

import operator
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from ....ir.sizes import eq
from ...core import operands
from ...core.array import Array
from ...core.number import Number, Symbolic, refusals
from ...functions import creation
from ..tracer import Traced
from . import births
from .births import is_outer, promote
from .lists import HOLDS, TracedList, calls_so_far
from .session import active, in_statement, is_controlled, refusal, trace

_NDARRAY = "make the array inside the op, with np.zeros or the like"
_LIST = "make the list inside the op"


def site_of_caller() -> Hashable:
    """Of the caller's caller."""
    frame = sys._getframe(2)
    return frame.f_code, frame.f_lasti


def made(x: Any) -> Any:
    """The result of an expression that gives a new object."""
    return born(x, site_of_caller())


def born(x: Any, site: Hashable) -> Any:
    if not trace():
        return x
    if active.get().lessons.traces(site) and births.can_be_traced(x):
        return TracedList.of(x) if type(x) is list else _traced(x) if type(x) is np.ndarray else x
    if type(x) in (np.ndarray, list) or (is_controlled() and isinstance(x, dict | set | Iterator)):
        births.record(x, site)
    return x


def _traced(x: np.ndarray[Any, Any]) -> Array:
    first = x.flat[:1]
    if x.size and x.flags.c_contiguous and x.tobytes() == first.tobytes() * x.size:
        return creation.full(x.shape, first[0], x.dtype)
    return operands.tensor(x).astype(x.dtype)._as_array()


def changing(x: Any, what: str, *given: Any) -> None:
    """Raises unless Python may change `x` now, with what is `given`."""
    if isinstance(x, np.ndarray):
        if is_traced(given) or is_outer(x):
            promote(x)
            refusals.get([]).append(what)  # A helper that has not been rewritten may have made it.
            if is_traced(given):
                raise TypeError(f"an op cannot write a traced value to this ndarray; {_NDARRAY}")
            raise refusal("a write to an ndarray from outside it", _NDARRAY)
    elif not isinstance(x, Array | TracedList) and in_statement() and is_outer(x):
        advice = ""
        if type(x) is list:
            promote(x)
            refusals.get([]).append(what)
            advice = _LIST if active.get().attempts or births.can_be_traced(x) else HOLDS
        raise refusal(f"{what} a {type(x).__name__} from outside it,", advice)


@contextmanager
def promoting(x: Any) -> Iterator[None]:
    """Around a use of `x`. If that needs a run-time value, a traced list may serve."""
    refused = refusals.get([])
    count = len(refused)
    try:
        yield
    except TypeError:
        if type(x) is list and len(refused) > count:
            promote(x)
        raise


def is_traced(x: Any) -> bool:
    if isinstance(x, slice):
        x = x.start, x.stop, x.step
    return any(map(is_traced, x)) if isinstance(x, list | tuple) else isinstance(x, Symbolic)


def consumed(x: Any) -> Any:
    """What is about to be iterated over."""
    if isinstance(x, Iterator):
        changing(x, "taking items from")
    return x


def unpacked(x: Any, pattern: tuple[Any, ...] | None) -> Any:
    """What is about to be assigned to several targets. With no `pattern`, to any number of them."""
    is_sized = isinstance(x, TracedList) or (isinstance(x, Traced) and x.ndim)
    if pattern is None or not (is_sized or type(x) in (tuple, list)):
        return consumed(x)
    length = x._length if isinstance(x, TracedList) else x._shape[0] if is_sized else len(x)
    if isinstance(length, int) and length != len(pattern):
        return x
    text = f"cannot unpack {{}} values into {len(pattern)} names"
    if is_sized:
        trace().require(eq(length, len(pattern)), ValueError, text, length)
    return [unpacked(x[n], inner) if inner else x[n] for n, inner in enumerate(pattern)]


def rebinding(name: str, holder: FunctionType | None, value: Any = None) -> Any:
    """Before a store to a `global` or a `nonlocal`, whose cell is the closure of `holder`."""
    if is_controlled():
        cell = holder.__closure__[0] if holder and holder.__closure__ else None
        if active.get().cells.get(id(cell), (None, -1))[1] < trace().blocks[-1].scope.start:
            raise refusal(f"a change to the outer name {name}", "return the new value instead")
    return value


def setting_attribute(owner: Callable[[], Any]) -> None:
    if is_controlled():
        changing(owner(), "setting an attribute of")


def item(x: Any, key: Any) -> Any:
    if isinstance(x, defaultdict) and key not in x:
        changing(x, "adding a key to")
    if not isinstance(x, np.ndarray | list | tuple) or not is_traced(key):
        return born(x[key], calls_so_far()) if type(x) is list and type(key) is slice else x[key]
    if isinstance(x, np.ndarray):
        result = operands.tensor(x)[key]
        if result.ndim and trace().alias(result).parent:  # It may be written to.
            promote(x)
        return result
    if not all(map(births.is_item, x)) or (isinstance(key, slice) and type(x) is not list):
        return x[key]
    return TracedList.of(x, type(x).__name__)[key]


class Indexed:
    def __init__(self, x: Any, get: Callable[[Any, Any], Any]) -> None:
        self._x, self._get = x, get

    def __getitem__(self, key: Any) -> Any:
        return self._get(self._x, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        changing(self._x, "setting an item of", key, value)
        if type(self._x) is list and (is_traced(key) or isinstance(value, TracedList)):
            promote(self._x)
        self._x[key] = value

    def __delitem__(self, key: Any) -> None:
        changing(self._x, "deleting an item of")
        with promoting(self._x):
            del self._x[key]


def augmented(x: Any, name: str, value: Any) -> Any:
    if hasattr(type(x), f"__{name}__"):
        changing(x, "an augmented assignment to", value)
    if type(x) is list and isinstance(value, TracedList | Number):
        promote(x)
    return getattr(operator, name)(x, value)


def repeated(x: Any, y: Any) -> Any:
    """`x * y`, where one is a list display."""
    for items, count in (x, y), (y, x):
        is_count = isinstance(count, Number) or (isinstance(count, Traced) and count._is_index)
        if is_count and type(items) is list and births.can_be_traced(items):
            return TracedList.of(items) * count
    return born(x * y, site_of_caller())


class Place(NamedTuple):
    """The target of an augmented assignment, once it has been read."""

    value: Any
    store: Callable[[Any], None]


class ItemPlaces:
    def __init__(self, x: Any) -> None:
        self._x = x

    def __getitem__(self, key: Any) -> Place:
        x = self._x
        if isinstance(x, np.ndarray):
            changing(x, "", key)
        old = item(x, key)

        def store(new: Any) -> None:
            if new is not old or type(x) not in (list, dict):
                Indexed(x, item)[key] = new

        return Place(old, store)


def attribute_place(x: Any, name: str) -> Place:
    old = getattr(x, name)

    def store(new: Any) -> None:
        if new is not old:
            changing(x, "setting an attribute of")
        setattr(x, name, new)

    return Place(old, store)


def update(place: Place, name: str, value: Any) -> None:
    place.store(augmented(place.value, name, value))
