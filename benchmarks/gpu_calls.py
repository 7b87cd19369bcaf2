"""Time the host's share of a call on a GPU, against a driver that does nothing.

    python gpu_calls.py

It needs `cc` and the `cuda` extra, and no GPU. No kernel runs, so this says nothing of a GPU's
speed. Each time includes the freeing of the result.
"""

from __future__ import annotations

import ctypes
import os
import subprocess
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

#: What each function leaves in its first parameter.
ANSWERS = {
    "cuDriverGetVersion": ("int", 13000),
    "cuDeviceGetCount": ("int", 1),
    "cuDeviceTotalMem_v2": ("long", 1 << 34),
    "cuModuleGetFunction": ("long", 1),
    "cuMemAllocFromPoolAsync": ("long", 1 << 20),
}
SILENT = """cuInit cuDeviceGet cuDeviceGetName cuDevicePrimaryCtxRetain cuCtxPushCurrent_v2
cuCtxPopCurrent_v2 cuCtxGetDevice cuThreadExchangeStreamCaptureMode cuMemPoolCreate
cuMemPoolSetAttribute cuMemFreeAsync cuMemcpyHtoDAsync_v2 cuModuleLoadData cuLaunchKernel
cuStreamCreate cuStreamGetCtx cuStreamGetCaptureInfo_v3 cuStreamSynchronize cuStreamWaitEvent
cuEventCreate cuEventRecord cuEventDestroy_v2"""
#: Compute capability 8.0.
ATTRIBUTE = "int cuDeviceGetAttribute(int *x, int which) { *x = which == 76 ? 0 : 8; return 0; }"
CALLS = 20_000


def load_null_driver(folder: Path) -> None:
    lines = [f"int {name}(void) {{ return 0; }}" for name in SILENT.split()]
    lines += [f"int {f}({type} *x) {{ *x = {n}; return 0; }}" for f, (type, n) in ANSWERS.items()]
    (source := folder / "null.c").write_text("\n".join([*lines, ATTRIBUTE]))
    flags = ["-shared", "-fPIC", "-O2", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *flags, source, "-o", folder / "libcuda.so.1"], check=True)
    ctypes.CDLL(os.fspath(folder / "libcuda.so.1"))


def report(name: str, call: Callable[[], Any]) -> None:
    call()
    print(f"{name:24}{min(timeit.repeat(call, number=CALLS, repeat=9)) / CALLS * 1e6:6.2f} us")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        load_null_driver(Path(folder))
    import opkiln.pytensor as pt

    add = pt.op("f32[n], f32[n]")(lambda x, y: x + y)
    x, y = (pt.asarray(np.ones(16, np.float32), device="cuda") for _ in range(2))
    report("op(x, y)", lambda: add(x, y))
    report("op(x, y=y)", lambda: add(x, y=y))
    with pt.stream(1 << 16):
        report("op(x, y), on a stream", lambda: add(x, y))
    report("x + y", lambda: x + y)
    report("pt.exp(x)", lambda: pt.exp(x))


if __name__ == "__main__":
    main()
