"""Loops over the vector math functions, compiled and callable on NumPy arrays."""

from __future__ import annotations

import ctypes
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from opkiln.codegen.llvm import I64, VOID, Module, Type, machine, pointer
from opkiln.codegen.scalar.math import FUNCTIONS

BINARY = {"atan2", "hypot", "logaddexp", "pow"}

_FLAGS = {
    "x86-64-v2": {"sse4_2", "popcnt"},
    "x86-64-v3": {"avx2", "fma", "bmi2"},
    "x86-64-v4": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
}


def runnable_levels() -> list[str]:
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return [level for level, needed in _FLAGS.items() if needed <= flags]


def loops(names: Iterable[str], level: str, bits: int, lanes: int) -> str:
    """LLVM IR with `loop_NAME(out, x, y, count)` for each name."""
    module, array = Module(), pointer(Type("float", bits))
    for name in names:
        parameters = [array, array, array, I64]
        b = module.function(f"loop_{name}", VOID, parameters, cpu=level, exported=True)
        out, x, y, count = b.arguments
        with b.loop(count, step=lanes) as i:
            operands = [(at + i).load(lanes) for at in ((x, y) if name in BINARY else (x,))]
            (out + i).store(FUNCTIONS[name](b, *operands))
    return str(module)


class Library:
    """The loops for one level, width and lane count. Linking fails on any undefined symbol."""

    def __init__(self, names: Iterable[str], level: str, bits: int, lanes: int) -> None:
        self.dtype, self.lanes = np.dtype(f"float{bits}"), lanes
        with tempfile.TemporaryDirectory() as folder:
            source, library = Path(folder, "loops.o"), Path(folder, "loops.so")
            source.write_bytes(machine.object_code(loops(names, level, bits, lanes)))
            subprocess.run(["ld", "-shared", "--no-undefined", "-o", library, source], check=True)
            self.handle = ctypes.CDLL(str(library))

    def __call__(self, name: str, *operands: np.ndarray) -> np.ndarray:
        count = len(operands[0])
        padded = [np.pad(np.asarray(x, self.dtype), (0, -count % self.lanes)) for x in operands]
        out = np.empty_like(padded[0])
        addresses = [ctypes.c_void_p(x.ctypes.data) for x in (out, padded[0], padded[-1])]
        self.handle[f"loop_{name}"](*addresses, ctypes.c_int64(len(out)))
        return out[:count]
