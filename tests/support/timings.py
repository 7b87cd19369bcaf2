"""Prints the times that docs/reliability.md states.

python tests/support/timings.py
"""

import signal
import statistics
import time

import numpy as np
from fuzz import compile_here

import opkiln.pytensor as pt

_MIXED = [
    lambda y, x: y * x,
    lambda y, x: pt.tanh(y),
    lambda y, x: pt.where(y > 0, y, x),
    lambda y, x: y[::-1] + x,
]


def milliseconds_to_stop(signals=20):
    """They come at even steps through the tenth of a second between two turns of the handlers."""

    @pt.op("f64")
    def spin(x):
        while x > 0:
            x += 1
        return x

    spin(0)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for n in range(signals):
        delay, start = 0.1 * (1 + n / signals), time.perf_counter()
        signal.setitimer(signal.ITIMER_REAL, delay)
        try:
            spin(1)
        except KeyboardInterrupt:
            yield 1000 * (time.perf_counter() - start - delay)


def seconds_for_a_chain(steps, count):
    """The CPU time to trace, compile and run it."""

    def chain(x):
        y = x + time.time_ns() % 10**6  # So it is not in the cache.
        for step in iter(steps * (count // len(steps))):  # A loop over an iterator is unrolled.
            y = step(y, x)
        return y

    start = time.process_time()
    pt.op("f32[n]")(chain)(np.ones(9, np.float32))
    return time.process_time() - start


def main():
    compile_here()
    waits = [*milliseconds_to_stop()]
    print(f"Ctrl-C: median {statistics.median(waits):.0f} ms, worst {max(waits):.0f} ms")
    for name, steps in ("additions", [lambda y, x: y + 1]), ("mixed ops", _MIXED):
        for count in 1000, 10_000:
            print(f"{count:,} {name}: {seconds_for_a_chain(steps, count):.1f} s", flush=True)


if __name__ == "__main__":
    main()
