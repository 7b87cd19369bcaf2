"""Time a step of the GPT-2 example beside ONNX Runtime's, after checking that they agree.

    python gpt2.py BUILT MODEL

BUILT is what `opkiln build examples/gpt2/gpt2.py -o BUILT` wrote, and MODEL the distilgpt2.onnx of
models/export.py. The engines take turns, so machine drift cancels, and idle in between.
"""

from __future__ import annotations

import statistics
import sys
import time
import timeit
from collections.abc import Callable

import numpy as np
import onnxruntime

import opkiln.pytensor as pt

LAYERS, HEADS, CAPACITY, HEAD_SIZE = 6, 12, 1024, 64
#: A batch size, and the tokens that are in the cache.
CASES = [(1, 15), (1, 127), (1, 1023), (8, 127)]
ROUNDS, STEPS_PER_ROUND, SECONDS_TO_IDLE = 7, 7, 0.1


def time_round(step: Callable[[], np.ndarray]) -> float:
    time.sleep(SECONDS_TO_IDLE)
    return statistics.median(timeit.repeat(step, number=1, repeat=STEPS_PER_ROUND))


def compare(
    step: Callable[..., np.ndarray], session: onnxruntime.InferenceSession, batch: int, past: int
) -> None:
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 50000, (batch, 1))
    cache = rng.standard_normal((LAYERS, 2, batch, HEADS, CAPACITY, HEAD_SIZE), np.float32)
    arrays = [ids, *(x[:, :, :past].copy() for layer in cache for x in layer)]
    given = dict(zip((x.name for x in session.get_inputs()), arrays, strict=True))
    engines = [lambda: session.run(None, given)[0][:, -1], lambda: step(ids, past, cache)]
    wanted, found = (engine() for engine in engines)
    if not (error := np.linalg.norm(found - wanted) / np.linalg.norm(wanted)) <= 1e-4:
        raise SystemExit(f"the logits differ by {error:.1e} after {past} tokens")
    rounds = [[time_round(engine) for engine in engines] for _ in range(ROUNDS)]
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    name = f"{batch} x {past} cached"
    print(f"{name:18}{theirs * 1e3:14.2f}{ours * 1e3:10.2f}{theirs / ours:8.2f}", flush=True)


def main(built: str, model: str) -> None:
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    print(f"{'milliseconds':18}{'onnxruntime':>14}{'opkiln':>10}{'lead':>8}")
    for batch, past in CASES:
        compare(pt.load(built).step, session, batch, past)


if __name__ == "__main__":
    main(*sys.argv[1:])
