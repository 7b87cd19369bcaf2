"""Sees the reads that bytecode does not show, as they happen during a build."""

from __future__ import annotations

import os
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

#: The package that runs the blocks of a rewritten function, and so stands between its frames.
_CONTROL_FLOW = "opkiln.pytensor.tracing.flow"


def identity(code: CodeType) -> Hashable:
    """The same for a function and for its rewritten twin, which has lost its decorators' lines."""
    line = code.co_firstlineno if code.co_name == "<lambda>" else None
    return code.co_filename, code.co_qualname, line


class Watch:
    """A read belongs to every function on the stack, so it counts after one has cached it too."""

    def __init__(self) -> None:
        #: The environment's variables that each function read. None stands for all of them.
        self.variables: dict[Hashable, set[str | None]] = defaultdict(set)
        self.attributes: dict[Hashable, set[str]] = defaultdict(set)

    @contextmanager
    def environment(self) -> Iterator[None]:
        def note(key: str | bytes | None = None) -> None:
            if isinstance(key, str | bytes | None):
                name = None if key is None else os.fsdecode(key)
                for frame in takewhile(_runs_users_code, _callers()):
                    self.variables[identity(frame.f_code)].add(name)

        kind = type(os.environ)
        with _hooked(kind, "__getitem__", note), _hooked(kind, "__iter__", note):
            yield

    @contextmanager
    def instances(self, classes: Iterable[type]) -> Iterator[None]:
        def note(name: str) -> None:
            frames = list(_callers())
            if frames and not _is_routine(name, frames[0]):
                for frame in frames:
                    self.attributes[identity(frame.f_code)].add(name)

        with ExitStack() as stack:
            for kind in classes:
                stack.enter_context(_hooked(kind, "__getattribute__", note))
            yield


@contextmanager
def _hooked(kind: type, name: str, note: Callable[..., None]) -> Iterator[None]:
    own = vars(kind).get(name)

    def method(self: Any, *args: Any) -> Any:
        note(*args)
        return own(self, *args) if own else getattr(super(kind, self), name)(*args)

    setattr(kind, name, method)
    try:
        yield
    finally:
        setattr(kind, name, own) if own else delattr(kind, name)


def _callers() -> Iterator[FrameType]:
    """Up to the nearest import, which is not its importer's doing."""
    frame: FrameType | None = sys._getframe()
    while frame and not frame.f_code.co_filename.startswith("<frozen importlib"):
        if frame.f_globals is not globals():
            yield frame
        frame = frame.f_back


def _runs_users_code(frame: FrameType) -> bool:
    return _package(frame) != "opkiln" or frame.f_globals.get("__package__") == _CONTROL_FLOW


def _is_routine(name: str, reader: FrameType) -> bool:
    """Whether a read of `__dict__` or `__class__` lets no attribute's value through.

    The tracer searches objects, `cached_property` wants its own name, and a dataclass's `==`
    compares classes.
    """
    if name == "__class__" and reader.f_code.co_name == "__eq__":
        return True
    return name.startswith("__") and _package(reader) in ("opkiln", "functools")


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
