"""Artifacts kept under a hash of all that they were made from. Any may be deleted at any time.

There are no locks: processes that race write the same bytes, each by an atomic rename.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

from . import artifact, settings

_KEY_LENGTH = 40
_DRAFTS, _ABANDONED_SECONDS = ".writing-", 3600


def key(*parts: str) -> str:
    digest = hashlib.sha256(compiler_fingerprint().encode())
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()[:_KEY_LENGTH]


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


def store(key: str, data: bytes) -> None:
    limit = settings.cache_limit()
    if path := entry(key):
        with contextlib.suppress(OSError):
            write_atomically(path, data)
            prune(limit)


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):
        os.utime(path)


def entries() -> list[tuple[Path, int]]:
    """Each entry and its size, the most recently used first. Other files are not ours."""
    found = []
    for path in Path(settings.cache_directory()).glob("[0-9a-f]" * _KEY_LENGTH + artifact.SUFFIX):
        with contextlib.suppress(OSError):
            status = path.stat()
            found.append((status.st_mtime_ns, path, status.st_size))
    return [(path, size) for _, path, size in sorted(found, reverse=True)]


def prune(limit: int) -> list[int]:
    """Keep the most recently used `limit` bytes, and give the sizes of the entries that went.

    Unlinking is safe for a process that has an entry loaded.
    """
    removed = []
    for path, size in entries():
        if (limit := limit - size) < 0:
            path.unlink(missing_ok=True)
            removed.append(size)
    for folder in Path(settings.cache_directory()).glob(f"{_DRAFTS}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
    return removed


def write_atomically(path: Path, data: bytes) -> None:
    """Overwriting a loaded library would crash its users, and a killed write would leave half."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_DRAFTS) as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(data)
        draft.replace(path)
