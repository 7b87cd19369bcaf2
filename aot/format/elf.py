"""Just enough of 64-bit little-endian ELF to check a file before the loader maps it."""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

if TYPE_CHECKING:
    from mmap import mmap

Data: TypeAlias = "bytes | bytearray | mmap"

PROGBITS, NOBITS = 1, 8
WRITABLE, ALLOCATED, EXECUTABLE = 1, 2, 4
_LOAD, _NOTE, _READABLE = 1, 4, 4

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("<IIQQ8xQQ8x")
_WHOLE_SEGMENT = struct.Struct("<IIQQQQQQ")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_DAMAGED = "it is truncated or damaged"


class Section(NamedTuple):
    type: int
    flags: int
    address: int
    offset: int
    size: int


class Segment(NamedTuple):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int


class Elf:
    """Raises a ValueError that gives the cause if `data` is not a whole ELF file."""

    def __init__(self, data: Data) -> None:
        self.data = data
        if data[:6] != b"\x7fELF\x02\x01":
            raise ValueError("it is not a 64-bit ELF shared object")
        try:
            header = _HEADER.unpack_from(data)
            self.machine: int = header[2]
            self.segments = [Segment(*row) for row in self._table(_SEGMENT, header[5], header[10])]
            rows = self._table(_SECTION, header[6], header[12])
            names = rows[header[13]][4]
            self.sections = {self._string(names + row[0]): Section(*row[1:6]) for row in rows}
            ends = [segment.offset + segment.file_size for segment in self.segments]
            ends += [s.offset + s.size for s in self.sections.values() if s.type != NOBITS]
            whole = max(ends) <= len(data)
        except (struct.error, IndexError, OverflowError, ValueError):
            whole = False
        if not whole:
            raise ValueError(_DAMAGED)

    def content(self, name: str) -> memoryview:
        section = self.sections[name]
        return memoryview(self.data)[section.offset : section.offset + section.size]

    def string(self, table: str, offset: int) -> str:
        if offset >= self.sections[table].size:
            raise ValueError(_DAMAGED)
        return self._string(self.sections[table].offset + offset)

    def replace_note(self, prefix: str, name: str, section: Section, align: int) -> None:
        """Give the headers of the note `prefix + name` to a read-only section above all others.

        Its name is `name`, and it is a segment of its own.
        """
        assert isinstance(self.data, bytearray)
        header = _HEADER.unpack_from(self.data)
        rows = self._table(_SECTION, header[6], header[12])
        names = [self._string(rows[header[13]][4] + row[0]) for row in rows]
        n = names.index(prefix + name)
        row = rows[n][0] + len(prefix), *section, 0, 0, align, 0
        _SECTION.pack_into(self.data, header[6] + n * _SECTION.size, *row)
        segments = self._table(_WHOLE_SEGMENT, header[5], header[10])
        segments.remove(next(x for x in segments if x[0] == _NOTE))
        last = max(n for n, x in enumerate(segments) if x[0] == _LOAD)
        *_, address, offset, size = section
        load = _LOAD, _READABLE, offset, address, address, size, size, segments[last][-1]
        segments.insert(last + 1, load)
        for n, segment in enumerate(segments):
            _WHOLE_SEGMENT.pack_into(self.data, header[5] + n * _WHOLE_SEGMENT.size, *segment)

    def _table(self, row: struct.Struct, offset: int, count: int) -> list[tuple[int, ...]]:
        return [row.unpack_from(self.data, offset + n * row.size) for n in range(count)]

    def _string(self, offset: int) -> str:
        if (end := self.data.find(b"\0", offset)) < 0:
            raise ValueError(_DAMAGED)
        return self.data[offset:end].decode("latin-1")
