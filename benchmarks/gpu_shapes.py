"""Time, on a GPU and beside PyTorch, what has kernels of its own: tensor cores, splits, sorts.

    python gpu_shapes.py [--only half_matmul,sort]

PyTorch's side is cuBLAS, cuDNN, FlashAttention and CUB. The method is that of `gpu.py`.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch
from gpu import check, listed, owned, seconds

import opkiln.pytensor as pt

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
DTYPES |= {"i8": torch.int8, "i64": torch.int64}
#: Integers are below this, so that they can index a tensor of that size.
BINS = 10


class Shape(NamedTuple):
    ours: Callable[..., Any]
    theirs: Callable[..., Any]
    #: The dtype and the shape of each argument.
    arguments: list[tuple[str, tuple[int, ...]]]

    def inputs(self) -> list[torch.Tensor]:
        def make(name: str, shape: tuple[int, ...]) -> torch.Tensor:
            draw = torch.randn if "f" in name else partial(torch.randint, BINS)
            return draw(shape, dtype=DTYPES[name], device="cuda")

        return [make(*argument) for argument in self.arguments]


def attention(q: Any, k: Any, v: Any) -> Any:
    return pt.softmax(q @ k.mT / 8) @ v


def gram(x: Any) -> Any:
    return x.T @ x


def index_add(x: Any, indices: Any, values: Any) -> Any:
    return x.index_add(0, indices, values)


SQUARE, MANY, NN = (4096, 4096), (10**7,), torch.nn.functional
SHAPES = {
    "half_matmul": Shape(pt.matmul, torch.matmul, [("f16", SQUARE)] * 2),
    "bf16_matmul": Shape(pt.matmul, torch.matmul, [("bf16", SQUARE)] * 2),
    "byte_matmul": Shape(
        lambda x, y: pt.matmul(x, y.T, dtype=pt.int32),
        lambda x, y: torch._int_mm(x, y.T),
        [("i8", SQUARE)] * 2,
    ),
    "half_conv": Shape(
        lambda x, w: pt.conv(x, w, padding=1),
        partial(NN.conv2d, padding=1),
        [("f16", (32, 128, 56, 56)), ("f16", (128, 128, 3, 3))],
    ),
    "half_attention": Shape(
        attention, NN.scaled_dot_product_attention, [("f16", (8, 12, 1024, 64))] * 3
    ),
    "gram": Shape(gram, gram, [("f32", (10**6, 64))]),
    "one_row": Shape(lambda x: pt.softmax(x), partial(torch.softmax, dim=0), [("f32", MANY)]),
    "bins": Shape(pt.scatter_add, index_add, [("i64", (BINS,)), ("i64", MANY), ("i64", MANY)]),
    "float_bins": Shape(
        pt.scatter_add, index_add, [("f32", (BINS,)), ("i64", MANY), ("f32", MANY)]
    ),
    "sort": Shape(lambda x: pt.sort(x), lambda x: torch.sort(x).values, [("f32", MANY)]),
}
if not find_spec("ml_dtypes"):
    del SHAPES["bf16_matmul"]


def measure(shape: Shape) -> dict[str, float]:
    inputs = shape.inputs()
    op = pt.op(", ".join(f"{name}{[*sizes]}" for name, sizes in shape.arguments))(shape.ours)
    calls = {"torch": partial(shape.theirs, *inputs), "opkiln": partial(op, *owned(inputs))}
    check(listed(calls["opkiln"]()), listed(calls["torch"]()))
    return seconds(calls)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", help="comma-separated names")
    options, failures = parser.parse_args(), 0
    if not torch.cuda.is_available():
        raise SystemExit("this benchmark needs a real GPU, and PyTorch finds none")
    print(f"{torch.cuda.get_device_name()}\n{'microseconds':18}{'torch':>10}{'opkiln':>10}  speed")
    for name, shape in SHAPES.items():
        if name in (options.only or name).split(","):
            try:
                theirs, ours = measure(shape).values()
                row = f"{theirs * 1e6:10.1f}{ours * 1e6:10.1f}{theirs / ours:7.0%}"
            except Exception as error:
                failures, row = failures + 1, f"{type(error).__name__}: {error}"[:200]
            print(f"{name:18}{row}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    raise SystemExit(main())
