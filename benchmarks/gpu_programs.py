"""Time the programs with loops on a GPU, beside the same ops on the CPU.

    python gpu_programs.py [--only resample,nearest] [--check-only]

Results and written arguments must first match the plain function's at small sizes, and the CPU's at
the timed size. A time runs until the GPU is idle, and leaves out the copies to and from it.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import programs
from compare_programs import SMALL_SIZES, agree, outcome, seconds
from program import Program

import opkiln.pytensor as pt

ROUNDS = 3


def uploaded(arguments: tuple[Any, ...]) -> list[Any]:
    return [pt.asarray(x).to("cuda") if isinstance(x, np.ndarray) else x for x in arguments]


def outcome_on_gpu(op: Callable[..., Any], arguments: tuple[Any, ...]) -> list[np.ndarray]:
    result = op(*(there := uploaded(arguments)))
    results = () if result is None else result if isinstance(result, tuple) else (result,)
    return [np.asarray(x.to("cpu") if isinstance(x, pt.Tensor) else x) for x in (*results, *there)]


def seconds_on_gpu(op: Callable[..., Any], arguments: tuple[Any, ...]) -> float:
    """A download waits for all that was queued before it."""
    times = []
    for _ in range(ROUNDS):
        *fresh, marker = uploaded((*arguments, np.zeros(1)))
        marker.to("cpu")
        start = time.perf_counter()
        op(*fresh)
        marker.to("cpu")
        times.append(time.perf_counter() - start)
    return min(times)


def measure(work: Program, timed: bool) -> str:
    op = pt.op(work.signature)(work.function)
    for small in map(work.inputs, SMALL_SIZES):
        if not agree(outcome_on_gpu(op, small), outcome(work.function, small), dtypes=True):
            raise ValueError("differs from the plain function")
    if not timed:
        return "right"
    arguments = work.inputs(work.size)
    if not agree(outcome_on_gpu(op, arguments), outcome(op, arguments), dtypes=True):
        raise ValueError("differs from the CPU at the timed size")
    gpu, cpu = seconds_on_gpu(op, arguments), seconds(op, arguments)
    return f"GPU {gpu * 1e3:.2f} ms, CPU {cpu * 1e3:.2f} ms"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="comma-separated names")
    parser.add_argument("--check-only", action="store_true", help="time nothing")
    options = parser.parse_args()
    programs.prange, failures = pt.prange, 0
    for name, work in vars(programs).items():
        if isinstance(work, Program) and name in (options.only or name).split(","):
            try:
                verdict = measure(work, not options.check_only)
            except Exception as error:
                verdict, failures = f"{type(error).__name__}: {error}", failures + 1
            print(f"{name:22}{verdict}"[:200], flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
