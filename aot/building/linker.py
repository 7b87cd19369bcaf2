"""Links an object into a shared object, with no C compiler and no C library on the machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import assert_never

from ...codegen.llvm import VOID, Module
from ...codegen.llvm.libc import LIBC
from ...ir.errors import BuildError, InternalError
from ...ir.systems import SYSTEMS, ElfFormat, Libc, MachOFormat, System
from .. import settings
from ..format.elf import Elf
from ..format.symbols import named_symbols

_OUTPUT = "linked"


def find_linker(system: str) -> list[str]:
    linker = SYSTEMS[system].linker
    names = linker.native if system == settings.system() else linker.cross
    for name in names:
        if path := shutil.which(name):
            return [path]
    if (spec := find_spec("ziglang")) and spec.origin:
        return [os.path.join(os.path.dirname(spec.origin), "zig"), linker.zig]
    elsewhere = f", or put one of {', '.join(names)} on PATH" if names else ""
    raise BuildError(f"there is no linker for {system}; install opkiln's `linker` extra{elsewhere}")


def link(objects: Sequence[bytes | Path], system: System, python: bool) -> bytes:
    """With `python`, symbols of the interpreter may stay undefined too. A path has no code."""
    inputs = {f"code{n}.o": code for n, code in enumerate(objects)}
    flags = system.linker.flags.format(output=_OUTPUT).split()
    match system.format:
        case ElfFormat(libc=libc):
            codes = [x for x in objects if isinstance(x, bytes)]
            needed = {libc.library_of(name) for name in _libc_imports(codes, python)}
            inputs |= {name: _stub(system, libc, name) for name in sorted({libc.library, *needed})}
            return _run(system, [*flags, *inputs], inputs, check=Elf)
        case MachOFormat():
            return _run(system, [*flags, *inputs], inputs)
        case other:
            assert_never(other)


def _libc_imports(objects: Sequence[bytes], python: bool) -> set[str]:
    symbols = [x for code in objects for x in named_symbols(Elf(code), ".symtab", ".strtab")]
    needed, defined = ({x.name for x in symbols if x.defined == kind} for kind in (False, True))
    undefined = needed - defined - {"_GLOBAL_OFFSET_TABLE_", "__ehdr_start"}
    undefined = {s for s in undefined if not (python and s.startswith(("Py", "_Py")))}
    if stray := undefined - LIBC.keys():
        raise InternalError(
            f"generated code needs {', '.join(sorted(stray))}, which is not allowed"
        )
    return undefined


@cache
def _stub(system: System, libc: Libc, library: str) -> bytes:
    """Stands in for one of libc's libraries, so that references get the versions that we chose."""
    from ...codegen.llvm.machine import object_code

    module, versions = Module(system), dict[str, str]()
    for name in LIBC:
        if libc.library_of(name) == library:
            module.function(name, VOID, [], exported=True)
            version = libc.version_of(name)
            versions[version] = f"{versions.get(version, '')} {name};"
    script = "".join(f"{version} {{ global:{names} }};\n" for version, names in versions.items())
    files = {"stub.o": object_code(str(module)), "versions": script.encode()}
    flags = ["-shared", "-soname", library, "--version-script", "versions", "-o", _OUTPUT]
    return _run(system, [*flags, "stub.o"], files, check=Elf)


def _run(
    system: System,
    arguments: Sequence[str],
    files: Mapping[str, bytes | Path],
    check: Callable[[bytes], object] | None = None,
) -> bytes:
    """Every name is relative, so the output does not depend on where it was made.

    `check` raises a ValueError if the output is not whole.
    """
    with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        for name, data in files.items():
            if isinstance(data, Path):
                Path(folder, name).symlink_to(data)
            else:
                Path(folder, name).write_bytes(data)
        command = [*find_linker(system.name), *arguments]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip() or f"its exit status is {done.returncode}"
            raise BuildError(f"the linker {command[0]} failed: {cause}")
        try:
            linked = Path(folder, _OUTPUT).read_bytes()
            if check:
                check(linked)
        except (FileNotFoundError, ValueError):
            raise BuildError(f"the linker {command[0]} did not write a whole library") from None
        return linked
