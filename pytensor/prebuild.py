"""Builds the native runtime and the eager library. The install runs this, and so does `make build`.

    python -m opkiln.pytensor.prebuild [PACKAGE_ROOT]

With a folder, the files go under its `aot/` and `pytensor/`, and otherwise beside the source.
"""

from __future__ import annotations

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .. import aot
from ..aot import artifact, cache, compiler, settings
from ..aot.build import Job
from ..aot.sources import ops_in
from . import library, shards


def prebuild(root: Path | None = None) -> None:
    """Whatever the cache has is taken from there, so a second run takes about a second."""
    runtime = (root / "aot" if root else Path(aot.__path__[0])) / "libopkiln.abi3.so"
    folder = root / "pytensor" / "prebuilt" if root else Path(shards.FOLDER)
    _write(runtime, compiler.run("the native runtime", "runtime"))
    jobs = [Job(name, ops_in(name, ops).funcs) for name, ops in library.definitions().items()]
    paths = [folder / (job.name + artifact.SUFFIX) for job in jobs]
    with ThreadPoolExecutor(settings.usable_cores()) as pool:
        # The big shards are defined last, and should start first.
        for path, data in zip(paths[::-1], pool.map(Job.build, jobs[::-1]), strict=True):
            _write(path, data)
    for stale in set(folder.glob(f"*{artifact.SUFFIX}")) - set(paths):
        stale.unlink()


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_bytes() != data:
        cache.write_atomically(path, data)


if __name__ == "__main__":
    prebuild(*map(Path, sys.argv[1:]))
