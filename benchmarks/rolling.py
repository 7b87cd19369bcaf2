"""Checks examples/rolling against numbagg, and times both. numbagg has no `move_max`, so that is
compared with bottleneck's.

    python benchmarks/rolling.py [--shape 2000 2000] [--rounds 3] [NAME ...]

Each library runs in processes of its own, in turn, as idle threads of one would slow the other.
"""

import argparse
import os
import pickle
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

import numpy as np

WINDOW, MIN_COUNT, ALPHA, LIMIT, GROUPS = 20, 3, 0.1, 5, 32
MOVING = ["move_sum", "move_mean", "move_var", "move_std", "move_max"]
NAMES = [*MOVING, "move_exp_mean", "ffill", "group_sum", "group_mean", "group_var", "group_max"]
CASES = list(product(["float32", "float64"], [-1, 0]))
CALLS = 9


def ours(name, x, labels, axis):
    import rolling

    others = {"move_exp_mean": (ALPHA,), "ffill": (LIMIT,)}.get(name, (labels, GROUPS))
    return getattr(rolling, name)(
        x, *((WINDOW, MIN_COUNT) if name in MOVING else others), axis=axis
    )


def theirs(name, x, labels, axis):
    import bottleneck
    import numbagg

    if name in MOVING:
        library = bottleneck if name == "move_max" else numbagg
        return getattr(library, name)(x, window=WINDOW, min_count=MIN_COUNT, axis=axis)
    if name == "move_exp_mean":
        return numbagg.move_exp_nanmean(x, alpha=ALPHA, axis=axis)
    if name == "ffill":
        return numbagg.ffill(x, limit=LIMIT, axis=axis)
    function = getattr(numbagg, name.replace("_", "_nan"))
    return np.moveaxis(function(x, labels, axis=axis, num_labels=GROUPS), -1, axis)


def measure(run, names, shape):
    """For each case, the least time of a call, and a sample of its result."""
    random, found = np.random.default_rng(0), {}
    data = np.where(random.random(shape) < 0.1, np.nan, random.normal(size=shape))
    for name, (dtype, axis) in product(names, CASES):
        x, labels = data.astype(dtype), random.integers(GROUPS, size=shape[axis])
        sample, times = np.asarray(run(name, x, labels, axis)).ravel()[::101].copy(), []
        for _ in range(CALLS):
            start = time.perf_counter()
            run(name, x, labels, axis)
            times.append(time.perf_counter() - start)
        found[name, dtype, axis] = min(times), sample
    return found


def in_a_process(side):
    # Unbound, OpenMP's threads may spin on one core, which costs numbagg milliseconds a call.
    bound = {"OMP_PROC_BIND": "true"} if side == "theirs" else {}
    command = [sys.executable, __file__, *sys.argv[1:], "--side", side]
    return pickle.loads(subprocess.check_output(command, env=os.environ | bound))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--shape", type=int, nargs="+", default=[2000, 2000])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", choices=["ours", "theirs"], help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        # In the place of this folder, where this file would hide the package.
        sys.path[0] = str(Path(__file__).resolve().parents[1] / "examples/rolling/src")
        run = ours if options.side == "ours" else theirs
        pickle.dump(measure(run, options.names, options.shape), sys.stdout.buffer)
        return
    rounds = [(in_a_process("ours"), in_a_process("theirs")) for _ in range(options.rounds)]
    print("| function |", *(f"{dtype}, axis {axis} |" for dtype, axis in CASES))
    print("|---" * (len(CASES) + 1) + "|")
    for name in options.names:
        cells = []
        for case in ((name, *case) for case in CASES):
            tolerance = 1e-3 if "float32" in case else 1e-9
            got, wanted = (side[case][1] for side in rounds[0])
            np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=str(case))
            a, b = (min(x[case][0] for x in side) for side in zip(*rounds, strict=True))
            cells.append(f"{b / a:.1f} ({a * 1e3:.1f} ms) |")
        print(f"| `{name}` |", *cells)


if __name__ == "__main__":
    main()
