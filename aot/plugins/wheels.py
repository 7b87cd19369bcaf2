"""`opkiln wheels`: a project's own back end builds one for each system, and we finish it."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path

from ...ir.errors import BuildError
from ...ir.systems import SYSTEMS, System
from ..building import cache
from ..building.linker import find_linker
from . import tags
from .project import BUILD_FOLDER_VARIABLE, SYSTEM_VARIABLE, Project, require_project

_FILE, _EXECUTABLE, _UNIX = 0o100644, 0o100755, 3


def build_wheels(folder: Path, output: Path, names: Sequence[str]) -> Iterator[Path]:
    """With no `names`, for every system that the project can run on."""
    project = require_project(folder / "pyproject.toml")
    if find_spec("build") is None:
        raise BuildError("building wheels needs opkiln's `wheels` extra (opkiln[wheels])")
    chosen = [SYSTEMS[name] for name in dict.fromkeys(names)]
    systems = chosen or [x for x in SYSTEMS.values() if not _obstacle(project, x)]
    for system in systems:
        if obstacle := _obstacle(project, system):
            raise BuildError(obstacle)
        find_linker(system.name)
    output.mkdir(parents=True, exist_ok=True)
    for system in systems:
        with tempfile.TemporaryDirectory(prefix="opkiln-") as staging:
            yield _finish(_run_back_end(folder, system, Path(staging)), project, system, output)


def _obstacle(project: Project, system: System) -> str | None:
    if not (project.standalone or system.is_host):
        return f"opkiln does not run on {system.name}; set standalone = true in [tool.opkiln]"
    if project.targets.architectures and not system.cuda_driver:
        return f"there is no CUDA on {system.name}"
    return None


def _run_back_end(folder: Path, system: System, staging: Path) -> Path:
    command = [sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation"]
    done = subprocess.run(
        [*command, "--skip-dependency-check", "--outdir", staging, folder.resolve()],
        env=os.environ | {SYSTEM_VARIABLE: system.name, BUILD_FOLDER_VARIABLE: str(staging)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        errors="replace",
    )
    if done.returncode:
        raise BuildError(f"the wheel for {system.name} could not be built:\n{done.stdout.strip()}")
    return next(staging.glob("*.whl"))


def _finish(built: Path, project: Project, system: System, output: Path) -> Path:
    """Give it its tag, and take out the times, modes and order that differ between builds."""
    with zipfile.ZipFile(built) as archive:
        members = [x for x in archive.infolist() if not x.is_dir()]
        files = {x.filename: archive.read(x) for x in members}
    executables = {x.filename for x in members if x.external_attr >> 16 & 0o100}
    _require_only_ours(files, project, system)
    tag = f"{tags.PYTHON}-{tags.ABI}-{system.wheel_tag}"
    info = next(x for x in files if re.fullmatch(r"[^/]+\.dist-info/WHEEL", x)).partition("/")[0]
    kept = re.sub(rb"(?m)^(Tag|Root-Is-Purelib):.*\n?", b"", files[f"{info}/WHEEL"]).splitlines()
    lines = [*filter(None, kept), b"Root-Is-Purelib: false", f"Tag: {tag}\n".encode()]
    files[f"{info}/WHEEL"] = b"\n".join(lines)
    del files[record := f"{info}/RECORD"]
    files = dict(sorted(files.items(), key=lambda x: (x[0].startswith(f"{info}/"), x[0])))
    files[record] = _record(files, record)
    with zipfile.ZipFile(wheel := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = (_EXECUTABLE if name in executables else _FILE) << 16
            member.create_system = _UNIX
            archive.writestr(member, data, zipfile.ZIP_DEFLATED)
    path = output / f"{built.name.rsplit('-', 3)[0]}-{tag}.whl"
    cache.write_atomically(path, wheel.getvalue())
    return path


def _require_only_ours(files: dict[str, bytes], project: Project, system: System) -> None:
    suffix = system.module_suffix if project.standalone else system.format.suffix
    stems = {module.replace(".", "/") for module in project.modules}
    binaries = {name for name, data in files.items() if tags.is_binary(data)}
    for stem in sorted(stems):
        if not (ours := binaries & {stem + suffix, f"{stem}/__init__{suffix}"}):
            raise BuildError(
                f"the wheel has no {stem}{suffix}, so its back end did not run opkiln. "
                "hatchling needs the line [tool.hatch.build.targets.wheel.hooks.opkiln]"
            )
        binaries -= ours
    if binaries:
        raise BuildError(
            f"the wheel holds {min(binaries)}, which opkiln did not build, so it cannot be "
            f"tagged for {system.name}"
        )


def _record(files: dict[str, bytes], own: str) -> bytes:
    rows = csv.writer(text := io.StringIO(), lineterminator="\n")
    for name, data in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
        rows.writerow([name, f"sha256={digest}", len(data)])
    rows.writerow([own, "", ""])
    return text.getvalue().encode()
