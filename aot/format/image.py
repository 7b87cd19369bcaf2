"""What the dynamic loader will make of a file, in a form that `strip` and `patchelf` leave alone.

Those tools drop sections, move the loader's tables, and add search paths and libraries.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from itertools import pairwise

from .elf import ALLOCATED, EXECUTABLE, NOBITS, PROGBITS, WRITABLE, Elf, Section, Segment
from .symbols import named_symbols

_LOAD, _DYNAMIC, _RELRO = 1, 2, 0x6474E552
_PAGE = 4096
_ENTRY = struct.Struct("<QQ")
_NEEDED = 1
#: Stored checksums cover this text, so it can never change.
_SYMBOL = "Symbol(name={!a}, kind={}, visibility={}, defined={}, address={})"
#: The tags of the dynamic table that tools may add or change: STRSZ, SONAME, RPATH and RUNPATH.
_EDITED = (10, 14, 15, 29)
#: And those that hold an address: PLTGOT, HASH, STRTAB, SYMTAB, RELA, JMPREL, GNU_HASH, VERSYM and
#: VERNEED.
_ADDRESSES = (3, 4, 5, 6, 7, 23, 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFE)


def parts(file: Elf) -> Iterator[tuple[str, bytes | memoryview]]:
    """Each loaded section, by name. Raises a ValueError if the loader would not find one."""
    loaded = {n: s for n, s in sorted(file.sections.items()) if s.flags & ALLOCATED and s.size}
    try:
        if not _is_mapped(file, loaded):
            raise ValueError
        for name, section in loaded.items():
            if section.type in (PROGBITS, NOBITS):  # Code reaches these by their distance from it.
                yield "", _ENTRY.pack(section.address, section.size)
            if name == ".dynamic":
                yield name, ascii(sorted(_entries(file, loaded))).encode()
            elif name == ".dynsym":
                rows = (_SYMBOL.format(*x) for x in named_symbols(file, name, ".dynstr"))
                yield name, f"[{', '.join(rows)}]".encode()
            elif name != ".dynstr" and section.type != NOBITS:
                yield name, file.content(name)
    except (KeyError, ValueError, struct.error):
        raise ValueError("it is damaged: its headers do not agree with its content") from None


def _entries(file: Elf, loaded: dict[str, Section]) -> Iterator[tuple[int, str]]:
    """The dynamic table. Of the libraries in it, only those count that the code was linked to."""
    tables = {section.address: name for name, section in loaded.items()}
    linked = list(_versioned_names(file))
    yield from ((0, name) for name in linked)
    for tag, value in _ENTRY.iter_unpack(file.content(".dynamic")):
        if not tag:
            return
        if tag == _NEEDED or tag in _EDITED[1:]:
            if (name := file.string(".dynstr", value)) in linked:
                yield tag, name
        elif tag not in _EDITED:
            yield tag, tables.get(value, "?") if tag in _ADDRESSES else str(value)
    raise ValueError


def _versioned_names(file: Elf) -> Iterator[str]:
    """The libraries that the code was linked to, each followed by the versions that it needs."""
    table = file.content(".gnu.version_r") if ".gnu.version_r" in file.sections else b""
    offset, step = 0, len(table)
    while step:
        name, first, step = struct.unpack_from("<4xIII", table, offset)
        yield file.string(".dynstr", name)
        version, more = offset, first
        while more:
            name, more = struct.unpack_from("<8xII", table, version := version + more)
            yield file.string(".dynstr", name)
        offset += step


def _is_mapped(file: Elf, loaded: dict[str, Section]) -> bool:
    loads = [segment for segment in file.segments if segment.type == _LOAD]
    dynamic = [segment.address for segment in file.segments if segment.type == _DYNAMIC]
    written = [s for name, s in loaded.items() if name in (".data", ".bss")]
    return (
        all(a.address + a.memory_size <= b.address for a, b in pairwise(loads))
        and all(x.file_size <= x.memory_size and not (x.address - x.offset) % _PAGE for x in loads)
        and all(any(_maps(load, section) for load in loads) for section in loaded.values())
        and dynamic == [loaded[".dynamic"].address]
        and all(_is_safe_relro(s, loads, written) for s in file.segments if s.type == _RELRO)
    )


def _maps(load: Segment, section: Section) -> bool:
    start = section.address - load.address
    needs = 4 | 2 * bool(section.flags & WRITABLE) | bool(section.flags & EXECUTABLE)
    if section.type == NOBITS:
        placed = load.file_size <= start <= load.memory_size - section.size
    else:
        placed = (
            0 <= start <= load.file_size - section.size and section.offset == load.offset + start
        )
    return placed and load.flags & needs == needs


def _is_safe_relro(relro: Segment, loads: list[Segment], written: list[Section]) -> bool:
    """The loader makes these pages read-only once it has relocated them."""
    end = (relro.address + relro.memory_size) // _PAGE * _PAGE
    return all(x.address >= end for x in written) and any(
        load.flags & 2
        and load.address <= relro.address
        and end < load.address + load.memory_size + _PAGE
        for load in loads
    )
