"""Finds the code that a build plugin put in a wheel, by the name that an op was bound to.

Nothing is traced, so a wheel keeps working after opkiln is upgraded.
"""

from __future__ import annotations

import os
import sys
import zlib
from collections.abc import Collection
from functools import cache
from typing import TYPE_CHECKING

from .artifact import SUFFIX

if TYPE_CHECKING:
    from .loader import Library


def find_prebuilt(op: object, packages: Collection[str], symbol: str) -> tuple[Library, str] | None:
    """The artifact and the name of `op`, if a module of `packages` has them, with a `symbol`."""
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in packages and (
            file := getattr(module, "__file__", None)
        ):
            names = [name for name, value in list(vars(module).items()) if value is op]
            library = _library(os.path.splitext(file)[0] + SUFFIX) if names else None
            for name in names:
                entry = library and library.manifest["ops"].get(name)
                if library and entry and entry["overloads"][0][symbol]:
                    return library, name
    return None


def digest(path: str | os.PathLike[str]) -> str:
    with open(path, "rb") as file:
        data = file.read()
    return f"{len(data)}:{zlib.crc32(data):08x}"


@cache
def _library(path: str) -> Library | None:
    """None if there is none, or if a file that its build imported has changed.

    A file that is absent, as in a frozen application, is trusted.
    """
    if not os.path.exists(path):
        return None
    from .loader import Library

    library, folder = Library(path), os.path.dirname(path)
    files = {
        os.path.join(folder, name): known for name, known in library.manifest["sources"].items()
    }
    changed = any(os.path.exists(file) and digest(file) != known for file, known in files.items())
    return library if files and not changed else None
