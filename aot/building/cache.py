"""Artifacts kept under a hash of all that they were made from. Any may be deleted at any time.

There are no locks: processes that race write the same bytes, each by an atomic rename.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from .. import settings
from ..format import artifact, files
from ..format.elf import Data

_KEY_LENGTH = 40
_STAGING_PREFIX, _ABANDONED_SECONDS = ".writing-", 3600
_LOADED = [PermissionError] * (sys.platform == "win32")


def key(*parts: str) -> str:
    digest = hashlib.sha256(compiler_fingerprint().encode())
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()[:_KEY_LENGTH]


@cache
def compiler_fingerprint() -> str:
    """A hash of the compiler's source, so that a checkout never runs what an older state built."""
    from ... import aot, codegen, ir

    digest = hashlib.sha256()
    for package in (ir, codegen, aot):
        for folder, inner, names in os.walk(package.__path__[0]):  # `rglob` takes twice as long.
            inner[:] = sorted({*inner} - {"__pycache__"})
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb", buffering=0) as file:
                    digest.update(file.read())
    return digest.hexdigest()


def entry(key: str) -> Path | None:
    """Where the artifact for `key` belongs, or None if there is no folder that we can trust."""
    folder = Path(settings.cache_directory())
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_trusted(folder.stat()):
            return folder / f"{key}{artifact.SUFFIX}"
    return None


def fetch(key: str) -> artifact.Verified | None:
    """The entry, if it is byte for byte what was built for `key`, and no other user's to change."""
    if path := entry(key):
        with contextlib.suppress(OSError):
            verified, status = artifact.read(path)
            is_whole = verified.built_size == status.st_size
            if _is_trusted(status) and is_whole and verified.manifest.get("key") == key:
                mark_used(path)
                return verified
    return None


def trusted_path(key: str) -> Path | None:
    """The entry's path, if no other user could swap it between our reading and our loading it."""
    if path := entry(key):
        with contextlib.suppress(OSError, RuntimeError):  # Before 3.13, for a loop of links.
            path = path.resolve()
            if all(_is_trusted(part.stat(), ancestor=True) for part in (path, *path.parents)):
                return path
    return None


def _is_trusted(status: os.stat_result, ancestor: bool = False) -> bool:
    """Whoever can write to the cache can run code in this process.

    An ACL that lets anyone else write shows as the group's bit. An `ancestor` of the cache may be
    shared as /tmp is, where each user can move only their own files. On Windows the folder's access
    list is its owner's to keep, and by default lets no one else in.
    """
    if sys.platform == "win32":
        return True
    sticky = ancestor and stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
    return status.st_uid in (0, os.geteuid()) and bool(sticky or not status.st_mode & 0o022)


def store(key: str, data: Data) -> None:
    """One that is bigger than the whole cache would only drive out all the others."""
    limit = settings.cache_limit()
    if len(data) <= limit and (path := entry(key)):
        with contextlib.suppress(OSError):
            write_atomically(path, data, mode=0o644)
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

    Unlinking is safe for a process that has an entry loaded. Windows refuses it, so that one stays.
    """
    removed = []
    for path, size in entries():
        if (limit := limit - size) < 0:
            with contextlib.suppress(*_LOADED):
                path.unlink(missing_ok=True)
                removed.append(size)
    for folder in Path(settings.cache_directory()).glob(f"{_STAGING_PREFIX}*"):
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(folder)
    return removed


def write_atomically(path: Path, data: Data, mode: int = 0o666) -> None:
    """Overwriting a loaded library would crash its users, and a killed write would leave half."""
    write_together(path.parent, {path.name: data}, mode)


def write_together(folder: Path, contents: Mapping[str, Data], mode: int = 0o666) -> None:
    """A full disk changes nothing, and a kill never leaves old files beside new ones.

    The last file is replaced in one step. The others, which describe it, are absent for a moment.
    """
    with _staging_in(folder) as staging:
        paths = {folder / name: Path(staging, str(n)) for n, name in enumerate(contents)}
        for (path, staged), data in zip(paths.items(), contents.values(), strict=True):
            try:
                staged.touch(mode)
                files.write(staged, data)
            except OSError as error:
                raise OSError(error.errno, error.strerror, str(path)) from None
        for path in list(paths)[:-1]:
            files.remove(path)
        for path, staged in reversed(paths.items()):
            files.replace(staged, path)


@contextlib.contextmanager
def _staging_in(folder: Path) -> Iterator[Path]:
    """On Windows a file keeps the access list of the folder where it was made, so `tempfile`'s
    private one would lock other users out of what we build.
    """
    staging = folder / f"{_STAGING_PREFIX}{os.urandom(8).hex()}"
    staging.mkdir(0o777 if sys.platform == "win32" else 0o700)
    try:
        yield staging
    finally:
        shutil.rmtree(staging, ignore_errors=True)
