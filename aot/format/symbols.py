"""An ELF file's symbol tables, which loading an unchanged artifact never reads."""

from __future__ import annotations

import struct
from typing import NamedTuple

from .elf import Elf

_SYMBOL = struct.Struct("<IBBHQQ")


class ElfSymbol(NamedTuple):
    name: str
    kind: int
    visibility: int
    defined: bool
    address: int


def named_symbols(file: Elf, table: str, strings: str) -> list[ElfSymbol]:
    rows = _SYMBOL.iter_unpack(file.content(table))
    symbols = (
        ElfSymbol(file.string(strings, name), kind, visibility, bool(section), address)
        for name, kind, visibility, section, address, _ in rows
    )
    return [symbol for symbol in symbols if symbol.name]
