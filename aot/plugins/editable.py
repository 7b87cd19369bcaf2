"""The files that let an editable install with `standalone = true` work without opkiln.

They go into the install and not beside the source, where they would hide every later edit.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from zlib import crc32

from .metadata import Metadata
from .project import Project, staged


def write_editable(
    project: Project, files: Mapping[str, str], metadata: Metadata, site: Path
) -> list[Path]:
    """`files` has the source of each path in a wheel. Gives what it adds to the folder `site`."""
    package = site / f"_opkiln_editable_{metadata.normalised_name}"
    package.mkdir(parents=True, exist_ok=True)
    suffix = project.system.module_suffix
    modules = {name: name + suffix for name in project.modules}
    with staged(files) as tree:
        run = project.prebuild(tree, metadata).run
        for name, file in modules.items():
            shutil.copy(tree / (name.replace(".", "/") + suffix), package / file)
        sources = {
            os.path.abspath(files[x]): crc32((tree / x).read_bytes()) for x in run if x in files
        }
    script = Path(__file__).with_name("editable_start.py").read_text("utf-8")
    (package / "__init__.py").write_text(f"{script}\n\nstart({modules!a}, {sources!a})\n", "utf-8")
    (starter := package.with_suffix(".pth")).write_text(f"import {package.name}\n", "utf-8")
    return [starter, *sorted(package.iterdir())]
