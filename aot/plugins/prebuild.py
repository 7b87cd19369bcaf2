"""Imports a project's modules from its build tree, and writes each one's kernels beside it."""

from __future__ import annotations

import importlib
import json
import os
import sys
from pathlib import Path

from ..building.import_plan import source_file
from ..building.importing import importing_from, importing_only, is_unrun
from ..building.outputs import write_outputs
from ..building.reporting import reporting_errors
from ..building.sources import ops_in
from ..installed import digest
from ..provenance.values import relative
from .fingerprints import Recorder
from .project import Project, read_project
from .watch import Watch


def prebuild(project: Project, tree: Path) -> list[str]:
    """Gives the files of the tree that it ran."""
    watch = Watch()
    with importing_from(tree), importing_only(tree, project.modules), watch.environment():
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
    paths = ((getattr(module, "__file__", None), module) for module in list(sys.modules.values()))
    ours = {
        Path(path): module for path, module in paths if path and Path(path).is_relative_to(tree)
    }
    imported = sorted(ours)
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
            relative(str(p), str(file.parent)): digest(p) for p in imported if p.suffix == ".py"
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
    return [str(path.relative_to(tree)) for path in imported if not is_unrun(ours[path])]


def _file_of(module: str, tree: Path) -> Path:
    if file := source_file(tree, module):
        return file
    raise FileNotFoundError(f"[tool.opkiln] names the module {module}, which is not in the wheel")


def _main(pyproject: str, tree: str, report: str = os.devnull) -> None:
    if project := read_project(Path(pyproject)):
        Path(report).write_text(json.dumps(prebuild(project, Path(tree).resolve())))


if __name__ == "__main__":
    sys.exit(reporting_errors(_main, *sys.argv[1:]))
