"""The build hook that `[tool.hatch.build.targets.wheel.hooks.opkiln]` names."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from ...ir.errors import BuildError
from . import tags
from .editable import write_editable
from .metadata import Metadata
from .project import read_project, staged


class Hook(BuildHookInterface):  # type: ignore[misc]
    PLUGIN_NAME = "opkiln"
    _staging: ExitStack | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (project := read_project(Path(self.root, "pyproject.toml"))) is None:
            raise BuildError("the opkiln build hook needs a [tool.opkiln] table in pyproject.toml")
        if self.target_name != "wheel" or (version == "editable" and not project.is_built_editable):
            return
        included = self.build_config.builder.recurse_included_files()
        files = {file.distribution_path: file.path for file in included}
        metadata = Metadata(
            self.metadata.core.name,
            self.build_config.core_metadata_constructor(self.metadata),
            self.build_config.builder.construct_entry_points_file(),
        )
        self._staging = ExitStack()
        if version == "editable":
            tree = self._staging.enter_context(staged({}))
            added = write_editable(project, files, metadata, tree)
        else:
            tree = self._staging.enter_context(staged(files))
            added = project.prebuild(tree, metadata).added
        hooked = (Path(self.root, path) for path in build_data["force_include"])
        others = [
            *map(Path, files.values()),
            *(x for top in hooked for x in (top, *top.rglob("*"))),
        ]
        platform = tags.platform_tag(project.system, others)
        build_data["force_include"] |= {str(path): str(path.relative_to(tree)) for path in added}
        build_data["pure_python"] = False
        if not build_data.get("infer_tag"):
            build_data.setdefault("tag", f"{tags.PYTHON}-{tags.ABI}-{platform}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._staging:
            self._staging.close()


def _register() -> type[Hook]:
    return Hook


hatch_register_build_hook = hookimpl(_register)
