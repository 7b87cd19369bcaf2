"""Where and when the op made each ndarray and container, so that it can be made a traced one."""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

import numpy as np

from ...core.array import Array
from ...core.backend import clock
from ...core.number import Number
from .session import Birth, Retrace, active, is_controlled, trace


def record(x: Any, site: Hashable) -> None:
    x = root(x)
    reference = weakref.ref(x) if isinstance(x, np.ndarray) else lambda: x
    active.get().births[id(x)] = Birth(reference, next(clock), site)


def root(x: Any) -> Any:
    while isinstance(x, np.ndarray) and isinstance(x.base, np.ndarray):
        x = x.base
    return x


def _birth(x: Any) -> Birth | None:
    birth = active.get().births.get(id(x := root(x)))
    return birth if birth and birth.reference() is x else None


def is_outer(x: Any) -> bool:
    """Whether it may be from outside the innermost region, if there is one."""
    if not is_controlled():
        return False
    birth = _birth(x)
    return not birth or birth.time < trace().blocks[-1].scope.start


def promote(*objects: Any) -> None:
    """Starts the trace again with a traced value for each ndarray and list, if there can be one."""
    session = active.get()
    births = ((_birth(x), x) for x in objects if session.attempts or can_be_traced(x))
    sites = {
        birth.site: x for birth, x in births if birth and not session.lessons.traces(birth.site)
    }
    if session.attempts:
        session.wanted |= sites
    elif sites:
        session.lessons.promoted.update(sites)
        raise Retrace


def spare(wanted: dict[Hashable, Any]) -> None:
    """As `promote`, for what has made a long loop unroll. Any error takes this back."""
    lessons = active.get().lessons
    plain = {
        site: x for site, x in wanted.items() if type(x) is not list or not any(map(is_array, x))
    }
    sites = {site for site, x in plain.items() if can_be_traced(x)}
    if lessons.spared is not None and not sites <= lessons.spared:
        lessons.spared |= sites
        raise Retrace


def insist(x: Any) -> None:
    """As `promote`. A loop that is only being tried gives way, as unrolling may not need it."""
    promote(x)
    if active.get().attempts and can_be_traced(x) and _birth(x):
        raise TypeError("this ndarray would have to be traced")


def can_be_traced(x: Any) -> bool:
    if isinstance(x, np.ndarray):
        return x.dtype.kind in "biufc"
    return type(x) is list and (all(map(is_item, x)) or all(map(is_array, x)))


def is_array(x: Any) -> bool:
    """Whether a traced list can hold it in an arena."""
    return (isinstance(x, Array) or (type(x) is np.ndarray and can_be_traced(x))) and x.ndim > 0


def is_item(x: Any) -> bool:
    """Whether a traced list can hold it in its columns."""
    if isinstance(x, tuple):
        return bool(x) and all(map(is_item, x))
    if isinstance(x, np.generic):
        return x.dtype.kind in "biufc"
    return type(x) in (bool, int, float, complex) or isinstance(x, Number) or _is_element(x)


def _is_element(x: Any) -> bool:
    return isinstance(x, Array) and not x.ndim
