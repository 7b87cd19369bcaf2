"""Element types. They are NumPy's own objects; this module names them and says which we support."""

from __future__ import annotations

from functools import cache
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
F16: DType = np.dtype("float16")
F32: DType = np.dtype("float32")
F64: DType = np.dtype("float64")
C64: DType = np.dtype("complex64")
C128: DType = np.dtype("complex128")

#: All but bf16, which is not among NumPy's own.
SUPPORTED: tuple[DType, ...] = (
    *(BOOL, I8, I16, I32, I64, U8, U16, U32, U64),
    *(F16, F32, F64, C64, C128),
)

#: One dtype of each size, for ops that only move elements.
WORDS: tuple[DType, ...] = (U8, I16, I32, I64, C128)

#: What bf16 is without ml_dtypes. Code can be generated for it, but it has no values in Python.
BF16_STAND_IN: DType = np.dtype([("bfloat16", "u2")])
BF16_CODE = 4 + 256 * 16

_CANONICAL = {dtype: dtype for dtype in SUPPORTED}


@cache
def bfloat16() -> DType:
    """Imports ml_dtypes, which takes too long to do at start-up."""
    try:
        import ml_dtypes
    except ImportError:
        return BF16_STAND_IN
    found: DType = np.dtype(ml_dtypes.bfloat16)
    return found


def is_bfloat16(dtype: DType) -> bool:
    char: str = dtype.char
    return char == "E" or (char == "V" and dtype == BF16_STAND_IN)


def is_half(dtype: DType) -> bool:
    """Whether it is f16 or bf16, which are stored as they are and computed in f32."""
    return dtype.itemsize == 2 and kind(dtype) == "f"


def kind(dtype: DType) -> str:
    """NumPy's letter, which is "f" for bf16 too."""
    return "f" if is_bfloat16(dtype) else dtype.kind


def working(dtype: DType) -> DType:
    """f32 for a half float, and any other dtype itself."""
    return F32 if is_half(dtype) else dtype


def real_part(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts, and any other dtype itself."""
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def name(dtype: DType) -> str:
    """The short spelling, such as `f32`, or NumPy's for a dtype that has none."""
    if is_bfloat16(dtype):
        return "bf16"
    return f"{dtype.kind}{dtype.itemsize * 8}" if dtype.kind in "iufc" else dtype.name


def supported(dtype: Any, what: str = "dtype") -> DType:
    """The native-endian dtype that `dtype` spells, or a TypeError that lists the supported ones."""
    dtype = bfloat16() if isinstance(dtype, str) and dtype == "bfloat16" else np.dtype(dtype)
    found = _CANONICAL.get(dtype if dtype.isnative else dtype.newbyteorder("="))
    if found is not None:
        return found
    if not is_bfloat16(dtype):
        names = ", ".join(map(name, SUPPORTED))
        raise TypeError(
            f"{what} {name(dtype)} ({dtype}) is not supported; opkiln has {names} and bf16"
        )
    if dtype == BF16_STAND_IN:
        raise TypeError("bf16 needs the ml_dtypes package, which is not installed")
    return bfloat16()


def parse(text: str) -> DType:
    """Read a short spelling or NumPy's. `i8` and `u8` count bits here, not bytes."""
    letter, bits = text[:1], text[1:]
    kinds = {"i": "int", "u": "uint", "f": "float", "c": "complex"}
    spelling = kinds[letter] + bits if letter in kinds and bits.isdigit() else text
    if text in ("bf16", "bfloat16"):
        return bfloat16()
    if spelling not in np.sctypeDict:  # `np.dtype` would also read codes, and warn of some.
        raise TypeError(f"unknown dtype {text!r}; write one such as f32, i64 or bool")
    return supported(np.sctypeDict[spelling])


def code(dtype: DType) -> int:
    """How the C ABI names a dtype: DLPack's type code, plus 256 times the number of bits."""
    if is_bfloat16(dtype):
        return BF16_CODE
    return {"i": 0, "u": 1, "f": 2, "c": 5, "b": 6}[dtype.kind] + 256 * 8 * dtype.itemsize


def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer or boolean dtype."""
    bits = 1 if dtype.kind == "b" else dtype.itemsize * 8
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if dtype.kind == "i" else (0, (1 << bits) - 1)
