"""Traces an op, and tries again where the first try has shown what it needs."""

from __future__ import annotations

import inspect
import traceback
from collections.abc import Callable
from typing import Any

from ....ir.errors import CHECK_ERRORS
from ....ir.graph import Func
from ....ir.limits import MAX_OPERATIONS
from ...core.number import refusals
from ...from_numpy.proxies import with_proxies
from .. import locations
from ..doubts import NEEDS_IDENTITIES
from .session import Lessons, Retrace, Session, active, is_controlled
from .survey import needs_rewriting, package_of, underlying


def with_control_flow(trace: Callable[[], Func], function: Any, is_open: bool = False) -> Func:
    """`trace` traces `function`, which it calls through `prepared`.

    It `is_open` if it is given functions, which its own code says nothing of.
    """
    lessons, package = Lessons(), package_of(inspect.unwrap(underlying(function)))
    lessons.thorough = is_open
    before_unrolling: Exception | None = None
    while True:
        token, refused = active.set(session := Session(lessons, package)), refusals.set([])
        try:
            func = trace()
            if session.refusal:
                raise session.refusal
            return func
        except Retrace:
            continue
        except Exception as error:
            _add_cause(error, session)
            if NEEDS_IDENTITIES in refusals.get() and not lessons.identifies:
                lessons.identifies = True
            elif session.has_probed and not lessons.narrows and "is too complicated" in str(error):
                lessons.narrows = True
            elif lessons.spared:
                lessons.spared = None
            elif refusals.get() and not lessons.thorough and isinstance(error, CHECK_ERRORS):
                lessons.thorough = True
            elif session.has_probed and not lessons.unrolls:
                lessons.unrolls, lessons.thorough, before_unrolling = True, False, error
            elif before_unrolling and f"{MAX_OPERATIONS:,} operations" in str(error):
                raise before_unrolling from None
            else:
                raise
        finally:
            active.reset(token)
            refusals.reset(refused)


def prepared(function: Any) -> Any:
    """What to call in place of an op's function."""
    session = active.get()
    if session.lessons.thorough or is_controlled() or needs_rewriting(function, session.package):
        from .hooks import entered

        return entered(function)
    return with_proxies(function)


def _add_cause(error: Exception, session: Session) -> None:
    """If a value was needed in code that is not rewritten."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    if type(error) is not TypeError or not refusals.get():
        return
    at = locations.of_error(error)
    users = [x for x in codes if at and x.co_filename == at.file]
    if why := next((session.unread[x] for x in reversed(codes) if x in session.unread), None):
        error.args = (f"{error}. Python's control flow compiles from source, but {why}",)
    elif users and users[-1].co_flags & inspect.CO_GENERATOR:
        error.args = (f"{error}. A run-time value cannot decide what a generator yields",)
