"""Dtypes, which are NumPy's own objects, and constants."""

from __future__ import annotations

import math

from ...ir import dtypes

__all__ = [
    "__array_api_version__",
    "bool",
    "complex64",
    "complex128",
    "e",
    "float16",
    "float32",
    "float64",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "nan",
    "newaxis",
    "pi",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]

bool = dtypes.BOOL
int8 = dtypes.I8
int16 = dtypes.I16
int32 = dtypes.I32
int64 = dtypes.I64
uint8 = dtypes.U8
uint16 = dtypes.U16
uint32 = dtypes.U32
uint64 = dtypes.U64
float16 = dtypes.F16
float32 = dtypes.F32
float64 = dtypes.F64
complex64 = dtypes.C64
complex128 = dtypes.C128

e, inf, nan, pi = math.e, math.inf, math.nan, math.pi
newaxis = None

__array_api_version__ = "2024.12"
