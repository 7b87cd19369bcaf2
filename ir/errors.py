"""opkiln's own exception types. Mistakes in a user's data raise the builtin that NumPy would."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar, cast

_E = TypeVar("_E", bound=Exception)


class InternalError(RuntimeError):
    """A bug in opkiln, not in the program that uses it."""

    __module__ = "opkiln.pytensor"


class BuildError(RuntimeError):
    """Machine code is needed and cannot be built here, for want of a compiler or a linker."""

    __module__ = "opkiln.pytensor"


class ArtifactError(OSError):
    """A file is not an intact artifact that this version of opkiln can load."""

    __module__ = "opkiln.pytensor"


class DeviceError(RuntimeError):
    """A GPU cannot be used: there is no driver or no device, or the driver has failed."""

    __module__ = "opkiln.pytensor"


#: What our own checks raise.
CHECK_ERRORS: tuple[type[Exception], ...] = (
    TypeError,
    ValueError,
    IndexError,
    OverflowError,
    MemoryError,
    ZeroDivisionError,
)
#: What a `check` may raise since version 3 of the IR, for `raise`, `assert` and unbound names.
RAISED_ERRORS: tuple[type[Exception], ...] = (
    *CHECK_ERRORS,
    RuntimeError,
    AssertionError,
    UnboundLocalError,
    NotImplementedError,
    ArithmeticError,
    FloatingPointError,
    KeyError,
    Exception,
)


class Location(NamedTuple):
    """A place in a source file, counting from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


def located(error: _E, where: object) -> _E:
    """The same kind of error, with `where` in front of its message."""
    kinds = (
        kind for kind in type(error).__mro__ if kind.__module__ in ("builtins", "numpy.exceptions")
    )
    return cast(_E, next(kinds)(f"{where}: {message_of(error)}"))


def message_of(error: Exception) -> str:
    """Python's own MemoryError has none."""
    return str(error) or "there is not enough memory" * isinstance(error, MemoryError)


@contextmanager
def blaming(where: object) -> Iterator[None]:
    """Put `where` in front of any error that the block raises."""
    try:
        yield
    except CHECK_ERRORS as error:
        raise located(error, where) from None
