"""Loads an artifact, once it has been verified."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from ..ir.errors import ArtifactError
from ..ir.systems import SYSTEMS, ElfFormat, PeFormat
from . import settings
from .format import artifact, elf, files

if TYPE_CHECKING:
    from .calls import CompiledOp, Tensors

#: The builds loaded from each path, oldest first. None is ever unloaded.
_builds: dict[str, list[bytes]] = {}
#: The libraries that were loaded from bytes, by their headers and keys.
_copies: dict[tuple[bytes, str], Library] = {}


class Library:
    """One loaded artifact."""

    def __init__(self, path: str, verified: artifact.Verified | None = None) -> None:
        """`verified` is the file's content, if that has just been read or written."""
        self.path = path = os.path.abspath(path)
        self._verified = _for_this_machine(verified or artifact.read(path)[0], path)
        self.manifest, header = self._verified.manifest, self._verified.header
        if header not in (builds := _builds.setdefault(os.path.normcase(path), [])):
            builds.append(header)
        try:
            self._handle: ctypes.CDLL = self._open(builds.index(header))
        except (OSError, UnicodeError) as error:  # ctypes takes the loader's message for UTF-8.
            files.require_room(len(self._verified.data), path)
            raise ArtifactError(f"cannot load {path}: {error}") from None
        if ctypes.string_at(self.address(artifact.SYMBOL), len(header)) != header:
            builds[builds.index(header)] = b""
            raise ArtifactError(f"cannot load {path}: it was replaced while it was being loaded")

    def _open(self, build: int) -> ctypes.CDLL:
        """The system answers a path that it knows with the old library, even if the file has been
        replaced. So each `build` gets a spelling of its own, with its number in dots and slashes.
        """
        if sys.platform == "win32":  # It sees through those.
            copy = build and Library.from_bytes(self._verified.data, self.path)
            return copy._handle if copy else ctypes.CDLL(self.path)
        bits = f"{build:b}".lstrip("0")
        folder, name = os.path.split(self.path)
        return ctypes.CDLL(f"{folder}/{''.join('./' if x == '1' else '/' for x in bits)}{name}")

    @staticmethod
    def from_bytes(data: elf.Data, what: str) -> Library:
        """Load a private copy, once for each process. `what` stands for its path in messages."""
        verified = _for_this_machine(artifact.verify(data, what), what)
        if (build := (verified.header, str(verified.manifest.get("key")))) not in _copies:
            library = _load_copy(data, what)
            library.path = what
            _copies.setdefault(build, library)
        return _copies[build]

    @property
    def data(self) -> bytes:
        """The loaded build, even if its file has since been replaced or removed."""
        return bytes(self._verified.data)

    def address(self, symbol: str) -> int:
        try:
            return ctypes.addressof(ctypes.c_char.in_dll(self._handle, symbol))
        except ValueError:
            raise ArtifactError(f"cannot load {self.path}: it has no symbol {symbol}") from None

    def op(self, name: str, tensors: Tensors) -> CompiledOp:
        from .calls import LoadedOp  # Eager elementwise ops need only addresses.

        return LoadedOp(self, name, tensors)

    def token(self, name: str) -> object:
        """Equal for two ops only if they are the same code."""
        return self.manifest.get("key") or self.data, name


def _for_this_machine(verified: artifact.Verified, path: str) -> artifact.Verified:
    here, there = settings.system(), verified.manifest["system"]
    if there != here and there.partition("-")[0] == here.partition("-")[0]:
        raise ArtifactError(f"cannot load {path}: it was built for {there}, and this is {here}")
    system = SYSTEMS.get(here)
    match system and system.format:
        case ElfFormat(machine=verified.machine) | PeFormat(machine=verified.machine):
            return verified
    raise ArtifactError(
        f"cannot load {path}: it was built for another kind of processor than {here}"
    )


def _load_copy(data: elf.Data, what: str) -> Library:
    """From a temporary file. Linux uses memory where the disk is full, read-only or `noexec`."""
    import tempfile

    if sys.platform == "win32":
        from .format import windows

        try:
            files.write(path := windows.path_for_copy(), data)
        except OSError as error:
            raise ArtifactError(f"cannot load {what} from the temporary folder: {error}") from None
        return Library(path)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        files.write(path := os.path.join(folder, "copy" + artifact.SUFFIX), data)
        return Library(path)
    try:
        with open(os.memfd_create("opkiln"), "wb") as file:
            file.writelines(files.chunks(data))
            file.flush()
            # Others load from /proc/self/fd too, and the dynamic loader would confuse us with them.
            return Library(f"/proc/thread-self/fd/{file.fileno()}")
    except OSError as error:
        raise ArtifactError(
            f"cannot load {what} from the temporary folder, nor from memory: {error}"
        ) from None


class Kernels:
    """The ops of one artifact, as attributes."""

    def __init__(self, library: Library, tensors: Tensors) -> None:
        self.__library, self.__tensors = library, tensors

    def __getattr__(self, name: str) -> Any:
        if name not in self.__library.manifest["ops"]:
            raise AttributeError(f"{self!r} has no op {name!r}")
        return vars(self).setdefault(name, self.__library.op(name, self.__tensors))

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__tensors.reduce(self.__library, None)

    def __dir__(self) -> list[str]:
        return list(self.__library.manifest["ops"])

    def __repr__(self) -> str:
        return f"<opkiln kernels {', '.join(dir(self))} from {self.__library.path}>"


def load(path: str | os.PathLike[str], tensors: Tensors) -> Kernels:
    path = os.fsdecode(path)
    if os.path.isdir(path):
        found = sorted(name for name in os.listdir(path) if name.endswith(artifact.SUFFIX))
        if not found:
            raise FileNotFoundError(f"{path} holds no *{artifact.SUFFIX} file from `opkiln build`")
        if len(found) > 1:
            raise ValueError(f"{path} holds several artifacts; name one of {', '.join(found)}")
        path = os.path.join(path, found[0])
    return Kernels(Library(path), tensors)
