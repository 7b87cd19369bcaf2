"""Reads and writes files that may be too big to hold in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from .elf import Data

if sys.platform == "win32":
    from . import windows

#: A bigger file is mapped, which saves a copy but holds a file descriptor.
_MAX_READ_BYTES = 8 << 20
#: A multiple of the size of a huge page, so that the system can cache what we write in those.
_CHUNK_BYTES = 32 << 20


def open_to_read(path: str | os.PathLike[str]) -> IO[bytes]:
    """Never waits for a pipe, nor keeps a build from replacing the file."""
    if sys.platform == "win32":
        return open(path, "rb", opener=lambda name, _: windows.open_shared(os.fsdecode(name)))
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def content(file: IO[bytes]) -> Data:
    """It outlives the file's name."""
    size = os.fstat(file.fileno()).st_size
    return file.read() if size <= _MAX_READ_BYTES else _mapped(file.fileno(), size, file.name)


def temporary_content(path: str | os.PathLike[str]) -> Data:
    """Of a file that is about to be deleted, which on Windows a mapping would prevent."""
    with open(path, "rb") as file:
        return file.read() if sys.platform == "win32" else content(file)


def require_room(size: int, what: str) -> None:
    """Raises a MemoryError if the process could not map so many more bytes."""
    _mapped(-1, size, what)


def _mapped(descriptor: int, size: int, what: str) -> Data:
    import errno
    import mmap

    try:
        if sys.platform == "win32":
            return mmap.mmap(descriptor, size, access=mmap.ACCESS_READ)
        return mmap.mmap(descriptor, size, mmap.MAP_PRIVATE, mmap.PROT_READ)
    except OSError as error:
        if error.errno != errno.ENOMEM:
            raise
    raise MemoryError(f"there is not enough memory to map {what}, of {size:,} bytes")


def chunks(data: Data, start: int = 0, stop: int | None = None) -> Iterator[memoryview]:
    """The pages of a mapped file are given back as soon as they have been read."""
    view = memoryview(data)[:stop]
    for offset in range(start, len(view), _CHUNK_BYTES):
        yield (chunk := view[offset : offset + _CHUNK_BYTES])
        if sys.platform != "win32" and not isinstance(data, bytes | bytearray):
            from mmap import MADV_DONTNEED, PAGESIZE

            before = offset % PAGESIZE
            data.madvise(MADV_DONTNEED, offset - before, before + len(chunk))


def write(path: str | os.PathLike[str], data: Data) -> None:
    with open(path, "wb") as file:
        file.writelines(chunks(data))


def remove(path: str | os.PathLike[str]) -> None:
    """Free the name, if it is taken. A process that has loaded the file keeps working."""
    try:
        os.unlink(path)
    except FileNotFoundError:
        pass
    except PermissionError:
        if sys.platform == "win32" and os.path.isfile(path):
            windows.retire(os.fspath(path))
        else:
            raise


def replace(staged: str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """In one step, unless Windows has the old file loaded."""
    if sys.platform == "win32":
        windows.sweep(os.path.dirname(os.path.abspath(path)))
        with suppress(PermissionError):
            return os.replace(staged, path)
        remove(path)
    return os.replace(staged, path)
