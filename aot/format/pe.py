"""Just enough of Windows' PE32+ to check a DLL before the loader maps it."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

from .elf import Data

_START = struct.Struct("<60xI")
#: The signature, the COFF header, and the first field of the optional one.
_HEADER = struct.Struct("<4sHH12xH2xH")
_SECTION = struct.Struct("<8sI4xII16x")
#: From the signature: the optional header, its checksum, and the entry for a certificate.
_OPTIONAL, _CHECKSUM, _CERTIFICATE = 24, slice(88, 92), slice(168, 176)
_PE32_PLUS = 0x20B


class Section(NamedTuple):
    offset: int
    size: int


class Pe:
    """Raises a ValueError that gives the cause if `data` is not a whole DLL."""

    def __init__(self, data: Data) -> None:
        self.data, self.sections = data, dict[str, Section]()
        if data[:2] != b"MZ":
            raise ValueError("it is not a DLL")
        try:
            (start,) = _START.unpack_from(data)
            signature, machine, count, optional_size, kind = _HEADER.unpack_from(data, start)
            table = start + _OPTIONAL + optional_size
            whole = (signature, kind) == (b"PE\0\0", _PE32_PLUS)
            for n in range(count):
                name, size, stored, offset = _SECTION.unpack_from(data, table + n * _SECTION.size)
                whole &= offset + stored <= len(data)
                name = name.rstrip(b"\0").decode("latin-1")
                self.sections[name] = Section(offset, min(size, stored))
        except struct.error:
            whole = False
        if not whole:
            raise ValueError("it is truncated or damaged")
        self.machine: int = machine
        self._headers = slice(start, table + count * _SECTION.size)

    def content(self, name: str) -> memoryview:
        offset, size = self.sections[name]
        return memoryview(self.data)[offset : offset + size]

    def parts(self) -> Iterator[tuple[str, bytes | memoryview]]:
        """All that the loader uses, less the two fields that signing the file changes."""
        headers = bytearray(self.data[self._headers])
        del headers[_CERTIFICATE], headers[_CHECKSUM]
        yield "", bytes(headers)
        yield from ((name, self.content(name)) for name in self.sections)
