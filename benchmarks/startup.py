"""Time whole processes that use opkiln, beside one that only imports NumPy.

    python startup.py [--runs 31]

The programs take turns, so machine drift cancels, and each figure is a median.
"""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

OPS = """
import opkiln.pytensor as pt

@pt.op("f32[n, 768], f32[768], f32")
def rms_norm(x, scale, eps):
    return x / pt.sqrt(pt.mean(x * x, axis=-1, keepdims=True) + eps) * scale

@pt.op("f32[n, d]")
def softmax(x):
    return pt.softmax(x)

@pt.op("f32[n], f32")
def above(x, threshold):
    return x[x > threshold]
"""
START = "import numpy as np, opkiln.pytensor as pt; x = np.ones((4, 768), np.float32); "
BASELINE, STANDALONE = "import numpy", "standalone module, first call"
PROGRAMS = {
    BASELINE: BASELINE,
    "import, pt.load, first call": START + "pt.load('built').rms_norm(x, x[0], 1e-6)",
    "import, first eager op": START + "pt.asarray(x) + 1",
    STANDALONE: "import numpy as np; from alone.ops import rms_norm; "
    "x = np.ones((4, 768), np.float32); rms_norm(x, x[0], 1e-6)",
}
COMPILE = START + "import ops; ops.rms_norm(x, x[0], 1e-6)"
BUILD = "from opkiln.aot.cli import main; raise SystemExit(main('build ops.py {}'.split()))"
RATIO_TARGET, STANDALONE_TARGET, COMPILE_TARGET, BUILD_TARGET = 1.3, 1.15, 2, 10


def seconds(code: str, folder: str, cache: str = "cache") -> float:
    settings = {"OPKILN_CACHE_DIR": os.path.join(folder, cache), "PYTHONDONTWRITEBYTECODE": ""}
    command, env = [sys.executable, "-c", code], os.environ | settings
    start = time.perf_counter()
    subprocess.run(command, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=31, help="how often to run each program")
    runs = parser.parse_args().runs

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "ops.py").write_text(OPS)
        seconds(BUILD.format("-o built"), folder)
        building = seconds(BUILD.format("-o alone --standalone"), folder)
        size = max(x.stat().st_size for x in Path(folder, "alone").glob("ops.*"))
        for code in PROGRAMS.values():  # This writes the bytecode, as an install does.
            seconds(code, folder)
        turns = [[seconds(code, folder) for code in PROGRAMS.values()] for _ in range(runs)]
        compiles = [seconds(COMPILE, folder, f"empty{n}") for n in range(min(runs, 5))]

    medians = dict(zip(PROGRAMS, map(statistics.median, zip(*turns, strict=True)), strict=True))
    for name, median in medians.items():
        target = STANDALONE_TARGET if name == STANDALONE else RATIO_TARGET
        ratio = f"{median / medians[BASELINE]:6.2f} times (target: at most {target})"
        print(f"{name:36}{median * 1e3:7.1f} ms{'' if name == BASELINE else ratio}")
    name, median = "import, compile with an empty cache", statistics.median(compiles)
    print(f"{name:36}{median * 1e3:7.1f} ms  (target: under {COMPILE_TARGET} s)")
    name = f"build {size / 1e3:.0f} KB standalone module"
    print(f"{name:36}{building * 1e3:7.1f} ms  (target: under {BUILD_TARGET} s)")


if __name__ == "__main__":
    main()
