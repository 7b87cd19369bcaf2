"""The files that building one source gives."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path

from ...ir.errors import BuildError
from ...ir.systems import SYSTEMS, PeFormat
from .. import settings
from ..format.elf import Data
from . import cache, progress
from .build import Job, Runtime
from .header import header as c_header
from .manifest import exported_symbols
from .sources import Source
from .stubs import stub
from .targets import Targets


def write_outputs(
    source: Source,
    folder: Path,
    stem: str,
    targets: Targets,
    *,
    standalone: bool = False,
    header: bool = False,
    sources: Mapping[str, str] | None = None,
    fingerprints: Mapping[str, object] | None = None,
) -> list[Path]:
    """The paths, with that of a shared object last."""
    if standalone:
        settings.require_gil(BuildError)
    if standalone and targets.architectures:
        raise ValueError("a standalone module is for the CPU only, as results on a GPU need opkiln")
    if standalone and not (stem.isascii() and stem.isidentifier()):
        raise ValueError(f"a standalone module's name must be an ASCII identifier, got {stem!r}")
    if header and not targets.levels:
        raise ValueError("a header needs a CPU target too")
    system = SYSTEMS[targets.system]
    if not (system.is_host or standalone or header):
        raise ValueError(
            f"opkiln does not run on {targets.system}; build a standalone module or a header"
        )
    has_import_library = header and isinstance(system.format, PeFormat)
    if has_import_library and not re.fullmatch(r"[\w .+-]+", stem, re.ASCII):
        raise ValueError(
            f"a program finds a DLL by a name of ASCII letters, digits and `_ .+-`, got {stem!r}"
        )
    files: dict[str, Data] = {}
    common = source.name, source.funcs, targets, source.docs
    with progress.shown(stem, "(reading constants)"):
        if header or not standalone:
            runtime: Runtime = "c" if header else "none"
            job = Job(*common, runtime=runtime, sources=sources, fingerprints=fingerprints)
            files |= (
                {f"{stem}.h": c_header(job.manifest).encode(errors="replace")} if header else {}
            )
            library = stem + system.format.suffix
            if has_import_library:
                from .linker import import_library

                symbols = exported_symbols(job.manifest)
                files[f"{stem}.opkiln.lib"] = import_library(system, library, symbols)
            files[library] = job.build(parallel=True)
        if standalone:
            job = Job(*common, runtime="python")
            files[f"{stem}.pyi"] = stub(job.manifest).encode()
            files[stem + system.module_suffix] = job.build(parallel=True)
        progress.report("(writing)")
        folder.mkdir(parents=True, exist_ok=True)
        cache.write_together(folder, files)
    return [folder / name for name in files]
