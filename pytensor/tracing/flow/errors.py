"""An exception on a path that may not be taken, which becomes a check."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from ....ir.errors import RAISED_ERRORS, Location
from ....ir.expr import Size
from ...core.number import Number, Symbolic
from .. import locations
from .session import active, is_controlled, refusal, trace

#: A size stands in a message as its number between these.
_MARKED = re.compile("\ue000(\\d+)\ue001")
_FIELD = re.compile(r"%[-+ #\d.]*[a-zA-Z%]")


class Raised(BaseException):
    """Takes the exception of a `raise` to the innermost region."""


class Failure(NamedTuple):
    kind: type[Exception]
    text: str
    sizes: tuple[Size, ...]
    at: Location | None

    def require(self, condition: Size) -> None:
        builder = trace().builder
        outside = builder.locate
        builder.locate = lambda: self.at or outside()
        try:
            builder.require(condition, self.kind, self.text, *self.sizes)
        finally:
            builder.locate = outside


class _Text(str):
    def __format__(self, _: str) -> str:
        return str(self)

    __repr__ = str.__str__


def failure_of(error: BaseException) -> Failure | None:
    """None if it shows a mistake in the code, whichever path is taken."""
    at = locations.of_error(error)
    if isinstance(error, Raised):
        error = error.args[0]
    elif type(error) is not UnboundLocalError:
        is_of_values = type(error) in (IndexError, ZeroDivisionError, OverflowError)
        if not is_of_values or active.get().attempts:
            return None
    first, *rest = _MARKED.split(str(error).replace("{}", "{ }"))
    sizes = tuple(active.get().shown[int(n)] for n in rest[::2])
    return Failure(checkable(type(error)), "{}".join([first, *rest[1::2]]), sizes, at)


def checkable(kind: type[BaseException]) -> type[Exception]:
    return next((x for x in RAISED_ERRORS if x is kind), TypeError)


def raising(error: Any) -> Any:
    """What `raise error` raises."""
    if not _is_deferred():
        return error
    error = error() if isinstance(error, type) else error
    if type(error) is np.linalg.LinAlgError:
        error = ValueError(*error.args)
    if type(error) not in RAISED_ERRORS:
        names = ", ".join(kind.__name__ for kind in RAISED_ERRORS)
        raise refusal(f"`raise {type(error).__name__}`", f"raise one of {names}")
    return Raised(error)


def shown(x: Any, source: str) -> Any:
    """A value in the message of a `raise`. An integer is filled in at run time."""
    if not _is_deferred():
        return x
    if type(x) is tuple and any(isinstance(item, Symbolic) for item in x):
        return tuple(shown(item, source) for item in x)
    if not isinstance(x, Symbolic):
        return x
    if isinstance(x, Number) and x.kind is int and x.own_dtype.kind == "i":
        size = x.as_size()
    elif getattr(x, "_is_index", False) and x.dtype.name != "uint64":  # type: ignore[attr-defined]
        size = trace().read(x)  # type: ignore[arg-type]
    else:
        return _Text(f"<{source}>")
    sizes = active.get().shown
    sizes.append(size)
    return _Text(f"\ue000{len(sizes) - 1}\ue001")


def interpolated(template: str, values: Any) -> str:
    """`template % values`, where some of those may stand for run-time numbers."""
    given = iter(values if isinstance(values, tuple) else [values])

    def adapted(field: re.Match[str]) -> str:
        return "%s" if field[0] != "%%" and isinstance(next(given, None), _Text) else field[0]

    return str(_FIELD.sub(adapted, template) % values)


def _is_deferred() -> bool:
    return is_controlled() and trace().blocks[-1].is_statement
