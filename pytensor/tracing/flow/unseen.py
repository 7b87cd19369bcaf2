"""Refuses a change by the user's code that Python itself calls, such as an overloaded operator.

No hook comes before such a call, so that code is not rewritten, and `effects` cannot see into it.
"""

from __future__ import annotations

import dis
import inspect
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import takewhile
from types import CodeType, FrameType
from typing import Any

from ..locations import is_standard
from ..regions import Block
from .rewriting import is_generated
from .session import active, in_statement, refusal, trace

_STORES = {
    dis.opmap.get(f"{verb}_{place}")
    for verb in ("STORE", "DELETE")
    for place in ("ATTR", "SUBSCR", "SLICE", "GLOBAL", "DEREF")
}
_MUTATORS = {
    *("append", "appendleft", "extend", "insert", "pop", "popleft", "popitem", "remove", "clear"),
    *("add", "discard", "update", "setdefault", "sort", "reverse", "next", "send", "setattr"),
}


@contextmanager
def inside(block: Block) -> Iterator[None]:
    """`Trace.inside`, for the region of one of Python's own branches or loops."""
    before, harmless = sys.getprofile(), set[int]()
    # A profiler that is written in C could not be put back.
    if in_statement() or not (before is None or inspect.isroutine(before)):
        with trace().inside(block):
            yield
        return

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and id(code := frame.f_code) not in harmless:
            if not (_is_unseen(frame) and _may_change(code)):
                harmless.add(id(code))
            elif not _is_importing(frame):
                raise refusal(f"{code.co_qualname}, which changes a Python object,")

    sys.setprofile(watch)
    try:
        with trace().inside(block):
            yield
    finally:
        sys.setprofile(before)


def _is_unseen(frame: FrameType) -> bool:
    code, package = frame.f_code, str(frame.f_globals.get("__name__")).partition(".")[0]
    if package in ("opkiln", "numpy") or is_standard(package, code.co_filename):
        return False
    is_installed = f"{os.sep}site-packages{os.sep}" in code.co_filename
    is_own = not is_installed or package == active.get().package
    return is_own and code.co_name not in ("<module>", "__del__") and not is_generated(code)


def _is_importing(frame: FrameType) -> bool:
    """Whether it serves an import, as a hook does. That happens once in any case."""
    names = (str(x.f_globals.get("__name__")) for x, _ in traceback.walk_stack(frame))
    callers = takewhile(lambda name: not name.startswith("opkiln."), names)
    return any(name.endswith(("importlib._bootstrap", "_frozen_importlib")) for name in callers)


def _may_change(code: CodeType) -> bool:
    return not _STORES.isdisjoint(code.co_code[::2]) or not _MUTATORS.isdisjoint(code.co_names)
