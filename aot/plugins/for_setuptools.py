"""setuptools calls this for every project that is built where opkiln is installed."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .metadata import Metadata
    from .project import Project


def finalize_options(distribution: Any) -> None:
    """A project's own `cmdclass` is read later and would drop ours, so we wait for that."""
    pyproject = Path(distribution.src_root or ".", "pyproject.toml")
    if not pyproject.is_file() or b"opkiln" not in pyproject.read_bytes():
        return
    parse_config_files = distribution.parse_config_files

    def parse_then_hook(*args: Any, **kwargs: Any) -> None:
        from ...ir.errors import BuildError
        from .project import read_project

        parse_config_files(*args, **kwargs)
        try:
            if project := read_project(pyproject):
                _hook(distribution, project)
        except BuildError as error:
            raise SystemExit(f"error: {error}") from None

    distribution.parse_config_files = parse_then_hook


def _hook(distribution: Any, project: Project) -> None:
    from ...ir.errors import BuildError
    from . import tags
    from .project import BUILD_FOLDER_VARIABLE

    if folder := os.environ.get(BUILD_FOLDER_VARIABLE):
        distribution.get_option_dict("build")["build_base"] = ("opkiln", folder)
    theirs, our_tag = distribution.get_command_class("build"), ("opkiln", project.system.wheel_tag)

    def run(command: Any) -> None:
        """An editable install runs only the sub-commands, and not this."""
        theirs.run(command)
        try:
            added = project.prebuild(tree := Path(command.build_lib), _metadata(distribution)).added
        except BuildError as error:
            raise SystemExit(f"error: {error}") from None
        if distribution.get_option_dict("bdist_wheel").get("plat_name") == our_tag:
            platform = tags.platform_tag(project.system, {*tree.rglob("*")}.difference(added))
            distribution.get_command_obj("bdist_wheel").plat_name = platform

    members: dict[str, Any] = {"run": run}
    if project.is_built_editable:
        distribution.cmdclass["opkiln_editable"] = _editable_command(project)
        members["sub_commands"] = [*theirs.sub_commands, ("opkiln_editable", None)]
    distribution.cmdclass["build"] = type("build", (theirs,), members)
    if not distribution.has_ext_modules():  # Otherwise the project's own extensions set the tags.
        distribution.has_ext_modules = lambda: True
        options = distribution.get_option_dict("bdist_wheel")
        options.setdefault("py_limited_api", ("opkiln", tags.PYTHON))
        options.setdefault("plat_name", our_tag)


def _editable_command(project: Project) -> type:
    from setuptools import Command

    from ...ir.errors import BuildError
    from .editable import write_editable

    class Editable(Command):  # type: ignore[misc]
        def initialize_options(self) -> None:
            self.editable_mode = False

        def finalize_options(self) -> None:
            pass

        def run(self) -> None:
            if not self.editable_mode:
                return
            build, files = self.get_finalized_command("build"), {}
            for command in map(self.get_finalized_command, build.get_sub_commands()):
                mapping: dict[str, str] = getattr(command, "get_output_mapping", dict)() or {}
                for built, source in mapping.items():
                    if Path(built).is_relative_to(build.build_lib):
                        files[str(Path(built).relative_to(build.build_lib))] = source
            site = Path(self.get_finalized_command("install").install_lib)
            try:
                write_editable(project, files, _metadata(self.distribution), site)
            except BuildError as error:
                raise SystemExit(f"error: {error}") from None

    return Editable


def _metadata(distribution: Any) -> Metadata:
    from io import StringIO

    from .metadata import Metadata

    distribution.metadata.write_pkg_file(core := StringIO())
    points = distribution.entry_points or {}
    if not isinstance(points, str):
        groups = ((g, [x] if isinstance(x, str) else map(str, x)) for g, x in points.items())
        points = "".join("\n".join([f"[{group}]", *lines, ""]) for group, lines in groups)
    return Metadata(distribution.get_name(), core.getvalue(), points)
