"""Links an object into a shared object, with no C compiler and no C library on the machine."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from ..codegen.llvm import VOID, Module
from ..codegen.llvm.libc import LIBC
from ..ir.errors import BuildError, InternalError
from .elf import Elf

SYSTEM_LINKERS = ("ld", "ld.lld", "ld.gold", "mold")
_FLAGS = (
    "-shared",
    "-Bsymbolic",
    "--hash-style=gnu",
    "-z",
    "now",
    "-z",
    "relro",
    "-z",
    "noexecstack",
)


def find_linker() -> list[str]:
    for name in SYSTEM_LINKERS:
        if path := shutil.which(name):
            return [path]
    if (spec := find_spec("ziglang")) and spec.origin:
        return [os.path.join(os.path.dirname(spec.origin), "zig"), "ld.lld"]
    raise BuildError(
        f"no linker is on PATH (looked for {', '.join(SYSTEM_LINKERS)}); install binutils, or "
        "opkiln's `linker` extra"
    )


def link(code: bytes, *, python: bool = False) -> bytes:
    """With `python`, symbols of the interpreter may stay undefined too."""
    undefined = Elf(code).undefined_symbols() - {"_GLOBAL_OFFSET_TABLE_"}
    undefined = {s for s in undefined if not (python and s.startswith(("Py", "_Py")))}
    if stray := undefined - LIBC.keys():
        raise InternalError(
            f"generated code needs {', '.join(sorted(stray))}, which is not allowed"
        )
    libraries = sorted({"libc.so.6", *(LIBC[symbol].library for symbol in undefined)})
    return _run({"code.o": code, **{name: _stub(name) for name in libraries}}, {})


@cache
def _stub(library: str) -> bytes:
    """Stands in for a glibc library, so that references get the symbol versions that we chose."""
    from ..codegen.llvm.machine import object_code

    module, versions = Module(), dict[str, str]()
    for name, symbol in LIBC.items():
        if symbol.library == library:
            module.function(name, VOID, [], exported=True)
            versions[symbol.version] = f"{versions.get(symbol.version, '')} {name};"
    script = "".join(f"{version} {{ global:{names} }};\n" for version, names in versions.items())
    flags = ("-soname", library, "--version-script", "versions")
    return _run({"stub.o": object_code(str(module))}, {"versions": script.encode()}, *flags)


def _run(inputs: dict[str, bytes], other_files: dict[str, bytes], *flags: str) -> bytes:
    """Every name is relative, so the output does not depend on where it was made."""
    with tempfile.TemporaryDirectory(prefix="opkiln-") as folder:
        for name, data in (inputs | other_files).items():
            Path(folder, name).write_bytes(data)
        command = [*find_linker(), *_FLAGS, *flags, "-o", "linked", *inputs]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise BuildError(f"the linker {command[0]} failed: {done.stderr.strip()}")
        return Path(folder, "linked").read_bytes()
