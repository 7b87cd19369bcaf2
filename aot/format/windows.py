"""Files on Windows, where a loaded DLL can be renamed but neither replaced nor deleted."""

from __future__ import annotations

import ctypes
import os
import sys
import time
from contextlib import suppress

assert sys.platform == "win32"

import msvcrt  # noqa: E402
from ctypes.wintypes import DWORD, HANDLE, LPCWSTR, LPVOID  # noqa: E402

_READ, _SHARE_ALL, _EXISTING = 1 << 31, 7, 3
_RETIRED, _COPY = ".opkiln-retired-", "opkiln-loaded-"
#: A younger copy may be about to be loaded.
_COPY_SECONDS = 60

_create_file = ctypes.WinDLL("kernel32", use_last_error=True).CreateFileW
_create_file.argtypes = LPCWSTR, DWORD, DWORD, LPVOID, DWORD, DWORD, HANDLE
_create_file.restype = ctypes.c_ssize_t


def open_shared(path: str) -> int:
    """A descriptor to read from, which unlike Python's lets others rename the file meanwhile."""
    if "\0" in path:
        raise ValueError("embedded null character")
    if (handle := _create_file(path, _READ, _SHARE_ALL, None, _EXISTING, 0, None)) == -1:
        code = ctypes.get_last_error()
        raise OSError(None, ctypes.FormatError(code).rstrip("."), path, code)
    return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)


def retire(path: str) -> None:
    """Free the name of a file that is in use. A later `sweep` of its folder deletes it."""
    os.rename(path, os.path.join(os.path.dirname(path), _RETIRED + os.urandom(8).hex()))


def sweep(folder: str, prefix: str = _RETIRED, age: float = 0) -> None:
    """Delete what we left there and no process has loaded any more."""
    for entry in os.scandir(folder):
        with suppress(OSError):
            if entry.name.startswith(prefix) and time.time() - entry.stat().st_mtime >= age:
                os.unlink(entry)


def path_for_copy() -> str:
    """In the temporary folder. The copy must outlast this process, so a later one deletes it."""
    import tempfile

    sweep(tempfile.gettempdir(), _COPY, _COPY_SECONDS)
    descriptor, path = tempfile.mkstemp(".dll", _COPY)
    os.close(descriptor)
    return path
