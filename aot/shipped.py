"""Decides whether an op is the one that a wheel's artifact was built from."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .interface import signatures_of
from .loader import Library
from .provenance import digests
from .provenance.fingerprint import MEMO, OPEN, Walk, is_written, place_of, root_of
from .provenance.reads import Read, fixed_globals, reads_of


def shipped_at(path: str) -> Shipped | None:
    """It is loaded again only once the file has changed."""
    return _loaded(path, version) if (version := _version_of(path)) else None


class Shipped:
    """An artifact that lies beside a module. One from `opkiln build` has no sources, and no ops."""

    def __init__(self, path: str) -> None:
        self.library, self.folder = Library(path), os.path.dirname(path)
        self.sources: Mapping[str, str] = self.library.manifest["sources"]
        self._code: dict[str, CodeType] = {}

    def has(self, name: str) -> bool:
        return bool(self.sources) and name in self.library.manifest["ops"]

    def difference(self, module: ModuleType, name: str) -> str | None:
        """What has changed since the build. An absent file, as when frozen, is trusted."""
        for file, built in self.sources.items():
            path = os.path.join(self.folder, file)
            if (version := _version_of(path)) and _digest(path, version) != built:
                return f"{file} has changed"
        op, manifest = vars(module)[name], self.library.manifest
        if op.__opkiln_definition__()[1] != signatures_of(manifest["ops"][name]["overloads"]):
            return f"the signature of {name} has changed"
        walk = (_Check if manifest.get("fingerprints") else _SourceCheck)(self, root_of(module))
        walk.names = (manifest.get("fingerprints") or {}).get("names", {}).get(name, walk.names)
        for label, text in walk.facts(f"{walk.file_of(vars(module))}:{name}", op):
            if not walk.accepts(label, text):
                return f"{label.partition('@')[0].replace('.__wrapped__', '')} has changed"
        return None

    def code(self, file: str, namespace: Mapping[str, Any]) -> CodeType | None:
        """What this interpreter makes of the source that was built."""
        if file not in self._code:
            path = os.path.join(self.folder, file)
            if getattr(sys, "frozen", False) or not os.path.exists(path):
                with suppress(AttributeError, ImportError, KeyError, OSError):
                    spec = namespace["__spec__"]
                    self._code[file] = spec.loader.get_code(spec.name)
            elif digests.of_bytes(source := _read(path)) == self.sources[file]:
                self._code[file] = _compiled(path, source, namespace.get("__cached__"))
            else:  # It has only just changed, and no function counts as being in it.
                return compile("", path, "exec")
        return self._code.get(file)


class _Check(Walk):
    """Compares with the fingerprints in the manifest."""

    def __init__(self, shipped: Shipped, root: str) -> None:
        super().__init__(shipped.folder, root)
        self._shipped = shipped
        self._built = shipped.library.manifest.get("fingerprints") or {"values": {}}

    def is_source(self, file: str) -> bool:
        return file in self._shipped.sources

    def reads(self, key: str, function: FunctionType) -> Iterable[Read]:
        reads: Iterable[Read] = self._built["reads"].get(key, ())
        return reads

    def is_memo(self, label: str, x: dict[Any, Any]) -> bool:
        return MEMO in self._built["values"].get(label, ())

    def counts(self, entry: str) -> bool:
        return entry in self._built["values"]

    def module_code(self, file: str, function: FunctionType) -> CodeType | None:
        return self._shipped.code(file, function.__globals__)

    def accepts(self, label: str, text: str) -> bool:
        if built := self._built["values"].get(label):
            if text.startswith(OPEN):  # Tracing may add more than were there before it.
                return set(built[0].split()) <= set(text.split())
            return any(digests.alike(known, text) for known in built)
        return f"@{sys.implementation.cache_tag}-" in label  # The bytecode of another interpreter.


class _SourceCheck(_Check):
    """For an artifact with no fingerprints, where only the source says what was built.

    It shows what each function is, and the value of a global that is bound once, to a constant.
    """

    def __init__(self, shipped: Shipped, root: str) -> None:
        super().__init__(shipped, root)
        self._expected: dict[str, Any] = {}
        self._modules: dict[str, CodeType] = {}
        self._is_edited = False

    def reads(self, key: str, function: FunctionType) -> Iterable[Read]:
        return [read for read in reads_of(function.__code__) if read[0][0] != "import"]

    def counts(self, entry: str) -> bool:
        return True

    def module_code(self, file: str, function: FunctionType) -> CodeType | None:
        module = super().module_code(file, function)
        if module and file not in self._modules:
            self._modules[file] = module
            self._expected |= {f"{file}:{n}": x for n, x in fixed_globals(module).items()}
        if module and is_written(function) and not place_of(function.__code__, module):
            self._is_edited = True
        return module

    def accepts(self, label: str, text: str) -> bool:
        if self._is_edited or label not in self._expected or text.startswith(("is ", "unbound")):
            return not self._is_edited
        (file, _, name), built = label.rpartition(":"), self._expected[label]
        if isinstance(built, CodeType):
            is_same = text == f"{file}:{place_of(built, self._modules[file])}"
        else:
            is_same = text == digests.of_data(built, self.roots)
        return is_same or self._may_set(name, file)

    def _may_set(self, name: str, owner: str) -> bool:
        """Whether another of the project's files may have set it before the build traced."""
        others = (os.path.join(self.folder, x) for x in self._shipped.sources if x != owner)
        spellings = [f"{mark}{name}".encode() for mark in ".'\""]
        return any(
            not os.path.exists(path) or any(map(_read(path).__contains__, spellings))
            for path in others
        )


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _version_of(path: str) -> tuple[int, ...] | None:
    """Changes when the file does. None if there is none."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


@cache
def _loaded(path: str, version: object) -> Shipped:
    return Shipped(path)


@cache
def _digest(path: str, version: object) -> str:
    return digests.of_bytes(_read(path))


def _compiled(path: str, source: bytes, cached: str | None) -> CodeType:
    """Python's cache is quicker, but misses an edit made in the second in which it was written."""
    with suppress(OSError):
        is_newer = cached and os.stat(cached).st_mtime_ns > os.stat(path).st_mtime_ns
        if is_newer and (code := SourceFileLoader("module", path).get_code("module")):
            return code
    with warnings.catch_warnings(action="ignore"):
        return compile(source, path, "exec", dont_inherit=True)
