"""Element types. They are NumPy's own objects; this module names them and says which we support."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]

BOOL: DType = np.dtype("bool")
I8: DType = np.dtype("int8")
I16: DType = np.dtype("int16")
I32: DType = np.dtype("int32")
I64: DType = np.dtype("int64")
U8: DType = np.dtype("uint8")
U16: DType = np.dtype("uint16")
U32: DType = np.dtype("uint32")
U64: DType = np.dtype("uint64")
F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")

SUPPORTED: tuple[DType, ...] = (BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F32, F64)

#: One dtype of each size, for ops that only move elements.
WORDS: tuple[DType, ...] = (U8, I16, I32, I64)

_CANONICAL = {dtype: dtype for dtype in SUPPORTED}


def name(dtype: DType) -> str:
    """The short spelling, such as `f32`, or NumPy's for a dtype that has none."""
    return f"{dtype.kind}{dtype.itemsize * 8}" if dtype.kind in "iufc" else dtype.name


def supported(dtype: Any, what: str = "dtype") -> DType:
    """The native-endian dtype that `dtype` spells, or a TypeError that lists the supported ones."""
    dtype = np.dtype(dtype)
    found = _CANONICAL.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    if found is None:
        names = ", ".join(map(name, SUPPORTED))
        raise TypeError(f"{what} {name(dtype)} ({dtype}) is not supported; opkiln has {names}")
    return found


def parse(text: str) -> DType:
    """Read a short spelling or NumPy's. `i8` and `u8` count bits here, not bytes."""
    kind, bits = text[:1], text[1:]
    kinds = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
    spelling = kinds[kind] + bits if kind in kinds and bits.isdigit() else text
    if text in ("bf16", "bfloat16"):
        raise TypeError("dtype bf16 is not supported")
    try:
        dtype = np.dtype(spelling)
    except TypeError:
        raise TypeError(f"unknown dtype {text!r}; write one such as f32, i64 or bool") from None
    return supported(dtype)


def code(dtype: DType) -> int:
    """How the C ABI names a dtype: DLPack's type code, plus 256 times the number of bits."""
    return {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[dtype.kind] + 256 * 8 * dtype.itemsize


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    bits = 1 if dtype.kind == "b" else dtype.itemsize * 8
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)
