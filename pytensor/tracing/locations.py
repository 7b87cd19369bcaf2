"""Tells the user's frames from ours, so that IR and errors carry the user's source locations."""

from __future__ import annotations

import os
import sys
from functools import lru_cache
from itertools import islice
from types import CodeType, FrameType, TracebackType

from ...ir.errors import Location

_STANDARD_FILES = (os.path.dirname(os.__file__), "<frozen ")


def of_caller(outermost: CodeType) -> Location | None:
    """That of the user's innermost frame, within the one that runs `outermost`."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_code is not outermost:
        if _is_users(frame):
            return _location(frame.f_code, frame.f_lasti, frame.f_code.co_filename)
        frame = frame.f_back
    return None


def of_error(error: BaseException) -> Location | None:
    """That of the user's innermost frame in its traceback."""
    for entry in reversed(_traceback(error)):
        if _is_users(frame := entry.tb_frame):
            return _location(frame.f_code, entry.tb_lasti, frame.f_code.co_filename)
    return None


def was_raised_by_us(error: BaseException) -> bool:
    return _is_ours(_traceback(error)[-1].tb_frame)


def is_standard(module: str, file: str) -> bool:
    """Whether a module is the standard library's, and not a namesake. A built-in has no `file`."""
    has_name = module.partition(".")[0] in sys.stdlib_module_names
    return has_name and (not file or file.startswith(_STANDARD_FILES))


def _is_ours(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).startswith(("opkiln.", "numpy."))


def _is_users(frame: FrameType) -> bool:
    """The standard library's context managers and the like stand between our frames."""
    if _is_ours(frame) or str(frame.f_globals.get("__name__")).startswith("numba."):
        return False
    return not is_standard(str(frame.f_globals.get("__name__")), frame.f_code.co_filename)


def _traceback(error: BaseException) -> list[TracebackType]:
    entries, entry = [], error.__traceback__
    while entry:
        entries.append(entry)
        entry = entry.tb_next
    return entries


@lru_cache(maxsize=4096)
def _location(code: CodeType, instruction: int, file: str) -> Location:
    """`file` is part of the cache's key, as code objects from different files can be equal."""
    line, _, column, _ = next(islice(code.co_positions(), instruction // 2, None))
    return Location(file, line or code.co_firstlineno, (column or 0) + 1)
