"""Compiles the test driver, once for each version of the emulator's sources."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from functools import cache
from importlib import metadata
from pathlib import Path

HERE = Path(__file__).resolve().parent
SONAME = "libcuda.so.1"
# A definition that cuda.h does not declare, such as one with a wrong suffix, is an error.
FLAGS = [
    *("-std=gnu11", "-O2", "-g", "-Wall", "-Wextra", "-Werror=missing-prototypes"),
    *("-D_GNU_SOURCE", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"),
    "-fcf-protection=none",  # fibers switch stacks behind a shadow stack's back
    *("-shared", "-pthread", f"-Wl,-soname,{SONAME}", "-Wl,-Bsymbolic-functions"),
]


@cache
def library() -> Path:
    """The path of the test `libcuda.so.1`, which is built if need be."""
    if inherited := os.environ.get("OPKILN_EMULATOR_LIBRARY"):
        return Path(inherited)
    import fcntl  # Windows has none, and imports this module.

    headers = _header_folder()
    folder = _cache_root() / _fingerprint(headers)
    (folder / "kernels").mkdir(parents=True, exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / SONAME).exists():
            _compile(folder, headers)
    return folder / SONAME


def _cache_root() -> Path:
    if chosen := os.environ.get("OPKILN_EMULATOR_CACHE"):
        return Path(chosen).resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "opkiln-emulator"


def _header_folder() -> Path:
    try:
        files = metadata.files("nvidia-cuda-runtime") or []
    except metadata.PackageNotFoundError:
        files = []
    candidates = [Path(file.locate()) for file in files if file.name == "cuda.h"]
    candidates.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda.h"))
    for header in candidates:
        if header.exists():
            return header.parent
    raise RuntimeError("the emulator needs cuda.h: pip install 'nvidia-cuda-runtime==13.0.*'")


def _fingerprint(headers: Path) -> str:
    """Covers the translator too, since the kernels that it makes are kept in the same folder."""
    digest = hashlib.sha256(f"{HERE} {_python()} {headers}".encode())
    for pattern in ("build.py", "translate.py", "ptx/*.py", "driver/*.[ch]"):
        for path in sorted(HERE.glob(pattern)):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _python() -> Path:
    """The translator needs no packages, so it need not depend on a virtual environment."""
    return Path(sys.executable).resolve()


def _compile(folder: Path, headers: Path) -> None:
    config = {
        "PYTHON": _python(),
        "TRANSLATOR": HERE / "translate.py",
        "DRIVER": folder / SONAME,
        "KERNELS": folder / "kernels",
        "SEARCH_PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath,
        "LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
    }
    (folder / "config.h").write_text(
        "".join(
            f"#define {name} {json.dumps(str(value), ensure_ascii=False)}\n"
            for name, value in config.items()
        ),
        encoding="utf-8",
    )
    draft = folder / "draft.so"
    sources = sorted(HERE.glob("driver/*.c"))
    command = ["cc", *FLAGS, "-I", folder, "-isystem", headers, *sources, "-lm", "-ldl"]
    subprocess.run([*command, "-o", draft], check=True)
    draft.replace(folder / SONAME)
