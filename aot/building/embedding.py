"""Puts blobs in a library, as one read-only section that the system maps along with the code.

Code loads each blob's address from a pointer, so the section may be of any size and lie anywhere.
Only how it gets into the file depends on the format.
"""

from __future__ import annotations

import mmap
import re
import shutil
import struct
from collections.abc import Sequence
from pathlib import Path
from typing import IO, assert_never

from ...codegen.llvm import Module
from ...codegen.llvm.machine import object_code
from ...ir import blobs
from ...ir.errors import BuildError
from ...ir.systems import ElfFormat, MachOFormat, System
from ..format import artifact, elf, weights
from .linker import link

_CACHE_LINE, _HUGE_PAGE = 64, 2 << 20
#: The largest page of any system that we build for.
_PAGE = 64 << 10
#: More than the zeroed globals of any library take.
_BSS_BYTES = 16 << 20
_NOTE = ".note"
#: Mach-O has 32-bit offsets, and its linkers take some of them as signed.
_MACH_O_BYTES = 2_000_000_000


class Weights:
    """The blobs that some objects read, each once, and their places in the section."""

    def __init__(self, objects: Sequence[bytes], folder: blobs.Folder) -> None:
        """Every format keeps its symbols as C strings."""
        pattern = re.compile(rf"({blobs.NAME_PATTERN})\0".encode())
        named = {name.decode() for code in objects for name in pattern.findall(code)}
        self._folder, self.offsets, end = folder.path, dict[str, int](), 0
        for path in sorted(x for x in self._folder.iterdir() if x.name in named):
            self.offsets[path.name] = _rounded_up(end, _CACHE_LINE)
            end = self.offsets[path.name] + path.stat().st_size
        self.size = _rounded_up(end, weights.ROW_BYTES)

    def link(self, objects: Sequence[bytes], system: System, python: bool) -> Path:
        """The finished library, in the folder of the blobs, which it uses up."""
        library = self._folder / "library"
        match system.format:
            case ElfFormat():
                self._link_elf(objects, system, python, library)
            case MachOFormat():
                self._link_mach_o(objects, system, python, library)
            case other:
                assert_never(other)
        return library

    def _link_elf(
        self, objects: Sequence[bytes], system: System, python: bool, library: Path
    ) -> None:
        """A linker would copy the blobs in memory, and put them between code and its data.

        So it gets a note instead, which earns a section header and a program header. We make those
        describe the blobs, which follow all else in the file and in memory.
        """
        address = _rounded_up(2 * sum(map(len, objects)) + _BSS_BYTES, _HUGE_PAGE)
        module = Module(system)
        module.place_blobs("__ehdr_start", {x: address + n for x, n in self.offsets.items()})
        module.placeholder("weights", _NOTE + weights.SECTION, size=12, align=4)
        linked = bytearray(link([*objects, object_code(str(module))], system, python))
        offset = _rounded_up(len(linked), _HUGE_PAGE if self.size > 8 * _HUGE_PAGE else _PAGE)
        section = elf.Section(elf.PROGBITS, elf.ALLOCATED, address, offset, self.size)
        elf.Elf(linked).replace_note(_NOTE, weights.SECTION, section, _CACHE_LINE)
        with library.open("w+b") as file:
            file.write(linked)
            self._move_to(file, offset)
            artifact.seal_in_place(mmap.mmap(file.fileno(), 0))

    def _link_mach_o(
        self, objects: Sequence[bytes], system: System, python: bool, library: Path
    ) -> None:
        """The linker signs every page, so it must see the blobs: in an object file of their own."""
        if self.size > _MACH_O_BYTES:
            raise BuildError(
                f"the constants of a library for {system.name} may take {_MACH_O_BYTES:,} bytes, "
                f"and these take {self.size:,}"
            )
        pointers, empty = Module(system), Module(system)
        pointers.place_blobs("weights", self.offsets)
        section = system.format.section.format(name="weights")
        empty.placeholder("weights", section, size=_CACHE_LINE, align=_CACHE_LINE)
        code = bytearray(object_code(str(empty)))
        offset = _rounded_up(len(code), _CACHE_LINE)
        # In a `section_64`, the size and the offset follow two names and an address.
        struct.pack_into("<QI", code, code.index(b"__weights\0") + 40, self.size, offset)
        with (path := self._folder / "weights.o").open("wb") as file:
            file.write(code)
            self._move_to(file, offset)
        library.write_bytes(link([*objects, object_code(str(pointers)), path], system, python))

    def _move_to(self, file: IO[bytes], start: int) -> None:
        for name, offset in self.offsets.items():
            file.seek(start + offset)
            with (path := self._folder / name).open("rb") as blob:
                shutil.copyfileobj(blob, file, _HUGE_PAGE)
            path.unlink()
        file.truncate(start + self.size)


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
