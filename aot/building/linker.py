"""Links an object into a shared object, with no C compiler and no C library on the machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import assert_never

from ...codegen.llvm import VOID, Module
from ...codegen.llvm.libc import LIBC
from ...codegen.runtime import win32
from ...ir.errors import BuildError, InternalError
from ...ir.systems import SYSTEMS, ElfFormat, Libc, MachOFormat, PeFormat, System
from .. import settings
from ..format.elf import Elf
from ..format.pe import Pe
from ..format.symbols import named_symbols
from . import coff

_OUTPUT, _HEAD_BYTES = "linked", 4096


def find_linker(system: str) -> list[str]:
    linker = SYSTEMS[system].linker
    names = linker.native if system == settings.system() else linker.cross
    for name in names:
        if path := shutil.which(name):
            return [path]
    if (spec := find_spec("ziglang")) and spec.origin:
        program = "zig.exe" if sys.platform == "win32" else "zig"
        return [os.path.join(os.path.dirname(spec.origin), program), linker.zig]
    elsewhere = f", or put one of {', '.join(names)} on PATH" if names else ""
    raise BuildError(f"there is no linker for {system}; install opkiln's `linker` extra{elsewhere}")


def link(objects: Sequence[bytes | Path], system: System, python: bool, name: str = "") -> bytes:
    """With `python`, it may import the interpreter's symbols too.

    A path is that of a small object with blobs after it, and is moved. `name` is the library's
    stem, which programs on macOS record.
    """
    inputs = {f"code{n}.o": code for n, code in enumerate(objects)}
    flags = system.linker.flags.format(output=_OUTPUT).split()
    match system.format:
        case ElfFormat(libc=libc):
            parsed = (Elf(_head(code)) for code in objects)
            symbols = (x for file in parsed for x in named_symbols(file, ".symtab", ".strtab"))
            allowed = {*LIBC, "_GLOBAL_OFFSET_TABLE_", "__ehdr_start"}
            imports = _imports(((x.name, x.defined) for x in symbols), allowed, python)
            needed = {libc.library, *map(libc.library_of, imports)}
            inputs |= {library: _stub(system, libc, library) for library in sorted(needed)}
            return _run(system, [*flags, *inputs], inputs, check=Elf)
        case PeFormat(machine=machine):
            inputs["posix.o"] = _posix_for_windows(system)
            externals = (x for code in inputs.values() for x in coff.external_symbols(_head(code)))
            imports = _imports(externals, win32.IMPORTS, python)
            libraries = {x: win32.IMPORTS.get(x, "python3.dll") for x in sorted(imports)}
            inputs["imports.lib"] = coff.import_archive(machine, libraries)
            return _run(system, [*flags, "-wholearchive", *inputs], inputs, check=Pe)
        case MachOFormat(suffix=suffix):
            return _run(
                system, [*flags, "-install_name", f"@rpath/{name}{suffix}", *inputs], inputs
            )
        case other:
            assert_never(other)


def import_library(system: System, library: str, symbols: Iterable[str]) -> bytes:
    """What a program on Windows links to, in order to call the DLL named `library`."""
    exports = "\n".join([f'LIBRARY "{library}"', "EXPORTS", *symbols, ""])
    flags = ["-lib", "-machine:x64", "-def:exports", f"-out:{_OUTPUT}"]
    return _run(system, flags, {"exports": exports.encode()})


def _head(code: bytes | Path) -> bytes:
    if isinstance(code, bytes):
        return code
    with code.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _imports(
    symbols: Iterable[tuple[str, bool]], allowed: Container[str], python: bool
) -> set[str]:
    """Of `symbols`, which say whether they are definitions, those that have none."""
    names: dict[bool, set[str]] = {False: set(), True: set()}
    for name, is_defined in symbols:
        names[is_defined].add(name.removeprefix(coff.IMPORT_PREFIX))
    undefined = names[False] - names[True]
    prefixes = ("Py", "_Py") if python else ()
    if stray := sorted(x for x in undefined if x not in allowed and not x.startswith(prefixes)):
        raise InternalError(f"generated code needs {', '.join(stray)}, which is not allowed")
    return undefined


@cache
def _posix_for_windows(system: System) -> bytes:
    from ...codegen.llvm.machine import object_code

    win32.define_posix(module := Module(system))
    return object_code(str(module))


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
    flags = ["-shared", "-soname", library, "-o", _OUTPUT]
    flags += ["--version-script", "versions"] if libc.version else []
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
                data.rename(Path(folder, name))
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
