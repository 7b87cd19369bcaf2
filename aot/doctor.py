"""`opkiln doctor`: what this machine can run and build, and why not."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from importlib import metadata

from . import VERSION, settings
from .building import cache
from .building.targets import host_system, this_cpu


def report() -> Iterator[str]:
    checks: dict[str, Callable[[], str]] = {
        "opkiln": lambda: VERSION,
        "CPU level": _cpu,
        "threads": lambda: str(settings.threads()),
        "compiler": lambda: _package("llvmlite", "compile"),
        "linker": _linker,
        "cache": describe_cache,
        "CUDA compiler": lambda: _package("numba-cuda", "cuda"),
        "CUDA driver": _driver,
        "CUDA devices": _devices,
    }
    for name, check in checks.items():
        try:
            answer = check()
        except (ImportError, OSError, RuntimeError, ValueError) as error:
            answer = f"none: {error}"
        yield f"{name + ':':15}{answer}".replace("\n", "\n" + " " * 15)


def _cpu() -> str:
    return this_cpu().levels[0] + " (OPKILN_CPU is set)" * bool(os.environ.get("OPKILN_CPU"))


def _package(name: str, extra: str) -> str:
    try:
        return f"{name} {metadata.version(name)}"
    except metadata.PackageNotFoundError:
        return f"none: prebuilt and cached ops run, and others need the `{extra}` extra"


def _linker() -> str:
    from .building.linker import find_linker

    return " ".join(find_linker(host_system().name))


def describe_cache() -> str:
    folder = settings.cache_directory()
    if cache.entry("doctor") is None:
        return f"{folder} is not used: it cannot be made, or other users can write to it"
    sizes = [size for _, size in cache.entries()]
    used = f"{sum(sizes) / 1e6:.1f} MB of {settings.cache_limit() / 1e6:.0f}"
    state = "" if os.access(folder, os.W_OK) else ", read-only"
    return f"{folder} ({len(sizes)} entries, {used}{state})"


def _driver() -> str:
    from .cuda import driver

    return f"supports CUDA {driver.driver_version()}"


def _devices() -> str:
    from .cuda import driver

    described = enumerate(map(driver.describe, range(driver.device_count())))
    return "\n".join(
        f"cuda:{n}, {name}, sm_{major}{minor}, {memory / 2**30:.0f} GiB"
        for n, (name, (major, minor), memory) in described
    )
