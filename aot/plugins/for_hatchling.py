"""The build hook that `[tool.hatch.build.targets.wheel.hooks.opkiln]` names."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from hatchling.plugin import hookimpl

from ...ir.errors import BuildError
from .metadata import Metadata
from .project import read_project


class Hook(BuildHookInterface):  # type: ignore[misc]
    PLUGIN_NAME = "opkiln"
    _staging: tempfile.TemporaryDirectory[str] | None = None

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if (project := read_project(Path(self.root, "pyproject.toml"))) is None:
            raise BuildError("the opkiln build hook needs a [tool.opkiln] table in pyproject.toml")
        if self.target_name != "wheel" or version == "editable":
            return
        self._staging = tempfile.TemporaryDirectory(prefix="opkiln-")
        tree = Path(self._staging.name)
        for file in self.build_config.builder.recurse_included_files():
            (tree / file.distribution_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file.path, tree / file.distribution_path)
        metadata = Metadata(
            self.metadata.core.name,
            self.build_config.core_metadata_constructor(self.metadata),
            self.build_config.builder.construct_entry_points_file(),
        )
        for path in project.prebuild(tree, metadata):
            build_data["force_include"][str(path)] = str(path.relative_to(tree))
        build_data["pure_python"] = False
        if not build_data.get("infer_tag"):
            build_data.setdefault("tag", f"cp311-abi3-{project.system.wheel_tag}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        if self._staging:
            self._staging.cleanup()


def _register() -> type[Hook]:
    return Hook


hatch_register_build_hook = hookimpl(_register)
