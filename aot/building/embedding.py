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
from ...ir.systems import ElfFormat, MachOFormat, PeFormat, System
from ..format import artifact, elf, weights
from .linker import link

_CACHE_LINE, _HUGE_PAGE = 64, 2 << 20
#: The largest page of any system that we build for.
_PAGE = 64 << 10
#: More than the zeroed globals of any library take.
_BSS_BYTES = 16 << 20
_NOTE = ".note"
#: PE and Mach-O have 32-bit offsets, and their linkers and loaders take some of them as signed.
_MOST_LINKED_BYTES = 2_000_000_000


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

    def link(self, objects: Sequence[bytes], system: System, python: bool, name: str) -> Path:
        """The finished library, in the folder of the blobs, which it uses up."""
        library = self._folder / "library"
        match system.format:
            case ElfFormat():
                self._link_elf(objects, system, python, library)
            case PeFormat():
                # In a section's header, the size and the offset follow a name and two other words.
                ours = self._objects(system, fields="<II", distance=16)
                library.write_bytes(link([*objects, *ours], system, python))
                with library.open("r+b") as file:
                    _seal(file)
            case MachOFormat():
                # In a `section_64`, they follow two names and an address.
                ours = self._objects(system, fields="<QI", distance=40)
                library.write_bytes(link([*objects, *ours], system, python, name))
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
            _seal(file)

    def _objects(self, system: System, fields: str, distance: int) -> tuple[bytes, Path]:
        """The pointers and the blobs, for a linker that must see them, as to sign each page.

        `fields` are a section's size and offset, which lie at `distance` from its name.
        """
        if self.size > _MOST_LINKED_BYTES:
            raise BuildError(
                f"the constants of a library for {system.name} may take {_MOST_LINKED_BYTES:,} "
                f"bytes, and these take {self.size:,}"
            )
        pointers, empty = Module(system), Module(system)
        pointers.place_blobs("weights", self.offsets)
        section = system.format.section.format(name="weights")
        empty.placeholder("weights", section, size=_CACHE_LINE, align=_CACHE_LINE)
        code = bytearray(object_code(str(empty)))
        offset = _rounded_up(len(code), _CACHE_LINE)
        header = code.index(section.rpartition(",")[2].encode())
        struct.pack_into(fields, code, header + distance, self.size, offset)
        with (path := self._folder / "weights.o").open("wb") as file:
            file.write(code)
            self._move_to(file, offset)
        return object_code(str(pointers)), path

    def _move_to(self, file: IO[bytes], start: int) -> None:
        for name, offset in self.offsets.items():
            file.seek(start + offset)
            with (path := self._folder / name).open("rb") as blob:
                shutil.copyfileobj(blob, file, _HUGE_PAGE)
            path.unlink()
        file.truncate(start + self.size)


def _seal(file: IO[bytes]) -> None:
    artifact.seal_in_place(mmap.mmap(file.fileno(), 0))


def _rounded_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit
