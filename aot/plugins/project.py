"""A project's `[tool.opkiln]` table, and the prebuilding that it asks for."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from ...ir.errors import BuildError
from ...ir.systems import SYSTEMS, System
from .. import settings
from ..building.targets import Targets, parse_targets
from ..format.files import remove
from .metadata import Metadata

#: By this, `opkiln wheels` replaces the system among a project's targets.
SYSTEM_VARIABLE = "_OPKILN_SYSTEM"
#: And by this it gives setuptools an empty folder, as its own keeps files that the source has lost.
BUILD_FOLDER_VARIABLE = "_OPKILN_BUILD_FOLDER"
#: Each key's type, and what to call that.
_KEYS = {
    "modules": (list, "a list of names"),
    "targets": (list, "a list of names"),
    "standalone": (bool, "true or false"),
}


class Prebuilt(NamedTuple):
    added: list[Path]
    #: The files that the build ran, as paths within the tree.
    run: list[str]


class Project(NamedTuple):
    pyproject: Path
    modules: list[str]
    targets: Targets
    standalone: bool

    @property
    def system(self) -> System:
        return SYSTEMS[self.targets.system]

    @property
    def is_built_editable(self) -> bool:
        """Other projects depend on opkiln, so an editable install leaves their ops to the cache."""
        return self.standalone and self.targets.system == parse_targets(["cpu"]).system

    def prebuild(self, tree: Path, metadata: Metadata) -> Prebuilt:
        """Add kernels to a tree that is laid out as it will be installed.

        The project's code runs in a process of its own.
        """
        self.remove_kernels(tree)
        before = {path: path.stat().st_mtime_ns for path in tree.rglob("*") if path.is_file()}
        command = [sys.executable, "-B", "-P", "-m", f"{__package__}.prebuild"]
        with metadata.installed_in(tree), tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
            report = Path(folder, "report")
            if subprocess.run([*command, self.pyproject, tree, report]).returncode:
                raise BuildError(
                    f"opkiln could not prebuild {', '.join(self.modules)}; the cause is above"
                )
            run = report.read_bytes()
        files = (path for path in sorted(tree.rglob("*")) if path.is_file())
        added = [path for path in files if before.get(path) != path.stat().st_mtime_ns]
        return Prebuilt(added, json.loads(run))

    def remove_kernels(self, tree: Path) -> None:
        """What an earlier build left would be imported instead, or be for another system."""
        suffixes = {x for s in SYSTEMS.values() for x in (s.format.suffix, s.module_suffix)}
        for module in self.modules:
            stem = tree.joinpath(*module.split("."))
            for suffix in suffixes:
                remove(stem.with_name(stem.name + suffix))
                if stem.is_dir():
                    remove(stem / f"__init__{suffix}")


@contextmanager
def staged(files: Mapping[str, str]) -> Iterator[Path]:
    """A temporary tree, with a copy of each file at the path that is its key."""
    with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        for path, source in files.items():
            (target := Path(folder, path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
        yield Path(folder)


def read_project(pyproject: Path) -> Project | None:
    """None if the project does not ask for opkiln."""
    if not pyproject.is_file():
        return None
    try:
        table = tomllib.loads(pyproject.read_text("utf-8-sig")).get("tool", {}).get("opkiln")
        return None if table is None else _checked(pyproject.resolve(), table)
    except ValueError as error:
        raise BuildError(f"[tool.opkiln] in {pyproject}: {error}") from None


def require_project(pyproject: Path) -> Project:
    if (project := read_project(pyproject)) is None:
        lack = "has no [tool.opkiln] table" if pyproject.is_file() else "does not exist"
        raise BuildError(f"{pyproject} {lack}")
    return project


def _checked(pyproject: Path, table: Any) -> Project:
    settings.require_gil(BuildError)
    if not isinstance(table, dict):
        raise ValueError("it must be a table")
    for key, value in table.items():
        if key not in _KEYS:
            raise ValueError(f"unknown key {key!r}; the keys are {', '.join(_KEYS)}")
        kind, noun = _KEYS[key]
        items = value if isinstance(value, list) else [""]
        if not (isinstance(value, kind) and items and all(isinstance(x, str) for x in items)):
            raise ValueError(f"{key} must be {noun}, got {value!r}")
    if "modules" not in table:
        raise ValueError('it needs modules, such as modules = ["mylib.kernels"]')
    # An accent has two spellings, and `import` looks for this one.
    modules = list(dict.fromkeys(normalize("NFKC", name).strip() for name in table["modules"]))
    for name in modules:
        if not all(part.isidentifier() for part in name.split(".")):
            raise ValueError(f"{name!r} is not the name of a module, such as mylib.kernels")
    targets = parse_targets(table.get("targets", ["cpu"]))
    if system := os.environ.get(SYSTEM_VARIABLE):
        targets = parse_targets([system, *["cuda"] * bool(targets.architectures)])
    return Project(pyproject, modules, targets, table.get("standalone", False))
