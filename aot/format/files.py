"""Reads and writes files that may be too big to hold in memory."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import IO

from .elf import Data

#: A bigger file is mapped, which saves a copy but holds a file descriptor.
_MAX_READ_BYTES = 8 << 20
#: A multiple of the size of a huge page, so that the system can cache what we write in those.
_CHUNK_BYTES = 32 << 20


def content(file: IO[bytes]) -> Data:
    """It outlives the file's name."""
    size = os.fstat(file.fileno()).st_size
    return file.read() if size <= _MAX_READ_BYTES else _mapped(file.fileno(), size, file.name)


def require_room(size: int, what: str) -> None:
    """Raises a MemoryError if the process could not map so many more bytes."""
    _mapped(-1, size, what)


def _mapped(descriptor: int, size: int, what: str) -> Data:
    import errno
    import mmap

    try:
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
        if not isinstance(data, bytes | bytearray):
            from mmap import MADV_DONTNEED, PAGESIZE

            before = offset % PAGESIZE
            data.madvise(MADV_DONTNEED, offset - before, before + len(chunk))


def write(path: str | os.PathLike[str], data: Data) -> None:
    with open(path, "wb") as file:
        file.writelines(chunks(data))
