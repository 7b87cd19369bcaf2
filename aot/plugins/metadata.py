"""Lets a project read its own `importlib.metadata` while the build imports it."""

from __future__ import annotations

import csv
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple


class Metadata(NamedTuple):
    name: str
    #: The texts of `METADATA` and `entry_points.txt`.
    core: str
    entry_points: str

    @property
    def normalised_name(self) -> str:
        return re.sub(r"[^A-Za-z0-9]+", "_", self.name).lower()

    @contextmanager
    def installed_in(self, tree: Path) -> Iterator[None]:
        """The folder's name has no version, so any later build removes one that a crash left."""
        folder = tree / f"{self.normalised_name}.dist-info"
        files = [
            path.relative_to(tree).as_posix() for path in sorted(tree.rglob("*")) if path.is_file()
        ]
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / "METADATA").write_text(self.core, "utf-8")
            (folder / "entry_points.txt").write_text(self.entry_points, "utf-8")
            with open(folder / "RECORD", "w", encoding="utf-8", errors="replace") as record:
                csv.writer(record, lineterminator="\n").writerows((file, "", "") for file in files)
            yield
        finally:
            shutil.rmtree(folder)
