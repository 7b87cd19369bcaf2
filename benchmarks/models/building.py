"""Measure the time and the peak memory of building each model, with an empty cache.

python building.py FILE ...
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from engines import built

SECONDS_PER_SAMPLE = 0.05
#: A build may take so many times the model's size, and this much more.
ALLOWED_TIMES, ALLOWED_BYTES = 3, 500e6


class Cost(NamedTuple):
    seconds: float
    #: The sum of each process's own peak, mapped files included, which bounds their joint peak.
    peak_bytes: int


def measure(command: list[str | Path]) -> Cost:
    peaks: dict[int, int] = {}
    with tempfile.TemporaryDirectory() as cache:
        settings, start = os.environ | {"OPKILN_CACHE_DIR": cache}, time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=settings) as process:
            while process.poll() is None:
                peaks.update(_peaks(process.pid))
                time.sleep(SECONDS_PER_SAMPLE)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(seconds, sum(peaks.values()))


def _peaks(root: int) -> Iterator[tuple[int, int]]:
    """Those of a process and its descendants, any of which may end meanwhile."""
    family = {root}
    pids = sorted(int(name) for name in os.listdir("/proc") if name.isdigit())
    for pid in sorted(pids, key=lambda pid: pid < root):  # Numbers wrap, and parents come first.
        with suppress(FileNotFoundError, ProcessLookupError):
            status = Path(f"/proc/{pid}/status").read_bytes()
            found = re.search(rb"(?s)\nPPid:\s*(\d+).*\nVmHWM:\s*(\d+)", status)
            if found and family & {pid, int(found[1])}:
                family.add(pid)
                yield pid, int(found[2]) << 10


def report_build(path: Path) -> None:
    cost = measure([Path(sys.executable).with_name("opkiln"), "build", path, "-o", built(path)])
    model = sum(x.stat().st_size for x in (path, Path(f"{path}.data")) if x.exists())
    artifact = sum(x.stat().st_size for x in built(path).iterdir())
    print(
        f"{path.stem:24}built in {cost.seconds:.0f} s, from {model / 1e6:.0f} MB to "
        f"{artifact / 1e6:.0f} MB, with a peak of {cost.peak_bytes / 1e6:.0f} MB "
        f"({(ALLOWED_TIMES * model + ALLOWED_BYTES) / 1e6:.0f} allowed)",
        flush=True,
    )


if __name__ == "__main__":
    for name in sys.argv[1:]:
        report_build(Path(name))
