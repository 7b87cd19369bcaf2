"""How the time and the memory of each `fused` workload grow at ten times its size.

    python scaling.py

Each size runs in a process of its own. Peak memory is the growth of the resident set, from just
before the arguments are made, as a multiple of the arguments and results.
"""

from __future__ import annotations

import dataclasses
import re
import statistics
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from compare import load

import opkiln.pytensor as pt


def status(field: str) -> int:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024


def measure(name: str, times: int) -> tuple[float, float]:
    """Seconds a call and peak memory, with one axis of the work so many `times` as long."""
    work = load("suite")[name]
    op = pt.op(work.signature)(partial(work.body, pt))
    small = dict.fromkeys(work.dims, 1)
    op(*dataclasses.replace(work, dims=small | {"h": 41, "w": 41}, index_limit=1).inputs())
    dim = "n" if "n" in work.dims else next(iter(work.dims))
    is_square = f"[{dim}, {dim}]" in work.signature
    size = round(work.dims[dim] * (times**0.5 if is_square else times))
    Path("/proc/self/clear_refs").write_text("5")  # This resets the peak.
    before = status("VmRSS")
    arguments = dataclasses.replace(work, dims=work.dims | {dim: size}).inputs()
    results = op(*arguments)
    needed = sum(
        x.nbytes for x in [*arguments, *(results if type(results) is tuple else [results])]
    )
    del results
    seconds = statistics.median(timeit.repeat(partial(op, *arguments), repeat=9, number=1))
    return seconds, (status("VmHWM") - before) / needed


def main() -> None:
    print(f"{'':16}{'time, 10x / 1x':>16}{'time, 100x / 10x':>18}{'memory at 10x':>15}")
    for name, work in load("suite").items():
        if work.group == "fused":
            with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
                one, ten, hundred = pool.map(partial(measure, name), (1, 10, 100))
            growth = f"{ten[0] / one[0]:16.1f}{hundred[0] / ten[0]:18.1f}"
            print(f"{name:16}{growth}{ten[1]:15.3f}", flush=True)


if __name__ == "__main__":
    main()
