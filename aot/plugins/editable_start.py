"""Serves an editable install's standalone modules where opkiln cannot compile their source.

This is copied into the install, and a `.pth` file runs it whenever Python starts.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class Finder:
    def __init__(self, modules: dict[str, str], sources: dict[str, int]) -> None:
        """Each module's file in this folder, and the CRC-32 of each source that the build ran."""
        self._modules, self._sources = modules, sources

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name not in self._modules or _can_compile():
            return None
        from importlib.util import spec_from_file_location

        for file, built in self._sources.items():
            if _checksum(file) != built:
                raise ImportError(
                    f"{file} has changed since {name} was built. Install the project again, or "
                    "install opkiln[compile] here so that edits take effect at once",
                    name=name,
                )
        file = os.path.join(os.path.dirname(__file__), self._modules[name])
        return spec_from_file_location(name, file)


def start(modules: dict[str, str], sources: dict[str, int]) -> None:
    sys.meta_path.insert(0, Finder(modules, sources))


def _can_compile() -> bool:
    from importlib.util import find_spec

    return all(map(find_spec, ["llvmlite", "opkiln", "opkiln.pytensor"]))


def _checksum(path: str) -> int | None:
    from zlib import crc32

    try:
        with open(path, "rb") as file:
            return crc32(file.read())
    except OSError:
        return None
