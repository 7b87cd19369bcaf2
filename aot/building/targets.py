"""What an artifact has code for."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ...ir.errors import BuildError
from ...ir.systems import HOSTS, SYSTEMS, System
from .. import settings

#: "cpu" is the system that we are building on.
NAMES = ("cpu", "cuda", *SYSTEMS)
DEFAULT_ARCHITECTURES = ("sm_80", "sm_90")
#: The newest GPU that every toolkit of CUDA 13 knows. A later one runs the PTX.
_NEWEST_CAPABILITY = (12, 1)


class Targets(NamedTuple):
    #: A key of `SYSTEMS`.
    system: str
    #: Instruction-set levels, or none for no CPU code.
    levels: tuple[str, ...] = ()
    #: GPU architectures that get a cubin, or none for no CUDA code. Any other GPU uses the PTX.
    architectures: tuple[str, ...] = ()


def parse_targets(names: Iterable[str], architectures: Sequence[str] = ()) -> Targets:
    """`architectures` may hold comma-separated lists."""
    chosen = {name.strip() for name in names}
    if unknown := chosen - set(NAMES):
        raise ValueError(f"unknown target {min(unknown)!r}; the targets are {', '.join(NAMES)}")
    systems = {host_system().name if name == "cpu" else name for name in chosen - {"cuda"}}
    if len(systems) > 1:
        raise ValueError(f"one build is for one system, not for {' and '.join(sorted(systems))}")
    listed = [name.strip() for item in architectures for name in item.split(",")]
    for name in listed:
        if not re.fullmatch(r"sm_[0-9]{2,3}", name) or int(name[3:]) < 75:
            raise ValueError(f"a CUDA architecture is sm_75 or later, such as sm_86; got {name!r}")
    if listed and "cuda" not in chosen:
        raise ValueError("CUDA architectures need the cuda target")
    system = SYSTEMS[min(systems)] if systems else host_system()
    if "cuda" in chosen and not system.cuda_driver:
        raise ValueError(f"there is no CUDA on {system.name}")
    cubins = tuple(dict.fromkeys(listed or DEFAULT_ARCHITECTURES)) if "cuda" in chosen else ()
    return Targets(system.name, system.processor.levels if systems else (), cubins)


def host_system() -> System:
    system = SYSTEMS.get(here := settings.system())
    if not (system and system.is_host):
        raise BuildError(f"opkiln runs on {HOSTS}; this is {here}")
    return system


def this_cpu() -> Targets:
    from ..runtime import CPU_LEVEL

    system = host_system()
    level = system.processor.levels[CPU_LEVEL - min(settings.LEVELS.values())]
    return Targets(system.name, (level,))


def these_gpus() -> Targets:
    from ..cuda import driver

    capabilities = {driver.describe(n)[1] for n in range(driver.device_count())}
    usable = sorted(c for c in capabilities if driver.OLDEST_CAPABILITY <= c <= _NEWEST_CAPABILITY)
    cubins = tuple(f"sm_{major}{minor}" for major, minor in usable)
    return Targets(host_system().name, (), cubins or DEFAULT_ARCHITECTURES)
