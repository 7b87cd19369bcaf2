"""What linking a DLL needs of COFF: an object file's symbols, and an archive of imports."""

from __future__ import annotations

import struct
from collections.abc import Iterator, Mapping

#: Code that imports data reads its address from a pointer with this prefix.
IMPORT_PREFIX = "__imp_"

_HEADER = struct.Struct("<8xII")
_SYMBOL = struct.Struct("<8sIh2xBB")
_IMPORT = struct.Struct("<HHHHIIHH")
_EXTERNAL, _CODE_BY_NAME = 2, 4


def external_symbols(code: bytes) -> Iterator[tuple[str, bool]]:
    """Each name, and whether the object defines it."""
    offset, count = _HEADER.unpack_from(code)
    strings = offset + count * _SYMBOL.size
    while offset < strings:
        name, value, section, storage, auxiliary = _SYMBOL.unpack_from(code, offset)
        offset += (1 + auxiliary) * _SYMBOL.size
        if storage == _EXTERNAL:
            if not name[0]:
                start = strings + int.from_bytes(name[4:], "little")
                name = code[start : code.index(0, start)]
            yield name.rstrip(b"\0").decode(), bool(section or value)  # A common one has a size.


def import_archive(machine: int, libraries: Mapping[str, str]) -> bytes:
    """A short import record for each symbol. It has no index, so the linker must take it whole."""
    parts = [b"!<arch>\n"]
    for symbol, library in libraries.items():
        names = f"{symbol}\0{library}\0".encode()
        record = _IMPORT.pack(0, 0xFFFF, 0, machine, 0, len(names), 0, _CODE_BY_NAME) + names
        header = f"{'import/':16}{0:<12}{0:<6}{0:<6}{644:<8}{len(record):<10}`\n"
        parts += [header.encode(), record, b"\n" * (len(record) % 2)]
    return b"".join(parts)
