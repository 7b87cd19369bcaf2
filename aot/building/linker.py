"""Links an object into a shared object, with no C compiler and no C library on the machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ...codegen.llvm import VOID, Module
from ...codegen.llvm.libc import LIBC
from ...codegen.llvm.systems import SYSTEMS
from ...ir.errors import BuildError, InternalError
from .. import settings
from ..format.elf import Elf

SYSTEM_LINKERS = ("ld", "ld.lld", "ld.gold", "mold")
_FLAGS = "-shared -Bsymbolic --hash-style=gnu -z now -z relro -z noexecstack"
_MACOS_FLAGS = (
    "-dynamic -target aarch64-macos -fno-compiler-rt -fno-ubsan-rt -fallow-shlib-undefined"
)


def find_linker(system: str) -> list[str]:
    cross = (f"{system}-gnu-ld", "ld.lld") if "linux" in system else ()
    names = SYSTEM_LINKERS if system == settings.system() else cross
    for name in names:
        if path := shutil.which(name):
            return [path]
    if (spec := find_spec("ziglang")) and spec.origin:
        zig = os.path.join(os.path.dirname(spec.origin), "zig")
        return [zig, "ld.lld" if "linux" in system else "build-lib"]
    elsewhere = f", or put one of {', '.join(names)} on PATH" if names else ""
    raise BuildError(f"there is no linker for {system}; install opkiln's `linker` extra{elsewhere}")


def link(objects: Sequence[bytes], system: str, python: bool) -> bytes:
    """With `python`, symbols of the interpreter may stay undefined too."""
    inputs = {f"code{n}.o": code for n, code in enumerate(objects)}
    if "linux" not in system:
        return _run(
            system, inputs, {}, *_MACOS_FLAGS.split(), "--name", "linked", "-femit-bin=linked"
        )
    needed, defined = (
        set().union(*(Elf(code).symbols(kind) for code in objects)) for kind in (False, True)
    )
    undefined = needed - defined - {"_GLOBAL_OFFSET_TABLE_"}
    undefined = {s for s in undefined if not (python and s.startswith(("Py", "_Py")))}
    if stray := undefined - LIBC.keys():
        raise InternalError(
            f"generated code needs {', '.join(sorted(stray))}, which is not allowed"
        )
    libraries = sorted({"libc.so.6", *(LIBC[symbol].library for symbol in undefined)})
    stubs = {name: _stub(name, system) for name in libraries}
    return _run(system, inputs | stubs, {}, *_FLAGS.split(), "-o", "linked")


@cache
def _stub(library: str, system: str) -> bytes:
    """Stands in for a glibc library, so that references get the symbol versions that we chose."""
    from ...codegen.llvm.machine import object_code

    module, versions = Module(SYSTEMS[system]), dict[str, str]()
    for name, symbol in LIBC.items():
        if symbol.library == library:
            module.function(name, VOID, [], exported=True)
            version = symbol.version if module.system.is_x86 else "GLIBC_2.17"
            versions[version] = f"{versions.get(version, '')} {name};"
    script = "".join(f"{version} {{ global:{names} }};\n" for version, names in versions.items())
    flags = ("-shared", "-soname", library, "--version-script", "versions", "-o", "linked")
    return _run(system, {"stub.o": object_code(str(module))}, {"versions": script.encode()}, *flags)


def _run(
    system: str, inputs: dict[str, bytes], other_files: dict[str, bytes], *flags: str
) -> bytes:
    """Every name is relative, so the output does not depend on where it was made."""
    with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        for name, data in (inputs | other_files).items():
            Path(folder, name).write_bytes(data)
        command = [*find_linker(system), *flags, *inputs]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip() or f"its exit status is {done.returncode}"
            raise BuildError(f"the linker {command[0]} failed: {cause}")
        try:
            linked = Path(folder, "linked").read_bytes()
            if "linux" in system:
                Elf(linked)
        except (FileNotFoundError, ValueError):
            raise BuildError(f"the linker {command[0]} did not write a whole library") from None
        return linked
