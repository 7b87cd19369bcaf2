"""Everything that needs a real GPU, with no network: `make gpu`.

The interpreter must have NumPy, llvmlite, numba-cuda, mpmath, pytest, xdist and PyTorch. The steps
go from the most telling down, and share one deadline. Those that it cuts short are reported as
unfinished.
"""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
NEEDED = ("numpy", "llvmlite", "numba_cuda", "mpmath", "pytest", "xdist", "torch")


def steps(cache: Path, sample: bool) -> dict[str, tuple[list[str], dict[str, str]]]:
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--gpu", "-m", "cuda", f"--kernel-cache={cache}"]
    parallel = [*pytest, "-n", "auto", "--dist", "worksteal", *["--exhaustive"] * (not sample)]
    sanitizer = [shutil.which("compute-sanitizer") or "compute-sanitizer", "--error-exitcode", "1"]
    sanitizer += ["--report-api-errors", "no", "--target-processes", "application-only"]
    # These have what the emulator can only model: tensor cores, atomics, streams and graphs.
    kernels = [f"tests/codegen/test_cuda_{name}.py" for name in ("products", "indices")]
    runtime = [f"tests/aot/test_cuda_{name}.py" for name in ("streams", "runtime")]
    templates = [f"tests/codegen/test_cuda_{name}.py" for name in ("kernels", "loops")]
    templates += ["tests/pytensor/test_semantics.py"]

    def sanitized(tool: str, files: list[str]) -> tuple[list[str], dict[str, str]]:
        return [*sanitizer, "--tool", tool, *pytest, *files], {}

    return {
        "build": ([*python, "opkiln.pytensor.prebuild"], {}),
        "first tests": ([*parallel, *kernels, *runtime], {}),
        "first memcheck": sanitized("memcheck", kernels),
        "first racecheck": sanitized("racecheck", kernels),
        "shapes": ([sys.executable, "benchmarks/gpu_shapes.py"], {}),
        "benchmark": ([sys.executable, "benchmarks/gpu.py"], {}),
        "tests on cubins": (parallel, {}),
        "tests on PTX": ([*pytest, "-n", "auto"], {"CUDA_FORCE_PTX_JIT": "1"}),
        "loops": ([sys.executable, "benchmarks/gpu_programs.py"], {}),
        "memcheck": sanitized("memcheck", templates),
        "racecheck": sanitized("racecheck", templates),
    }


def run(command: list[str], environment: dict[str, str], seconds: float) -> str:
    try:
        process = subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True)
    except FileNotFoundError:
        return f"FAILED: {command[0]} is not installed"
    try:
        return "FAILED" if process.wait(max(seconds, 0)) else "passed"
    except subprocess.TimeoutExpired:
        return "UNFINISHED at the deadline"
    finally:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--exhaustive", action="store_true", help="every case on cubins, not a sample"
    )
    parser.add_argument("--minutes", type=float, default=9.5, help="the deadline")
    parser.add_argument("--only", help="comma-separated names of the steps to run after the build")
    options = parser.parse_args()
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}; set PYTHON to one that has them")
    deadline, outcomes = time.monotonic() + 60 * options.minutes, {}
    with tempfile.TemporaryDirectory() as scratch:
        # The source imports only in its installed shape, under `opkiln`.
        Path(scratch, "opkiln").mkdir()
        for package in ("ir", "codegen", "aot", "pytensor"):
            Path(scratch, "opkiln", package).symlink_to(ROOT / package)
        path = os.pathsep.join(filter(None, [scratch, os.environ.get("PYTHONPATH")]))
        cache = Path(scratch, "cache")
        shared = os.environ | {"PYTHONPATH": path, "OPKILN_CACHE_DIR": str(cache)}
        for name, (command, settings) in steps(cache, not options.exhaustive).items():
            if name == "build" or name in (options.only or name).split(","):
                print(f"== {name}", flush=True)
                start = time.monotonic()
                outcome = run(command, shared | settings, deadline - start)
                outcomes[name] = f"{outcome} ({time.monotonic() - start:.0f} s)"
    print(*(f"{name + ':':17}{outcome}" for name, outcome in outcomes.items()), sep="\n")
    return int(not all(outcome.startswith("passed") for outcome in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())
