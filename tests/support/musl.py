"""A CPython on musl, with NumPy. Running this file builds it, as `make musl` does.

Neither Debian nor conda-forge has one, so it comes from Debian's source of Python.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(sys.prefix, "musl")
PYTHON, VERSION = FOLDER / "source/python", "3.11"
SITE = FOLDER / "site"
#: What NumPy imports. The rest of Python's own extension modules would take minutes.
_MODULES = {
    **{x: f"{x}module.c" for x in ("math", "select", "_contextvars", "_datetime", "_random")},
    **{x: f"{x}.c" for x in ("binascii", "_opcode", "_posixsubprocess", "_struct")},
    **{f"_{x}": f"{x}module.c" for x in ("sha256", "sha512")},
}

needed = pytest.mark.skipif(not SITE.exists(), reason="needs `make musl`")


def _run(*command, cwd=FOLDER):
    subprocess.run(command, cwd=cwd, check=True)


def _fetch_source():
    """From the release itself. With lists of our own, as the system's have no sources."""
    for name in ("parts", "lists/partial", "source"):
        (FOLDER / name).mkdir(parents=True)
    listed = Path("/etc/apt/sources.list.d/debian.sources").read_text().partition("\n\n")[0]
    (FOLDER / "parts/debian.sources").write_text(re.sub("(?m)^Types:.*", "Types: deb-src", listed))
    options = {"Etc::SourceParts": "parts", "State::Lists": "lists", "Cache": "."}
    apt = ["apt-get", "-qq", *(f"-oDir::{key}={FOLDER / x}" for key, x in options.items())]
    _run(*apt, "update")
    _run(*apt, "source", "--download-only", f"python{VERSION}")
    _run("tar", "xf", *FOLDER.glob("*.orig.tar.?z"), "--strip-components=1", "-C", "source")


def _install():
    shutil.rmtree(FOLDER, ignore_errors=True)
    _fetch_source()
    source, rows = PYTHON.parent, (f"{name} {file}\n" for name, file in _MODULES.items())
    (source / "Modules/Setup.local").write_text("".join(["*static*\n", *rows]))
    script = source / "configure"  # musl-gcc gives glibc's name for the platform.
    script.write_text(script.read_text().replace("$CC --print-multiarch", "true"))
    _run("./configure", "--quiet", "CC=musl-gcc", "OPT=-O0", "--without-ensurepip", cwd=source)
    no_zlib = "MODULE_BINASCII_CFLAGS=", "MODULE_BINASCII_LDFLAGS="
    _run("make", "--silent", "-j2", *no_zlib, "python", "pybuilddir.txt", cwd=source)
    flags = f"--platform musllinux_1_1_x86_64 --python-version {VERSION} --only-binary :all:"
    # Later wheels have packed relocations, which Debian 12's musl lacks.
    _run(sys.executable, "-m", "pip", "install", "-q", *flags.split(), "-t", SITE, "numpy==2.1.*")


if __name__ == "__main__":
    _install()
