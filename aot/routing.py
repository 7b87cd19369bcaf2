"""The quick way to machine code, for calls whose arguments need no converting.

A call with all its arguments by position stays in native code. One with a name, a default or a
choice takes one Python frame, which remembers how calls of its form have been bound.
"""

from __future__ import annotations

import struct
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from types import BuiltinFunctionType, FunctionType
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .arguments import Overload, bind
from .interface import Case, is_same
from .pytorch import DYNAMO, is_in_torch_compile, untraced
from .runtime import native

#: What runs a call or gives NotImplemented, what picks its arguments, and what shapes its result.
_Route: TypeAlias = "tuple[Callable[..., Any], Callable[[Any], Any], Callable[[Any], Any] | None]"
#: An integer that is no choice would otherwise leave a route for each of its values.
_MOST_ROUTES = 256
_KEYS = (str, int, FunctionType, BuiltinFunctionType, type, np.ufunc)


class _Side(NamedTuple):
    """The cases that may have code for the CPU, or for GPUs."""

    cases: Sequence[Case]
    on_gpu: bool
    is_strict: bool

    def has_code(self, case: Case) -> bool:
        return bool(case.code and _address(case.any_code, self.on_gpu))

    def runner(self, overloads: Iterable[Overload]) -> Callable[..., Any]:
        table = table_of(overloads, self.is_strict, self.on_gpu)
        if self.on_gpu:
            return partial(native.run_cuda, table, None, None)
        return partial(native.run, table, None)


def entry(
    cases: Sequence[Case],
    gpu_cases: Sequence[Case],
    general: Callable[..., Any],
    is_strict: bool = False,
) -> Callable[..., Any]:
    """A function that gives `general` every call that it cannot run as it stands.

    If it `is_strict`, a number must be of its parameter's very kind, and only a literal 1 takes an
    axis of size 1.
    """
    sides = _Side(gpu_cases, True, is_strict), _Side(cases, False, is_strict)
    call = general
    for side in sides:
        if any(map(side.has_code, side.cases)):
            call = _router(side, call)
    for side in sides:
        if plain := _usable(side.cases, _is_plain, side):
            table = table_of((x.code[False] for x in plain), is_strict, side.on_gpu)
            call = (native.bind_cuda if side.on_gpu else native.bind)((table, call))
    return call


def _router(side: _Side, general: Callable[..., Any]) -> Callable[..., Any]:
    forms: dict[object, _Form] = {}

    def call(*args: Any, **kwargs: Any) -> Any:
        if DYNAMO in sys.modules and is_in_torch_compile():
            return untraced(call, args, kwargs)
        shape = (len(args), tuple(kwargs)) if kwargs else len(args)
        if (form := forms.get(shape)) is None:
            if len(forms) > _MOST_ROUTES:
                forms.clear()
            form = forms[shape] = _Form(side, len(args), [*kwargs])
        values = (args + tuple(kwargs.values()) if kwargs else args) + form.tail
        key: tuple[Any, ...] = ()
        for n, kinds in form.choices:
            key += (type(x), x) if type(x := values[n]) in kinds else (None,)
        run, pick, build = form.routes.get(key) or form.route(key, values)
        if (result := run(*pick(values))) is NotImplemented:
            return general(*args, **kwargs)
        return build(result) if build else result

    return call


def _is_plain(case: Case) -> bool:
    return not (case.fixed or case.is_batched or case.code[False].structure)


