"""How long each of `programs.py` takes to compile, and how loops grow at ten times the elements.

python loop_scaling.py
"""

from __future__ import annotations

import os
import tempfile
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import programs
from program import Program

import opkiln.pytensor as pt

#: The programs whose work is in proportion to their elements, and the rank that a size has in them.
RANKS = {"time_warp": 2, "diffuse": 2, "rolling_nanmean": 2, "filter_2d": 2, "resample": 1}
RANKS |= {"count_points": 1, "checksum": 1, "spaced_peaks": 1}
programs.prange = pt.prange


def nested_fori_loop(x: Any) -> Any:
    def row(i: Any, table: Any) -> Any:
        def element(j: Any, table: Any) -> Any:
            table[i, j] += 0.5 * (table[i - 1, j] - table[i, j - 1])
            return table

        return pt.fori_loop(1, x.shape[1], element, table)

    return pt.fori_loop(1, x.shape[0], row, x.copy())


def first_call(name: str) -> float:
    """With an empty cache, so it includes starting the compiler."""
    work = getattr(programs, name)
    with tempfile.TemporaryDirectory() as os.environ["OPKILN_CACHE_DIR"]:
        start = time.perf_counter()
        pt.op(work.signature)(work.function)(*work.inputs(5))
        return time.perf_counter() - start


def growth(work: Program, rank: int) -> float:
    op, sizes = pt.op(work.signature)(work.function), (work.size / 10 ** (1 / rank), work.size)
    calls = (partial(op, *work.inputs(round(size))) for size in sizes)
    small, big = (min(timeit.repeat(call, repeat=9, number=1)) for call in calls)
    return big / small


def main() -> None:
    names = [name for name, x in vars(programs).items() if isinstance(x, Program)]
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        for name, seconds in zip(names, pool.map(first_call, names), strict=True):
            print(f"{name:18}compiles in {seconds:.1f} s", flush=True)
    nest = Program(nested_fori_loop, "f64[h, w]", lambda r, n: (np.ones((n, n)),), 1000)
    for work, rank in [*((getattr(programs, x), rank) for x, rank in RANKS.items()), (nest, 2)]:
        print(f"{work.function.__name__:18}takes {growth(work, rank):.1f} times as long")


if __name__ == "__main__":
    main()
