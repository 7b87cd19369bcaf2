"""`try` and `with`. They run while the op is traced, so its run-time errors cannot reach them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from ..regions import Handler
from . import survey
from .session import active, in_statement, refusal, trace


@contextmanager
def trying() -> Iterator[None]:
    """Around a whole statement that catches exceptions."""
    if in_statement():
        raise refusal("`try`")
    session = active.get(None)
    if session:
        session.handlers += 1
    try:
        yield
    finally:
        if session:
            session.handlers -= 1


def catching(line: int, classes: Callable[[], tuple[Any, ...]]) -> AbstractContextManager[None]:
    """Around the body of a `try`, whose clauses name `classes`."""
    with suppress(Exception):  # Python evaluates those only if there is an exception.
        issubclass(Exception, caught := classes())
        return _under(Handler(f"the `try` on line {line}", caught))
    return nullcontext()


@contextmanager
def _under(handler: Handler) -> Iterator[None]:
    handlers = trace().builder.handlers if trace() else []
    handlers.append(handler)
    try:
        yield
    finally:
        handlers.pop()


def entering(manager: AbstractContextManager[Any], line: int) -> AbstractContextManager[Any]:
    if in_statement() and not isinstance(manager, np.errstate):
        raise refusal("`with`")
    is_suppress = isinstance(manager, suppress)
    code = getattr(manager, "func", None) or getattr(type(manager), "__exit__", None)
    if not is_suppress and not survey.is_users(code):
        return manager

    @contextmanager
    def handling() -> Iterator[Any]:
        caught = vars(manager)["_exceptions"] if is_suppress else None
        with (
            trying() if is_suppress else nullcontext(),
            manager as value,
            _under(Handler(f"the `with` on line {line}", caught)),
        ):
            yield value

    return handling()
