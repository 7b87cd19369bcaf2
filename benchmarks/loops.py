"""Time the IIR filter and the Mandelbrot set of examples/ beside hand-written parallel Numba.

    python loops.py [--only mandelbrot] [--rounds 9]

As in compare.py, each engine has its own process, and the two take turns on each workload. Numba's
filters write to an array made beforehand, which spares them the page faults of a fresh one. Results
that differ are not timed.
"""

from __future__ import annotations

import argparse
import multiprocessing
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import numpy as np
from compare import SECONDS_PER_ROUND, SECONDS_TO_IDLE

sys.path.insert(0, str(Path(__file__).parent.parent / "examples"))


def signal(*shape: int) -> tuple[Any, ...]:
    from iir import LOW_PASS

    return *LOW_PASS, np.random.default_rng(0).standard_normal(shape, np.float32)


#: The function of each workload, and its arguments.
WORKLOADS: dict[str, tuple[str, Callable[[], tuple[Any, ...]]]] = {
    "iir_columns": ("filter_columns", lambda: signal(16384, 1024)),
    "iir_columns_cached": ("filter_columns", lambda: signal(2000, 200)),
    "iir_rows": ("filter_rows", lambda: signal(1024, 16384)),
    "iir_rows_cached": ("filter_rows", lambda: signal(200, 2000)),
    "mandelbrot": (
        "mandelbrot",
        lambda: (np.linspace(-2, 0.6, 1024), np.linspace(-1.2, 1.2, 768), 256),
    ),
}


def opkiln_functions() -> dict[str, Any]:
    from iir import filter_columns, filter_rows
    from mandelbrot import mandelbrot

    return {f.__name__: f for f in (filter_columns, filter_rows, mandelbrot)}


def numba_functions() -> dict[str, Any]:
    import numba

    # Of fast-math, only what opkiln allows itself too: fused multiply-add.
    jit = numba.njit(parallel=True, fastmath={"contract"})
    threads = numba.get_num_threads()

    @jit
    def columns(b, a, x, y):
        """Each thread streams through a band of channels, in an inner loop that LLVM vectorises."""
        band = -(-x.shape[1] // (16 * threads)) * 16
        b0, b1, b2, a1, a2 = b[0], b[1], b[2], a[1], a[2]
        for part in numba.prange(threads):
            start, stop = min(part * band, x.shape[1]), min((part + 1) * band, x.shape[1])
            first, second = np.zeros(stop - start, x.dtype), np.zeros(stop - start, x.dtype)
            for t in range(x.shape[0]):
                samples, out = x[t, start:stop], y[t, start:stop]
                for c in range(stop - start):
                    sample = samples[c]
                    out[c] = value = b0 * sample + first[c]
                    first[c] = b1 * sample + second[c] - a1 * value
                    second[c] = b2 * sample - a2 * value
        return y

    @numba.njit(fastmath={"contract"})
    def step(k, delays, sample):
        value = k[0] * sample + delays[0]
        return value, (k[1] * sample + delays[1] - k[3] * value, k[2] * sample - k[4] * value)

    @jit
    def rows(b, a, x, y):
        """Four channels at a time, which hides the latency of each one's recurrence."""
        k = b[0], b[1], b[2], a[1], a[2]
        for group in numba.prange(-(-x.shape[0] // 4)):
            p, last = 4 * np.int64(group), x.shape[0] - 1
            q, r, s = min(p + 1, last), min(p + 2, last), min(p + 3, last)
            dp = dq = dr = ds = (np.float32(0), np.float32(0))
            for t in range(x.shape[1]):
                y[p, t], dp = step(k, dp, x[p, t])
                y[q, t], dq = step(k, dq, x[q, t])
                y[r, t], dr = step(k, dr, x[r, t])
                y[s, t], ds = step(k, ds, x[s, t])
        return y

    @jit
    def mandelbrot(real, imag, limit):
        """Rows are dealt out in turn, as those in the middle cost the most."""
        counts = np.empty((len(imag), len(real)), np.int32)
        for part in numba.prange(threads):
            for row in range(part, len(imag), threads):
                for column in range(len(real)):
                    x = y = 0.0
                    steps = 0
                    while x * x + y * y <= 4 and steps < limit:
                        x, y = x * x - y * y + real[column], 2 * x * y + imag[row]
                        steps += 1
                    counts[row, column] = steps
        return counts

    empty = cache(lambda shape: np.empty(shape, np.float32))
    return {
        "filter_columns": lambda b, a, x: columns(b, a, x, empty(x.shape)),
        "filter_rows": lambda b, a, x: rows(b, a, x, empty(x.shape)),
        "mandelbrot": mandelbrot,
    }


def serve(functions: Callable[[], dict[str, Any]], pipe: Connection) -> None:
    """Answer a workload's name with its result, then each `time` with seconds a call."""
    known = functions()
    for name in iter(pipe.recv, "stop"):
        function, arguments = known[WORKLOADS[name][0]], WORKLOADS[name][1]()
        result, timer = function(*arguments), timeit.Timer(partial(function, *arguments))
        count = max(2, int(SECONDS_PER_ROUND / min(timer.repeat(3, 1))))
        pipe.send(result)
        while pipe.recv() == "time":
            pipe.send(timer.timeit(count) / count)


def measure(name: str, pipes: list[Connection], rounds: int) -> list[float]:
    results, samples = [], [list[float]() for _ in pipes]
    for pipe in pipes:
        pipe.send(name)
        results.append(pipe.recv())
    # On the edge of the Mandelbrot set, one rounding may change a count.
    if np.mean(~np.isclose(*results, atol=1e-4)) > 1e-3:
        raise ValueError(f"{name}: the results differ")
    for _ in range(rounds):
        for pipe, times in zip(pipes, samples, strict=True):
            time.sleep(SECONDS_TO_IDLE)
            pipe.send("time")
            times.append(pipe.recv())
    for pipe in pipes:
        pipe.send("done")
    return [statistics.median(times) for times in samples]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(WORKLOADS), help="comma-separated names")
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()

    spawn, pipes = multiprocessing.get_context("spawn"), []
    for functions in (numba_functions, opkiln_functions):
        ours, theirs = spawn.Pipe()
        spawn.Process(target=serve, args=(functions, theirs)).start()
        theirs.close()
        pipes.append(ours)
    print(f"{'microseconds':22}{'numba':>11}{'opkiln':>11}{'lead':>8}")
    for name in args.only.split(","):
        numba, opkiln = measure(name, pipes, args.rounds)
        print(f"{name:22}{numba * 1e6:11.1f}{opkiln * 1e6:11.1f}{numba / opkiln:8.2f}", flush=True)
    for pipe in pipes:
        pipe.send("stop")


if __name__ == "__main__":
    main()
