"""Finds the code that a build plugin put in a wheel, by the name that an op was bound to.

Nothing is traced, so a wheel keeps working after opkiln is upgraded.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Collection
from typing import TYPE_CHECKING

from .format.artifact import SUFFIX

if TYPE_CHECKING:
    from .loader import Library
    from .shipped import Shipped


def find_prebuilt(op: object, packages: Collection[str]) -> tuple[Library, str] | str | None:
    """The artifact and the name of `op`, if a module of `packages` has them.

    Where the code under its name may be another function's, this says what has changed instead.
    """
    stale = None
    for module_name, module in list(sys.modules.items()):
        if module_name.partition(".")[0] in packages and (
            file := getattr(module, "__file__", None)
        ):
            names = [name for name, value in list(vars(module).items()) if value is op]
            path = os.path.abspath(os.path.splitext(file)[0] + SUFFIX)
            if names and (shipped := _shipped(path)):
                for name in filter(shipped.has, names):
                    if not (cause := shipped.difference(module, name)):
                        return shipped.library, name
                    stale = stale or cause
    return stale


def digest(path: str | os.PathLike[str]) -> str:
    from .provenance.digests import of_bytes

    with open(path, "rb") as file:
        return of_bytes(file.read())


def _shipped(path: str) -> Shipped | None:
    """Most ops have no artifact, and should not pay for importing what checks one."""
    if not os.path.exists(path):
        return None
    from .shipped import shipped_at

    return shipped_at(path)
