"""The platform that a wheel may claim, which depends on whose binaries it holds."""

from __future__ import annotations

import re
from collections.abc import Iterable
from pathlib import Path

from ...ir.systems import System

PYTHON, ABI = "cp311", "abi3"
#: How ELF, Mach-O and universal Mach-O files start.
_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe\0\0\0\2")
_HEAD_BYTES = 1024


def is_binary(head: bytes) -> bool:
    """Whether a file that starts so is machine code."""
    return head.startswith(_MAGIC) or (head.startswith(b"MZ") and b"PE\0\0" in head[:_HEAD_BYTES])


def platform_tag(system: System, others: Iterable[Path]) -> str:
    """`others` are the files that we did not build. Only auditwheel can tell what those need."""
    for path in filter(Path.is_file, others):
        with path.open("rb") as file:
            if is_binary(file.read(_HEAD_BYTES)):
                return re.sub(r"^(many|musl)linux_\d+_\d+", "linux", system.wheel_tag)
    return system.wheel_tag
