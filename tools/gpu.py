"""Everything that needs a real GPU, with no network: `make gpu`.

The interpreter must have NumPy, llvmlite, numba-cuda, mpmath, pytest, xdist and PyTorch. The steps
go from the most telling down. Each has a share of the time that is left, so one that hangs does not
starve the others. Those that are cut short are reported as unfinished.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
#: It outlasts a run, so that the next one compiles only what has changed.
CACHE = ROOT / "build/gpu-cache"
NEEDED = ("numpy", "llvmlite", "numba_cuda", "mpmath", "pytest", "xdist", "torch")
#: For an interrupted pytest to print the failures that it has met.
SECONDS_TO_REPORT = 5


class Step(NamedTuple):
    #: Its share of the time, beside those of the steps after it.
    weight: float
    command: list[str]
    settings: dict[str, str] | None = None


def steps(exhaustive: bool) -> dict[str, Step]:
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--tb=short", "--gpu", "-m", "cuda"]
    pytest += [f"--kernel-cache={CACHE}"]
    parallel = [*pytest, "-n", "auto", "--dist", "worksteal", *["--exhaustive"] * exhaustive]
    sanitizer = ["compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"]
    sanitizer += ["--target-processes", "application-only", "--tool"]
    # These have what the emulator can only model: tensor cores, atomics, streams and graphs.
    kernels = [f"tests/codegen/test_cuda_{name}.py" for name in ("products", "indices")]
    runtime = [f"tests/aot/test_cuda_{name}.py" for name in ("streams", "runtime")]
    runtime += ["tests/pytensor/test_pytorch.py"]
    templates = [f"tests/codegen/test_cuda_{name}.py" for name in ("kernels", "loops")]
    templates += ["tests/pytensor/test_semantics.py"]
    return {
        "build": Step(30, [*python, "opkiln.pytensor.prebuild"]),
        "first tests": Step(12, [*parallel, *kernels, *runtime]),
        "shapes": Step(6, [sys.executable, "benchmarks/gpu_shapes.py"]),
        "tests on cubins": Step(14, parallel),
        "first memcheck": Step(4, [*sanitizer, "memcheck", *pytest, *kernels]),
        "first racecheck": Step(4, [*sanitizer, "racecheck", *pytest, *kernels]),
        "benchmark": Step(6, [sys.executable, "benchmarks/gpu.py"]),
        "tests on PTX": Step(1, [*parallel, *kernels, *templates], {"CUDA_FORCE_PTX_JIT": "1"}),
        "loops": Step(1, [sys.executable, "benchmarks/gpu_programs.py"]),
        "memcheck": Step(1, [*sanitizer, "memcheck", *pytest, *templates]),
        "racecheck": Step(1, [*sanitizer, "racecheck", *pytest, *templates]),
    }


def run(command: list[str], environment: dict[str, str], seconds: float) -> str:
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job's would be ignored.
    try:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    except FileNotFoundError:
        return f"FAILED: {command[0]} is not on PATH"
    try:
        return "FAILED" if process.wait(seconds) else "passed"
    except subprocess.TimeoutExpired:
        return "UNFINISHED"
    finally:
        for ending in signal.SIGINT, signal.SIGKILL:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, ending)
                process.wait(SECONDS_TO_REPORT)


def run_all(chosen: dict[str, Step], environment: dict[str, str], seconds: float) -> dict[str, str]:
    """Nothing can follow a build that has not passed."""
    deadline, outcomes = time.monotonic() + seconds, {}
    for n, (name, step) in enumerate(chosen.items()):
        print(f"== {name}", flush=True)
        start, weights = time.monotonic(), sum(x.weight for x in [*chosen.values()][n:])
        share = (deadline - start) * step.weight / weights
        outcome = run(step.command, environment | (step.settings or {}), share)
        outcomes[name] = f"{outcome} ({time.monotonic() - start:.0f} s)"
        if name == "build" and outcome != "passed":
            break
    return outcomes


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--exhaustive", action="store_true", help="every case, not a sample")
    parser.add_argument("--minutes", type=float, default=9.5, help="for all the steps")
    parser.add_argument("--only", help="comma-separated names of the steps to run after the build")
    options = parser.parse_args()
    known = steps(options.exhaustive)
    names = {"build", *map(str.strip, options.only.split(","))} if options.only else {*known}
    if unknown := names - known.keys():
        parser.error(f"there is no step {min(unknown)!r}; the steps are {', '.join(known)}")
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}; set PYTHON to one that has them")
    with tempfile.TemporaryDirectory() as scratch:
        # The source imports only in its installed shape, under `opkiln`.
        Path(scratch, "opkiln").mkdir()
        for package in ("ir", "codegen", "aot", "pytensor"):
            Path(scratch, "opkiln", package).symlink_to(ROOT / package)
        path = os.pathsep.join(filter(None, [scratch, os.environ.get("PYTHONPATH")]))
        shared = {"PYTHONPATH": path, "OPKILN_CACHE_DIR": str(CACHE), "PYTHONUNBUFFERED": "1"}
        chosen = {name: step for name, step in known.items() if name in names}
        outcomes = run_all(chosen, os.environ | shared, 60 * options.minutes)
    print(*(f"{name + ':':17}{outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(not all(outcome.startswith("passed") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
