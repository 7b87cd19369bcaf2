"""Artifacts kept under a hash of all that they were made from. Any may be deleted at any time.

There are no locks: processes that race write the same bytes, each by an atomic rename.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import tempfile
from functools import cache
from pathlib import Path

from . import artifact, settings


def key(*parts: str) -> str:
    digest = hashlib.sha256(compiler_fingerprint().encode())
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()[:40]


@cache
def compiler_fingerprint() -> str:
    """A hash of the compiler's source, so that a checkout never runs what an older state built."""
    from .. import codegen, ir

    digest = hashlib.sha256()
    for package in (ir.__path__[0], codegen.__path__[0], os.path.dirname(__file__)):
        for file in sorted(Path(package).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()


def entry(key: str) -> Path | None:
    """Where the artifact for `key` belongs, or None if there is no folder that we can trust."""
    folder = Path(settings.cache_directory())
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = folder.stat()
        # Whoever can write here can run code in this process.
        shared = status.st_mode & 0o002 or (
            status.st_mode & 0o020 and status.st_gid != os.getegid()
        )
        if status.st_uid in (0, os.geteuid()) and not shared:
            return folder / f"{key}{artifact.SUFFIX}"
    return None


def write_atomically(path: Path, data: bytes) -> None:
    """Overwriting a loaded library would crash its users, and a killed write would leave half."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".writing-") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(data)
        draft.replace(path)
