"""The variables of one call of a rewritten function, and the flags that its jumps set."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from types import CellType, FunctionType
from typing import Any

from ...core.backend import clock
from ...core.operands import as_size
from . import errors
from .forms import UNBOUND, UNUSED, Absent, Conflict, Partial
from .session import active, is_controlled, trace

#: Whether the rest of the step is skipped, the rest of the loop too, and the rest of the function.
SKIPS, STOPS, RETURNS = "<skips>", "<stops>", "<returns>"
RESULT = "the result"
RUNNING = {SKIPS: False, STOPS: False, RETURNS: False, RESULT: UNUSED}
_FLAGS = {"continue": [SKIPS], "break": [SKIPS, STOPS], "return": [SKIPS, STOPS, RETURNS]}


class Frame:
    def __init__(self, joined: FunctionType, everything: FunctionType) -> None:
        """The closures of these are the variables that a join may set, and all of them."""
        self._cells = _cells_of(joined)
        self._names = frozenset(self._cells)
        self.update({name: self[name] for name in self._names})
        self._cells |= {name: CellType(x) for name, x in RUNNING.items()}
        if is_controlled():
            now = next(clock)
            active.get().cells.update((id(x), (x, now)) for x in _cells_of(everything).values())

    def __getitem__(self, name: str) -> Any:
        try:
            return self._cells[name].cell_contents
        except ValueError:
            return UNBOUND

    def snapshot(self) -> dict[str, Any]:
        return {name: self[name] for name in self._cells}

    def update(self, values: Mapping[str, Any]) -> None:
        for name, x in values.items():
            self._cells[name].cell_contents = x

    def keep_only(self, live: frozenset[str]) -> None:
        self.update(dict.fromkeys(self._names - live, UNUSED))


class _Record(tuple[Any, ...]):
    """The values of a dict that a `return` has spelt out. Nothing else holds it, so it can meet."""

    names: tuple[str, ...]


@cache
def _record(names: tuple[str, ...]) -> type[_Record]:
    return type("dict", (_Record,), {"names": names})


def jump(frame: Frame, kind: str, live: frozenset[str], value: Any, is_display: bool) -> None:
    frame.update(dict.fromkeys(_FLAGS[kind], True))
    if is_display and all(type(key) is str for key in value):
        value = _record((*value,))(value.values())
    if kind == "return":
        frame.update({RESULT: value})
    if is_controlled():
        frame.keep_only(live)


def cancel_jumps(frame: Frame) -> None:
    """In a handler. The exception may come from a `finally` that a jump was passing through."""
    frame.update(RUNNING)


def result(frame: Frame) -> Any:
    x = None if frame[RESULT] is UNUSED else read(frame[RESULT], RESULT)
    return dict(zip(x.names, x, strict=True)) if isinstance(x, _Record) else x


def read(x: Any, name: str) -> Any:
    if type(x) not in (Absent, Conflict, Partial):
        return x
    text = f"cannot access local variable '{name}' where it is not associated with a value"
    if x is UNBOUND:
        raise UnboundLocalError(text)
    if isinstance(x, Partial):
        trace().require(as_size(x.is_bound), errors.checkable(UnboundLocalError), text)
        return x.value
    raise TypeError(x.why if isinstance(x, Conflict) else f"an op cannot follow {name} to here")


def _cells_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
