"""A CUDA driver for tests, which runs PTX on the CPU and checks what it does. See README.md."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple

from .build import SONAME, library

__all__ = [
    "Counters",
    "EventCall",
    "Launch",
    "Settings",
    "configure",
    "configured",
    "counters",
    "cubins",
    "environment",
    "events",
    "folder",
    "launches",
    "library",
    "load",
    "reports",
    "reset",
    "settings",
]

MAX_DEVICES = 2


# `Settings` and `Counters` mirror the structs of the same names in driver/driver.h.
class Settings(NamedTuple):
    devices: int
    driver_version: int  # 13000 for CUDA 13.0
    compute_capability: int  # 80 for sm_80
    multiprocessors: int
    memory_bytes: int  # for each device
    memory_pools: int  # 0 or 1
    backwards: int  # 1 runs the last block, warp and lane first
    global_races: int  # 1 makes a race in global memory a fault


class Counters(NamedTuple):
    launches: int
    synchronisations: int  # of streams and contexts, blocking copies, and queries that succeed
    downloads: int  # copies to the host, blocking or not
    live_allocations: int
    live_bytes: int
    live_modules: int
    pooled_bytes: int  # what the pools have taken from their devices, in use or not


class Launch(NamedTuple):
    kernel: str
    stream: int


class EventCall(NamedTuple):
    call: str  # "record" or "wait"
    stream: int
    event: int


def folder() -> Path:
    """The folder that holds the test `libcuda.so.1`."""
    return library().parent


def environment(base: Mapping[str, str] | None = None, **changes: int) -> dict[str, str]:
    """`base` or this process's environment, for a subprocess that is to find the emulator."""
    _check(changes)
    variables = dict(os.environ if base is None else base)
    search = filter(None, [str(folder()), variables.get("LD_LIBRARY_PATH")])
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(search)
    variables["OPKILN_EMULATOR_LIBRARY"] = str(library())
    return variables | {f"OPKILN_EMULATOR_{k.upper()}": f"{v:d}" for k, v in changes.items()}


@cache
def load() -> ctypes.CDLL:
    """Makes the emulator this process's `libcuda.so.1`."""
    driver = ctypes.CDLL(str(library()))
    if ctypes.CDLL(SONAME)._handle != driver._handle:
        raise RuntimeError(f"another {SONAME} is already loaded in this process")
    return driver


def settings() -> Settings:
    values = (ctypes.c_int64 * len(Settings._fields))()
    load().emulator_get_settings(values)
    return Settings(*values)


def configure(**changes: int) -> None:
    """Changes settings in this process."""
    _check(changes)
    values = settings()._replace(**changes)
    load().emulator_set_settings((ctypes.c_int64 * len(values))(*values))


@contextmanager
def configured(**changes: int) -> Iterator[None]:
    """Changes settings for the length of a `with` block."""
    before = settings()
    configure(**changes)
    try:
        yield
    finally:
        configure(**before._asdict())


def counters() -> Counters:
    values = (ctypes.c_int64 * len(Counters._fields))()
    load().emulator_get_counters(values)
    return Counters(*values)


def reports() -> list[str]:
    """An account of each kernel fault and each refused call, once all queued work has run."""
    return _read(load().emulator_read_reports)


def launches() -> list[Launch]:
    return [Launch(kernel, int(stream)) for call, stream, kernel in _calls() if call == "launch"]


def events() -> list[EventCall]:
    calls = (words for words in _calls() if words[0] in ("record", "wait"))
    return [EventCall(call, int(stream), int(event)) for call, stream, event in calls]


def cubins() -> list[int]:
    """The architecture of each cubin that was offered, and that a GPU would have loaded."""
    return [int(words[2]) for words in _calls() if words[0] == "cubin"]


def reset() -> None:
    """Runs all queued work, and clears faults, reports, logs and counts. All else stays."""
    load().emulator_reset()


def _check(changes: Mapping[str, int]) -> None:
    if unknown := sorted(changes.keys() - Settings._fields):
        raise TypeError(f"unknown settings {unknown}: choose from {Settings._fields}")
    if not 0 <= changes.get("devices", 0) <= MAX_DEVICES:
        raise ValueError(f"devices must be 0 to {MAX_DEVICES}, not {changes['devices']}")


def _calls() -> list[list[str]]:
    return [entry.split() for entry in _read(load().emulator_read_calls)]


def _read(reader) -> list[str]:
    entries = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)
    def receive(text: int, size: int) -> None:
        entries.extend(ctypes.string_at(text, size).split(b"\0")[:-1])

    reader(receive)
    return [entry.decode(errors="replace").rstrip() for entry in entries]
