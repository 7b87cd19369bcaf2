"""What an artifact has code for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from . import settings

NAMES = ("cpu", "cuda")
DEFAULT_ARCHITECTURES = ("sm_80", "sm_90")


class Targets(NamedTuple):
    #: x86-64 levels, or none.
    levels: tuple[str, ...] = tuple(settings.LEVELS)
    #: GPU architectures that get a cubin, or none for no CUDA code. Any other GPU uses the PTX.
    architectures: tuple[str, ...] = ()


def parse_targets(names: Iterable[str], architectures: Sequence[str] = ()) -> Targets:
    """`architectures` may hold comma-separated lists."""
    chosen = {name.strip() for name in names}
    if unknown := chosen - set(NAMES):
        raise ValueError(f"unknown target {min(unknown)!r}; the targets are {', '.join(NAMES)}")
    listed = [name.strip() for item in architectures for name in item.split(",")]
    for name in listed:
        if not re.fullmatch(r"sm_[0-9]{2,3}", name) or int(name[3:]) < 75:
            raise ValueError(f"a CUDA architecture is sm_75 or later, such as sm_86; got {name!r}")
    if listed and "cuda" not in chosen:
        raise ValueError("CUDA architectures need the cuda target")
    cubins = tuple(dict.fromkeys(listed or DEFAULT_ARCHITECTURES))
    return Targets(
        tuple(settings.LEVELS) if "cpu" in chosen else (), cubins if "cuda" in chosen else ()
    )
