"""Loads an artifact, once it has been verified."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from ..ir.errors import ArtifactError
from . import artifact, elf, settings
from .calls import CompiledOp, Tensors

#: The builds loaded from each path, oldest first. None is ever unloaded.
_builds: dict[str, list[bytes]] = {}


class Library:
    """One loaded artifact."""

    def __init__(self, path: str) -> None:
        self.path = path = os.path.abspath(path)
        with open(path, "rb") as file:
            self.manifest, header, machine = artifact.verify(file.read(), path)
        if machine != elf.MACHINES.get(here := settings.system()):
            raise ArtifactError(
                f"cannot load {path}: it was built for another kind of processor than {here}"
            )
        # The dynamic loader answers a path that it knows with the old library, even if the file
        # has been replaced. So each new build gets a new spelling of the path.
        builds = _builds.setdefault(path, [])
        if header not in builds:
            builds.append(header)
        folder, name = os.path.split(path)
        try:
            self._handle = ctypes.CDLL(f"{folder}/{'./' * builds.index(header)}{name}")
        except OSError as error:
            raise ArtifactError(f"cannot load {path}: {error}") from None
        if ctypes.string_at(self.address(artifact.SECTION.lstrip(".")), len(header)) != header:
            builds[builds.index(header)] = b""
            raise ArtifactError(f"cannot load {path}: it was replaced while it was being loaded")

    def address(self, symbol: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._handle, symbol))

    def op(self, name: str, tensors: Tensors) -> CompiledOp:
        return CompiledOp(name, self.manifest["ops"][name], self.address, tensors)


class Kernels:
    """The ops of one artifact, as attributes."""

    def __init__(self, library: Library, tensors: Tensors) -> None:
        self.__library, self.__tensors = library, tensors

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Kernels_"):  # `copy` makes an instance without calling `__init__`.
            raise AttributeError(name)
        if name not in self.__library.manifest["ops"]:
            raise AttributeError(f"{self!r} has no op {name!r}")
        return vars(self).setdefault(name, self.__library.op(name, self.__tensors))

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
