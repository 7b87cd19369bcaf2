"""The artifact format: a shared object with a header and a JSON manifest in its `.opkiln` section.

`dlopen` of a damaged file kills the process or runs wrong code, so we verify it first. A file that
still has its size must match the checksum of all its bytes. `strip`, `patchelf` and signing
change the size, and after them all that the loader uses must match a checksum of its own.
"""

from __future__ import annotations

import json
import os
import stat
import struct
import sys
import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

from ...ir.errors import ArtifactError
from ...ir.systems import ElfFormat, PeFormat
from . import elf, files, weights
from .schema import oldest_runtime, parse_manifest

if TYPE_CHECKING:
    from .pe import Pe

#: The symbol that is exported at the start of the section.
SYMBOL = "opkiln"
SECTION = ElfFormat.section.format(name=SYMBOL)
#: Of those that this machine loads.
SUFFIX = PeFormat.suffix if sys.platform == "win32" else ElfFormat.suffix
#: Raised when artifacts change in a way that an older runtime would misread. Each artifact records
#: the oldest runtime that can load it, and a runtime loads every older artifact.
RUNTIME_VERSION = 3

_MAGIC = b"OPKILN\r\n"
_HEADER = struct.Struct("<8sIIIQ")


class _Header(NamedTuple):
    magic: bytes
    oldest_runtime: int
    content_checksum: int = 0
    file_checksum: int = 0
    file_size: int = 0


class Verified(NamedTuple):
    data: elf.Data
    manifest: dict[str, Any]
    #: The header's bytes, which identify this very build.
    header: bytes
    machine: int

    @property
    def oldest_runtime(self) -> int:
        return _Header(*_HEADER.unpack(self.header)).oldest_runtime

    @property
    def built_size(self) -> int:
        return _Header(*_HEADER.unpack(self.header)).file_size


def read(path: str | os.PathLike[str]) -> tuple[Verified, os.stat_result]:
    """And the status of that very file."""
    with files.open_to_read(path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode):  # A pipe or a device might never end.
            raise ArtifactError(f"cannot load {path}: it is not a regular file")
        return verify(files.content(file), str(path)), status


def section(manifest: dict[str, Any]) -> bytes:
    """The section's content before `seal` fills in the checksums."""
    text = json.dumps(manifest, separators=(",", ":"))
    return _HEADER.pack(*_Header(_MAGIC, oldest_runtime(manifest))) + text.encode()


def seal(linked: bytes) -> bytes:
    seal_in_place(data := bytearray(linked))
    return bytes(data)


def seal_in_place(data: elf.Data) -> None:
    file = _parsed(data)
    header = _Header(*_HEADER.unpack_from(file.content(SECTION)))._replace(file_size=len(data))
    header = header._replace(content_checksum=_content_checksum(file, header))
    header = header._replace(file_checksum=_file_checksum(file, header))
    _HEADER.pack_into(file.content(SECTION), 0, *header)


def verify(data: elf.Data, path: str) -> Verified:
    try:
        file = _parsed(data)
        content = bytes(file.content(SECTION)) if SECTION in file.sections else b""
        if len(content) < _HEADER.size or not content.startswith(_MAGIC):
            raise ValueError("it has no opkiln manifest, so `opkiln build` did not write it")
        header = _Header(*_HEADER.unpack_from(content))
        if header.oldest_runtime > RUNTIME_VERSION:
            raise ValueError(
                f"it needs runtime version {header.oldest_runtime}, and this opkiln has "
                f"{RUNTIME_VERSION}; upgrade opkiln"
            )
        if len(data) == header.file_size:
            intact = header.file_checksum == _file_checksum(file, header)
        else:
            intact = header.content_checksum == _content_checksum(file, header)
        if not intact:
            raise ValueError("it is damaged: its checksum does not match")
        manifest = parse_manifest(content[_HEADER.size :], header.oldest_runtime)
        return Verified(data, manifest, content[: _HEADER.size], file.machine)
    except ValueError as error:
        raise ArtifactError(f"cannot load {path}: {error}") from None


def _parsed(data: elf.Data) -> elf.Elf | Pe:
    """What is neither is refused as this machine's format."""
    if data[:4] == b"\x7fELF" or not (data[:2] == b"MZ" or sys.platform == "win32"):
        return elf.Elf(data)
    from .pe import Pe

    return Pe(data)


def _file_checksum(file: elf.Elf | Pe, header: _Header) -> int:
    blank = _HEADER.pack(*header._replace(file_checksum=0))
    stand_ins = {file.sections[SECTION].offset: (len(blank), blank)}
    if blobs := file.sections.get(weights.SECTION):
        stand_ins[blobs.offset] = blobs.size, weights.digest(file)
    data, done, checksum = memoryview(file.data), 0, 0
    for offset, (size, stand_in) in sorted(stand_ins.items()):
        checksum = zlib.crc32(stand_in, zlib.crc32(data[done:offset], checksum))
        done = offset + size
    return zlib.crc32(data[done:], checksum)


def _content_checksum(file: elf.Elf | Pe, header: _Header) -> int:
    from . import image

    checksum = zlib.crc32(_HEADER.pack(*header._replace(content_checksum=0, file_checksum=0)))
    for name, part in image.parts(file) if isinstance(file, elf.Elf) else file.parts():
        content = weights.digest(file) if name == weights.SECTION else part
        checksum = zlib.crc32(content[_HEADER.size if name == SECTION else 0 :], checksum)
    return checksum
