"""Importing this module starts the native runtime."""

from __future__ import annotations

from importlib import import_module

from . import settings

try:
    from . import libopkiln as native
except ImportError as error:
    raise ImportError(
        f"opkiln's native runtime cannot be loaded ({error}). It is built when opkiln is "
        "installed: run `pip install .` again, or `make build` in a checkout."
    ) from error

__all__ = ["CPU_LEVEL", "native"]

_numpy_api = import_module("numpy._core._multiarray_umath")._ARRAY_API
#: The x86-64 level that kernels run at in this process.
CPU_LEVEL = native.start(_numpy_api, settings.threads(), settings.highest_level())
if min(settings.LEVELS.values()) > CPU_LEVEL:
    raise ImportError(
        "opkiln needs a CPU with x86-64-v2 (SSE4.2 and POPCNT), and this one lacks it"
    )
