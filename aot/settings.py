"""What this machine and the environment variables say. An empty variable counts as unset."""

from __future__ import annotations

import math
import os
import sys
from importlib import import_module
from typing import Any

LEVELS = {"x86-64-v2": 2, "x86-64-v3": 3, "x86-64-v4": 4}
MAX_THREADS = 1024


def start_runtime(native: Any) -> int:
    """Give a native runtime its settings, and the pool of the first in this process."""
    # The runtime refuses NumPy 1, but must first find its table of functions.
    core = "core" if import_module("numpy").__version__.startswith("1.") else "_core"
    numpy_api = import_module(f"numpy.{core}._multiarray_umath")._ARRAY_API
    pool = vars(sys).setdefault("_opkiln_pool_1", native.POOL)
    level: int = native.start(numpy_api, threads(), highest_level(), pool)
    if level < min(LEVELS.values()):
        raise ImportError(
            "opkiln needs a CPU with x86-64-v2 (SSE4.2 and POPCNT), and this one lacks it"
        )
    return level


def has_gil() -> bool:
    return "t" not in getattr(sys, "winver", "") + getattr(sys, "abiflags", "")


def require_gil(error: type[Exception]) -> None:
    if not has_gil():
        raise error(
            "opkiln does not support free-threaded Python; use a build of Python with the GIL"
        )


def system() -> str:
    """Such as "x86_64-linux", which stands for Linux with glibc."""
    if sys.platform == "win32":  # As `sysconfig` tells, which takes longer to import.
        return "x86_64-windows" if "(AMD64)" in sys.version else "32-bit or Arm Windows"
    if sys.platform != "linux":
        return sys.platform
    try:
        os.confstr("CS_GNU_LIBC_VERSION")
    except (OSError, ValueError):  # musl defines the name, but gives it no value.
        return f"{os.uname().machine}-linux-musl"
    return f"{os.uname().machine}-linux"


def cache_limit() -> int:
    """In bytes."""
    text = _get("OPKILN_CACHE_MB") or "1000"
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise ValueError(f"OPKILN_CACHE_MB must be a whole number of megabytes, got {text!r}")
    return int(text) * 1_000_000


def cache_directory() -> str:
    chosen = os.environ.get("OPKILN_CACHE_DIR")
    return os.path.abspath(chosen or os.path.join(_caches(), "opkiln"))


def _caches() -> str:
    """The folder of all this user's."""
    if sys.platform == "win32":
        return os.environ.get("LOCALAPPDATA") or os.path.expanduser(r"~\AppData\Local")
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):  # The XDG specification has a relative path ignored.
        base = os.path.expanduser("~/.cache")
    if not os.path.isabs(base):  # The user has no home, as in many containers.
        base = f"/tmp/cache-{os.geteuid()}"
    return base


def may_compile() -> bool:
    text = _get("OPKILN_JIT") or "1"
    if text not in ("0", "1"):
        raise ValueError(f"OPKILN_JIT must be 0 or 1, got {text!r}")
    return text == "1"


def highest_level() -> int:
    text = _get("OPKILN_CPU")
    if text and text not in LEVELS:
        raise ValueError(f"OPKILN_CPU must be one of {', '.join(LEVELS)}, got {text!r}")
    return LEVELS.get(text, max(LEVELS.values()))


def threads() -> int:
    text = _get("OPKILN_NUM_THREADS")
    if not text:
        # Dask and joblib tell each worker its share this way. A bad value is not ours to refuse.
        share = _get("OMP_NUM_THREADS").partition(",")[0].strip()
        most = min(usable_cores(), MAX_THREADS)
        return int(share) if share in map(str, range(1, most)) else most
    if text not in map(str, range(1, MAX_THREADS + 1)):
        raise ValueError(f"OPKILN_NUM_THREADS must be from 1 to {MAX_THREADS}, got {text!r}")
    return int(text)


def usable_cores() -> int:
    """The cores that we may run on, or fewer if a cgroup rations our time."""
    if not hasattr(os, "sched_getaffinity"):
        return os.cpu_count() or 1
    return max(1, min([len(os.sched_getaffinity(0)), *map(math.ceil, _cgroup_quotas())]))


def _cgroup_quotas() -> list[float]:
    root = "/sys/fs/cgroup"
    limits = [_words(f"{root}/cpu/cpu.cfs_quota_us") + _words(f"{root}/cpu/cpu.cfs_period_us")]
    own = next((w[3:] for w in _words("/proc/self/cgroup") if w.startswith("0::")), "/").split("/")
    limits += [_words(f"{root}{'/'.join(own[:n])}/cpu.max") for n in range(1, len(own) + 1)]
    pairs = [limit for limit in limits if len(limit) == 2 and all(map(str.isdigit, limit))]
    return [int(quota) / int(period) for quota, period in pairs]


def _words(path: str) -> list[str]:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read()).split()
    except OSError:
        return []


def _get(name: str) -> str:
    return os.environ.get(name, "").strip()
