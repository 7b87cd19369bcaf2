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
    if os.fstat(file.fileno()).st_size <= _MAX_READ_BYTES:
        return file.read()
    import mmap

    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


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
