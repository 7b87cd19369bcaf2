"""Dtypes, which are NumPy's own objects, and constants."""

from __future__ import annotations

import math

from ...ir import dtypes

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
