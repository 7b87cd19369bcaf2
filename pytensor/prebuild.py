"""Builds the native runtime and the eager library. The install runs this, and so does `make build`.

    python -m opkiln.pytensor.prebuild [PACKAGE_ROOT]

With a folder, the files go under its `aot/` and `pytensor/`, and otherwise beside the source.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from .. import aot
from ..aot.building import cache, compiler, progress
from ..aot.building.build import Job
from ..aot.building.sources import ops_in
from ..aot.building.targets import Targets, parse_targets
from ..aot.format import files
from ..ir.systems import SYSTEMS
from .eager import library, shards


def prebuild(root: Path | None = None) -> None:
    """Whatever the cache has is taken from there, so a second run takes about a second."""
    home = root / "aot" if root else Path(aot.__path__[0])
    folder = root / "pytensor" / "prebuilt" if root else Path(shards.FOLDER)
    names = [name.strip() for name in (os.environ.get("OPKILN_TARGETS") or "cpu").split(",")]
    targets = parse_targets(names if names != ["cuda"] else ["cpu", "cuda"])
    system = SYSTEMS[targets.system]
    runtime = home / f"libopkiln{system.module_suffix}"
    _write(runtime, compiler.run("the native runtime", "runtime", system.name))
    # Tests prebuild a few shards only, as all of them take minutes.
    jobs = _jobs(targets._replace(architectures=()), os.environ.get("_OPKILN_SHARDS", "").split())
    if targets.architectures:
        jobs += _jobs(
            targets._replace(levels=()), os.environ.get("_OPKILN_CUDA_SHARDS", "").split()
        )
    paths = [folder / (job.name + system.format.suffix) for job in jobs]
    # The big shards are defined last, and should start first.
    built = progress.in_parallel("opkiln's kernels", Job.build, jobs[::-1])
    for path, data in zip(paths[::-1], built, strict=True):
        _write(path, bytes(data))
    runtimes = (home / f"libopkiln{x.module_suffix}" for x in SYSTEMS.values())
    for stale in {*runtimes, *folder.glob("*.opkiln.*")} - {runtime, *paths}:
        files.remove(stale)


def _jobs(targets: Targets, only: Sequence[str] = ()) -> list[Job]:
    cuda, jobs = bool(targets.architectures), []
    for shard, ops in library.definitions(cuda).items():
        if shard in only or not only:
            funcs = ops_in(shard, {name: make() for name, make in ops.items()}).funcs
            name, in_place = shards.CUDA_PREFIX * cuda + shard, shard == shards.IN_PLACE
            any_layout = shard == shards.ANY_LAYOUT
            jobs.append(Job(name, funcs, targets, in_place=in_place, any_layout=any_layout))
    return jobs


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if not path.exists() or path.read_bytes() != data:
        cache.write_atomically(path, data)


if __name__ == "__main__":
    prebuild(*map(Path, sys.argv[1:]))
