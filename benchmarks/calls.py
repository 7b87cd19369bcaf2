"""What a call on 16 elements costs, for each kind of signature, in nanoseconds."""

from __future__ import annotations

import timeit
from typing import Any, NamedTuple

import numpy as np

import opkiln.pytensor as pt


class Both(NamedTuple):
    y: Any
    z: Any


def scale(x: Any, factor: Any = 2.0) -> Any:
    return x * factor


def main() -> None:
    names = {
        "x": np.ones(16),
        "plain": pt.op("f64[n], f64")(scale),
        "choice": pt.op("f64[n], 'up' | 'down'")(lambda x, how: x * (2.0 if how == "up" else 0.5)),
        "bare": pt.op(scale),
        "pair": pt.op("f64[n]")(lambda x: (x * 2, x * 3)),
        "named": pt.op("f64[n]")(lambda x: Both(x * 2, x * 3)),
        "batched": pt.op("f64[..., n], f64")(scale),
    }
    calls = ["plain(x, 2.0)", "plain(x)", "plain(x, factor=2.0)", "choice(x, 'up')"]
    calls += ["choice(x, how='up')", "bare(x, 2.0)", "bare(x)", "pair(x)", "named(x)", "batched(x)"]
    timers = {call: timeit.Timer(call, globals=names) for call in calls}
    rounds = [{call: timer.timeit(500) for call, timer in timers.items()} for _ in range(100)]
    for call in calls:
        print(f"{call:24}{min(times[call] for times in rounds) * 2e6:8.0f}")


if __name__ == "__main__":
    main()
