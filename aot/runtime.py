"""Importing this module starts the native runtime."""

from __future__ import annotations

from . import settings

settings.require_gil(ImportError)
try:
    from . import libopkiln as native
except ImportError as error:
    raise ImportError(
        f"opkiln's native runtime cannot be loaded ({error}). It is built when opkiln is "
        "installed: run `pip install .` again, or `make build` in a checkout."
    ) from error

__all__ = ["CPU_LEVEL", "native"]

#: The x86-64 level that kernels run at in this process.
CPU_LEVEL = settings.start_runtime(native)
