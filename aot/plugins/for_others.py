"""`opkiln build pyproject.toml`, for back ends that run commands, as Meson and CMake do."""

from __future__ import annotations

import re
import shutil
import tomllib
from collections.abc import Iterable
from pathlib import Path

from ...ir.errors import BuildError
from ..building.import_plan import source_file
from ..format.files import remove
from .metadata import Metadata
from .project import Project, require_project, staged


def prebuild_into(
    pyproject: Path, root: Path | None, output: Path, depfile: Path | None
) -> list[Path]:
    """Write the kernels of a project to `output`, laid out as they are installed."""
    project, folder = require_project(pyproject), pyproject.parent
    roots, first = [folder / root] if root else [folder / "src", folder], project.modules[0]
    if not (root := next((x for x in roots if source_file(x, first)), None)):
        raise BuildError(
            f"[tool.opkiln] names the module {first}, which is not in "
            f"{' or '.join(map(str, roots))}; --root names the folder that holds the packages"
        )
    files, written = _files(project, root), []
    with staged(files) as tree:
        added, run = project.prebuild(tree, _metadata(pyproject))
        project.remove_kernels(output)
        for path in added:
            written.append(target := output / path.relative_to(tree))
            target.parent.mkdir(parents=True, exist_ok=True)
            remove(target)  # Writing over a loaded library would crash its users.
            shutil.copy(path, target)
    if depfile:
        needs = [project.pyproject, *(Path(files[x]).absolute() for x in run if x in files)]
        made = output / written[0].relative_to(output).parts[0]
        depfile.write_text(f"{_for_make([made])}: {_for_make(needs)}\n", "utf-8", "surrogateescape")
    return written


def _files(project: Project, root: Path) -> dict[str, str]:
    """The modules and packages in `root`, which may also hold environments and build folders."""
    named = {module.partition(".")[0] for module in project.modules}
    packages = [x for x in root.iterdir() if x.name in named or (x / "__init__.py").is_file()]
    paths = [*root.glob("*.py"), *(path for package in packages for path in package.rglob("*"))]
    kept = (path for path in paths if path.is_file() and path.parent.name != "__pycache__")
    return {str(path.relative_to(root)): str(path) for path in kept}


def _metadata(pyproject: Path) -> Metadata:
    """Only the back end knows the rest, and a dynamic version."""
    table = tomllib.loads(pyproject.read_text("utf-8-sig")).get("project", {})
    name = str(table.get("name", "unknown"))
    version = f"Version: {table['version']}\n" if "version" in table else ""
    return Metadata(name, f"Metadata-Version: 2.1\nName: {name}\n{version}", "")


def _for_make(paths: Iterable[Path]) -> str:
    return " ".join(re.sub(r"([ #])", r"\\\1", str(path)).replace("$", "$$") for path in paths)
