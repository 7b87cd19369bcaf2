"""How a command ends when it fails."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable

from ...ir.errors import CHECK_ERRORS, BuildError, message_of

_EXPECTED: tuple[type[Exception], ...] = (*CHECK_ERRORS, BuildError, NotImplementedError, OSError)


def reporting_errors(command: Callable[..., None], *arguments: object) -> int:
    """The exit status."""
    try:
        command(*arguments)
    except _EXPECTED as error:
        if _raised_by_user_code(error):
            raise
        print(f"opkiln: error: {message_of(error)}", file=sys.stderr)
        return 1
    return 0


def _raised_by_user_code(error: BaseException) -> bool:
    """Our own errors say where the fault is. For the user's, only a traceback does."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals.get("__name__", "").partition(".")[0]
    return package != "opkiln" and package not in sys.stdlib_module_names