class _Form:
    """The calls with so many arguments by position, and then with these names."""

    def __init__(self, side: _Side, count: int, names: list[str]) -> None:
        cases = side.cases
        defaults = {name: x for case in cases for name, x in case.defaults.items()}
        places = {name: count + n for n, name in enumerate(names)}
        later = {name: count + len(names) + n for n, name in enumerate(defaults)}
        #: These follow the arguments of a call.
        self.tail, self._side = (*defaults.values(),), side
        self._axis = places.get("axis")
        self._places: dict[Case, Mapping[str, int]] = {}
        kinds: dict[int, set[type]] = {}
        for case in cases:
            try:
                own = {name: later[name] for name in case.defaults}
                named = {x: n for x, n in places.items() if x != "axis" or not case.takes_axis}
                found = bind("", case.names, range(count), named, own)
            except TypeError:
                continue
            self._places[case] = at = dict(zip(case.names, found, strict=True))
            for name, value in case.fixed.items():
                kinds.setdefault(at[name], set()).update([type(value)] * _is_key(value))
        #: Each place that may hold a choice, and the types of its alternatives.
        self.choices = [*kinds.items()]
        self.routes: dict[tuple[Any, ...], _Route] = {}

    def route(self, key: tuple[Any, ...], values: Sequence[Any]) -> _Route:
        """The overloads that take the same arguments as the first that could fit."""
        literals = {n: values[n] for n, kinds in self.choices if type(values[n]) in kinds}

        def could_fit(case: Case) -> bool:
            at = self._places[case]
            others = (literals[at[x.name]] for x in case.parameters if at[x.name] in literals)
            return all(isinstance(x, int) and not self._side.is_strict for x in others) and all(
                not _is_key(x) or (at[name] in literals and is_same(literals[at[name]], x))
                for name, x in case.fixed.items()
            )

        def shape(case: Case) -> object:
            cores = [len(x.shape or ()) if x.batched else None for x in case.parameters]
            places = [self._places[case][x.name] for x in case.parameters]
            return places, cores, case.takes_axis, case.any_code.structure

        cases = list(filter(could_fit, self._places))
        known = [x for x in cases if x.code and all(map(_is_key, x.fixed.values()))]
        alike = [x for x in known if shape(x) == shape(known[0])]
        if len(self.routes) > _MOST_ROUTES:
            self.routes.clear()
        route = self.routes[key] = self._through(cases, alike)
        return route

    def _through(self, cases: list[Case], alike: list[Case]) -> _Route:
        def runner(columns: bool) -> Callable[..., Any]:
            usable = _usable(cases, lambda x: x in alike and columns in x.code, self._side)
            return self._side.runner(x.code[columns] for x in usable)

        rows = runner(False)
        if not alike:
            return rows, tuple, None
        first = alike[0]
        places = [self._places[first][x.name] for x in first.parameters]
        if first.is_batched:
            from .batches import whole_arrays

            axis = self._axis if first.takes_axis else None
            return whole_arrays(first, places, axis, [rows, runner(True)]), tuple, None
        start = places[0] if places else 0
        pick = itemgetter(*places) if places[1:] else itemgetter(slice(start, start + len(places)))
        return rows, pick, first.any_code.build


def _is_key(value: Any) -> bool:
    """Whether all that equal it, and have its type, are the same to a trace."""
    return value is None or isinstance(value, _KEYS)


def _usable(cases: Iterable[Case], is_wanted: Callable[[Case], bool], side: _Side) -> list[Case]:
    """Leaves out each case that might take a call from an earlier one that is left out."""
    usable, others = list[Case](), list[Case]()
    for case in cases:
        is_ready = side.has_code(case) and not case.any_code.lacks_dtype
        if (
            is_ready
            and is_wanted(case)
            and (side.is_strict or not any(map(case.may_overlap, others)))
        ):
            usable.append(case)
        else:
            others.append(case)
    return usable


def _address(overload: Overload, on_gpu: bool) -> int:
    return overload.cuda_address if on_gpu else overload.address


def table_of(overloads: Iterable[Overload], is_strict: bool = False, on_gpu: bool = False) -> bytes:
    """As `codegen.runtime.entry` reads it."""
    words = [word for x in overloads for word in (_address(x, on_gpu), *x.row(is_strict))]
    return struct.pack(f"{len(words) + 1}q", *words, 0)
