"""Time the MiniLM example beside ONNX Runtime, after checking that they agree.

    python minilm.py BUILT

BUILT is what `opkiln build examples/minilm/minilm.py -o BUILT` wrote. Each engine has its own
process, so thread pools do not fight, and they take turns, so machine drift cancels.
"""

from __future__ import annotations

import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context

import numpy as np

SHAPES = [(1, 16), (1, 128), (8, 128)]
ROUNDS, SECONDS_PER_ROUND, SECONDS_TO_IDLE = 11, 0.2, 0.2


@cache
def load(engine: str, path: str) -> Callable[..., np.ndarray]:
    if engine == "opkiln":
        import opkiln.pytensor as pt

        return pt.load(path).embed
    import onnxruntime

    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])

    def embed(ids: np.ndarray, mask: np.ndarray) -> np.ndarray:
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        pooled = (mask[:, None, :].astype(np.float32) @ session.run(None, inputs)[0])[:, 0]
        return pooled / np.linalg.norm(pooled, axis=1, keepdims=True)

    return embed


def tokens(shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each row has a few more places of padding than the last."""
    ids = np.random.default_rng(0).integers(1000, 30000, shape)
    lengths = shape[1] - 5 * np.arange(shape[0])
    return ids, (np.arange(shape[1]) < lengths[:, None]).astype(np.int64)


def run(engine: str, path: str, shape: tuple[int, int]) -> np.ndarray:
    return load(engine, path)(*tokens(shape))


def time_round(engine: str, path: str, shape: tuple[int, int]) -> float:
    embed, inputs = load(engine, path), tokens(shape)
    timer = timeit.Timer(lambda: embed(*inputs))
    count = max(2, int(SECONDS_PER_ROUND / timer.timeit(1)))
    return timer.timeit(count) / count


def time_start(engine: str, path: str) -> float:
    """From starting Python to having one embedding."""
    command, start = [sys.executable, __file__, engine, path], time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
        assert child.stdout
        assert child.stdout.readline(), f"{engine} failed"
        return time.perf_counter() - start


def report(name: str, rounds: list[list[float]], note: str = "") -> None:
    theirs, ours = map(statistics.median, zip(*rounds, strict=True))
    print(f"{name:18}{theirs * 1e3:14.2f}{ours * 1e3:10.2f}{theirs / ours:8.2f}{note}", flush=True)


def main(built: str) -> None:
    from huggingface_hub import hf_hub_download

    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    engines = [("onnxruntime", model), ("opkiln", built)]
    pools = {engine: ProcessPoolExecutor(1, get_context("spawn")) for engine in engines}

    def each(function: Callable[..., object], shape: tuple[int, int]) -> list:
        results = []
        for engine, pool in pools.items():
            time.sleep(SECONDS_TO_IDLE)
            results.append(pool.submit(function, *engine, shape).result())
        return results

    print(f"{'milliseconds':18}{'onnxruntime':>14}{'opkiln':>10}{'lead':>8}{'least cosine':>14}")
    for shape in SHAPES:
        cosine = np.vecdot(*(x.astype(np.float64) for x in each(run, shape))).min()
        if not cosine >= 0.9999:
            raise SystemExit(f"the embeddings differ at {shape}: their cosine is {cosine}")
        rounds = [each(time_round, shape) for _ in range(ROUNDS)]
        report("{} x {} tokens".format(*shape), rounds, f"{cosine:14.7f}")
    for pool in pools.values():
        pool.shutdown()
    report("first embedding", [[time_start(*engine) for engine in engines] for _ in range(ROUNDS)])


if __name__ == "__main__":
    if len(sys.argv) == 3:
        print(run(*sys.argv[1:], SHAPES[0]).shape, flush=True)
    else:
        main(*sys.argv[1:])
