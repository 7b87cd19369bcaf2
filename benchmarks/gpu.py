"""Time opkiln on a GPU beside PyTorch eager and torch.compile, with the bandwidth achieved.

    python gpu.py [--only softmax,matmul] [--scale 8]

Calls are queued back to back between two CUDA events, so a time is the greater of the GPU's and the
host's share. Bandwidth counts each argument and result once, and is set beside a copy's. Workloads
are scaled up to outgrow the L2 cache. A result that differs from PyTorch's is not timed.
"""

from __future__ import annotations

import argparse
import dataclasses
import statistics
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from compare import load
from engines import torch_body
from workload import Workload

import opkiln.pytensor as pt

ROUNDS, CALLS = 5, 20


def scaled(name: str, work: Workload, scale: int) -> Workload:
    if work.group == "matmul":
        return work
    factors = {"symmetrise": {"n": scale**0.5}, "embedding_bag": {"n": scale}}
    chosen = factors.get(name, {next(iter(work.dims)): scale})
    dims = {dim: int(size * chosen.get(dim, 1)) for dim, size in work.dims.items()}
    return dataclasses.replace(work, dims=dims)


def seconds(calls: dict[str, Callable[[], Any]]) -> dict[str, float]:
    """The median for each, taking turns."""
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS + 1):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            start.record()
            for _ in range(CALLS):
                call()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) / 1e3 / CALLS)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def owned(inputs: list[torch.Tensor]) -> list[Any]:
    """A call on borrowed memory would also hand it over between the two libraries' streams."""
    return [pt.asarray(x, copy=True) for x in inputs]


def listed(result: Any) -> list[torch.Tensor]:
    return [torch.from_dlpack(x) for x in (result if isinstance(result, tuple) else [result])]


def check(got: list[torch.Tensor], wanted: list[torch.Tensor]) -> None:
    for x, y in zip(got, wanted, strict=True):
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            raise ValueError(f"{x.dtype}{x.shape}, not {y.dtype}{y.shape}")
        if x.dtype.is_floating_point:
            tolerance, x, y = max(1e-3, 4 * torch.finfo(x.dtype).eps), x.double(), y.double()
            wrong = not torch.linalg.norm(x - y) <= tolerance * torch.linalg.norm(y)
        else:
            wrong = (x != y).float().mean() > 1e-4  # rounding may break a rare argmin tie
        if wrong:
            raise ValueError("wrong values")


def measure(work: Workload) -> tuple[dict[str, float], int]:
    """Seconds a call for each engine, and the bytes that a call must move."""
    inputs = [torch.from_numpy(x).cuda() for x in work.inputs()]
    torch.compiler.reset()
    eager = work.tuned["torch"](torch) if "torch" in work.tuned else torch_body(work)
    calls = {
        "torch": partial(eager, *inputs),
        "inductor": partial(torch.compile(torch_body(work), dynamic=False), *inputs),
        "opkiln": partial(pt.op(work.signature)(partial(work.body, pt)), *owned(inputs)),
    }
    results = listed(calls["opkiln"]())
    check(results, listed(calls["torch"]()))
    return seconds(calls), sum(x.numel() * x.element_size() for x in [*inputs, *results])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="comma-separated workload names")
    parser.add_argument(
        "--scale", type=int, default=8, help="how much to enlarge `fused` workloads"
    )
    options = parser.parse_args()
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a real GPU, and PyTorch finds none")
    source = torch.zeros(1 << 28, device="cuda")
    copy = (
        2
        * source.nbytes
        / seconds({"copy": partial(torch.empty_like(source).copy_, source)})["copy"]
    )
    print(f"{torch.cuda.get_device_name()}: a copy moves {copy / 1e9:.0f} GB/s")
    print(
        f"{'microseconds':18}{'torch':>10}{'inductor':>10}{'opkiln':>10}{'GB/s':>8}{'of copy':>9}"
    )
    leads: dict[str, list[float]] = {"fused": [], "matmul": []}
    failures = 0
    for name, work in load("suite").items():
        if work.group in leads and name in (options.only or name).split(","):
            try:
                times, moved = measure(scaled(name, work, options.scale))
            except Exception as error:
                failures += 1
                print(f"{name:18}{type(error).__name__}: {error}"[:200], flush=True)
                continue
            leads[work.group].append(times["inductor"] / times["opkiln"])
            cells, rate = (
                "".join(f"{t * 1e6:10.1f}" for t in times.values()),
                moved / times["opkiln"],
            )
            print(f"{name:18}{cells}{rate / 1e9:8.0f}{rate / copy:9.0%}", flush=True)
    for group, ratios in leads.items():
        if ratios:
            print(
                f"{group}: lead over torch.compile, geomean {statistics.geometric_mean(ratios):.2f}"
            )
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
