"""Time each model beside ONNX Runtime and OpenVINO, in f32, after checking that they agree.

    python compare.py FOLDER [NAME ...] [--rounds 7] [--only build,run,start]

FOLDER is what export.py wrote. Each model is built once, with its sizes symbolic. Each engine has
its own process, so thread pools do not fight, and they take turns, so machine drift cancels.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
from building import report_build
from engines import ENGINES, Model
from inputs import DOWNLOADED, EXPORTED, QUANTISED_TOLERANCE, TOLERANCE, inputs

BATCHES = (1, 8)
SECONDS_PER_ROUND, SECONDS_TO_IDLE = 0.15, 0.05

_model: Model


def _load(engine: str, path: Path) -> None:
    global _model
    _model = ENGINES[engine](path)


def _first_output(name: str, batch: int) -> np.ndarray:
    return np.array(_model(inputs(name, batch))[0])


def _round(name: str, batch: int) -> float:
    given = inputs(name, batch)
    timer = timeit.Timer(lambda: _model(given))
    once = timer.timeit(1)
    count = int(SECONDS_PER_ROUND / once)
    return statistics.median(timer.repeat(count, 1)) if count else once


def steady_leads(path: Path, rounds: int) -> Iterator[float]:
    with ExitStack() as stack:
        pools = [
            stack.enter_context(ProcessPoolExecutor(1, get_context("spawn"), _load, (engine, path)))
            for engine in ENGINES
        ]

        def each(function: Callable[[str, int], Any], batch: int) -> list[Any]:
            results = []
            for pool in pools:
                time.sleep(SECONDS_TO_IDLE)
                results.append(pool.submit(function, path.stem, batch).result())
            return results

        for batch in BATCHES:
            ours, reference, _ = each(_first_output, batch)
            error = np.linalg.norm(ours - reference) / np.linalg.norm(reference)
            if not error <= (QUANTISED_TOLERANCE if "quantised" in path.stem else TOLERANCE):
                raise SystemExit(f"{path.stem} differs from ONNX Runtime by {error:.1e}")
            yield report(f"{path.stem}, {batch}", [each(_round, batch) for _ in range(rounds)])


def start_lead(path: Path, rounds: int) -> float:
    def to_first_result(engine: str) -> float:
        command = [sys.executable, Path(__file__).with_name("engines.py"), engine, path]
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout
            assert child.stdout.readline(), f"{engine} failed"
            return time.perf_counter() - start

    times = [list(map(to_first_result, ENGINES)) for _ in range(rounds)]
    return report(f"{path.stem}, start", times)


def report(name: str, rounds: list[list[float]]) -> float:
    """Gives the lead over the faster peer."""
    ours, *peers = medians = list(map(statistics.median, zip(*rounds, strict=True)))
    columns = "".join(f"{seconds * 1e3:14.2f}" for seconds in medians)
    print(f"{name:24}{columns}{min(peers) / ours:8.2f}", flush=True)
    return min(peers) / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=[*DOWNLOADED, *EXPORTED])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--only", default="build,run,start")
    args = parser.parse_args()
    paths = [args.folder / f"{name}.onnx" for name in args.names]
    for path in paths if "build" in args.only else ():
        report_build(path)
    print(f"{'milliseconds':24}{''.join(f'{engine:>14}' for engine in ENGINES)}{'lead':>8}")
    if "run" in args.only:
        summarise([lead for path in paths for lead in steady_leads(path, args.rounds)])
    if "start" in args.only:
        summarise([start_lead(path, args.rounds) for path in paths])


def summarise(leads: list[float]) -> None:
    print(f"geometric mean {statistics.geometric_mean(leads):.2f}; worst {min(leads):.2f}")


if __name__ == "__main__":
    main()
