"""Imports a project's modules from its build tree, and writes each one's kernels beside it."""

from __future__ import annotations

import importlib
import os
import sys
from pathlib import Path

from ..building.outputs import write_outputs
from ..building.sources import importing_from, ops_in
from ..cli import reporting_errors
from ..installed import digest
from .fingerprints import Recorder
from .project import Project, read_project
from .watch import Watch


def prebuild(project: Project, tree: Path) -> None:
    watch = Watch()
    with importing_from(tree), watch.environment():
        files = {name: _file_of(name, tree) for name in project.modules}
        modules = {name: importlib.import_module(name) for name in project.modules}
        # A standalone module replaces its source, so its ops have no functions to differ from.
        recorders = {n: Recorder(m, watch) for n, m in modules.items() if not project.standalone}
        for recorder in recorders.values():
            recorder.record()
        with watch.instances({kind for r in recorders.values() for kind in r.classes}):
            found = [ops_in(name, vars(module)) for name, module in modules.items()]
        for recorder in recorders.values():
            recorder.record()
    paths = (getattr(module, "__file__", None) for module in list(sys.modules.values()))
    imported = sorted({Path(path) for path in paths if path and Path(path).is_relative_to(tree)})
    for source in found:
        file = files[source.name]
        if not source.funcs:
            raise ValueError(
                f"{source.name} defines no ops; decorate a top-level function with @pt.op"
            )
        if project.standalone and file.stem == "__init__":
            raise ValueError(f"{source.name} is a package; a standalone module must be one file")
        # Extension modules are left out, as tools that repair wheels rewrite them.
        sources = {
            os.path.relpath(p, file.parent): digest(p) for p in imported if p.suffix == ".py"
        }
        write_outputs(
            source,
            file.parent,
            file.stem,
            project.targets,
            standalone=project.standalone,
            sources=sources,
            fingerprints=recorders[source.name].as_json() if recorders else None,
        )


def _file_of(module: str, tree: Path) -> Path:
    stem = tree.joinpath(*module.split("."))
    for file in (stem / "__init__.py", stem.with_name(f"{stem.name}.py")):
        if file.is_file():
            return file
    raise FileNotFoundError(f"[tool.opkiln] names the module {module}, which is not in the wheel")


def _main(pyproject: str, tree: str) -> None:
    if project := read_project(Path(pyproject)):
        prebuild(project, Path(tree).resolve())


if __name__ == "__main__":
    sys.exit(reporting_errors(_main, *sys.argv[1:]))
