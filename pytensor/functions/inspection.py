"""Questions about dtypes and about this namespace, as the Array API standard asks them."""

from __future__ import annotations

from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from ...ir import dtypes
from ...ir.dtypes import F64, I64, DType
from ...ir.errors import DeviceError
from ...ir.shapes import MAX_RANK
from ..core.array import Array
from ..core.backend import on_device
from ..core.number import Number
from ..core.operands import promoted, promotes_as

__all__ = ["__array_namespace_info__", "can_cast", "finfo", "iinfo", "isdtype", "result_type"]

_KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}
_STANDARD = ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType


class IntegerInfo(NamedTuple):
    bits: int
    max: int
    min: int
    dtype: DType


def finfo(type: Any, /) -> FloatInfo:
    """The limits of a floating-point dtype, or of a tensor's; for a complex one, of each part."""
    dtype = _dtype_of(type)
    info = import_module("ml_dtypes" if dtypes.is_bfloat16(dtype) else "numpy").finfo(dtype)
    eps, greatest, least, smallest = map(
        float, (info.eps, info.max, info.min, info.smallest_normal)
    )
    return FloatInfo(info.bits, eps, greatest, least, smallest, info.dtype)


def iinfo(type: Any, /) -> IntegerInfo:
    """The limits of an integer dtype, or of a tensor's."""
    info = np.iinfo(_dtype_of(type))
    return IntegerInfo(info.bits, info.max, info.min, info.dtype)


def can_cast(from_: Any, to: Any, /) -> bool:
    """Whether promotion would take the dtype or tensor `from_` to the dtype `to`."""
    return promoted([_dtype_of(from_), dtypes.supported(to)]) == dtypes.supported(to)


def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that tensors, dtypes and Python numbers promote to."""
    if not arrays_and_dtypes:
        raise ValueError("result_type needs at least one tensor or dtype")
    is_weak = (
        isinstance(x, Number) or type(x) in (bool, int, float, complex) for x in arrays_and_dtypes
    )
    return promoted(
        [
            promotes_as(x) if weak else _dtype_of(x)
            for x, weak in zip(arrays_and_dtypes, is_weak, strict=True)
        ]
    )


def isdtype(dtype: Any, kind: Any) -> bool:
    """Whether `dtype` is a given dtype, of a kind such as "integral", or in a tuple of those."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, one) for one in kind)
    if not isinstance(kind, str):
        return bool(dtypes.supported(dtype) == np.dtype(kind))
    if kind not in _KINDS:
        raise ValueError(f"unknown kind of dtype {kind!r}; the kinds are {', '.join(_KINDS)}")
    return dtypes.kind(dtypes.supported(dtype)) in _KINDS[kind]


class __array_namespace_info__:
    """What this namespace supports."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> list[str]:
        from ...aot.cuda import driver

        try:
            return ["cpu", *(f"cuda:{number}" for number in range(driver.device_count()))]
        except DeviceError:
            return ["cpu"]

    def default_dtypes(self, *, device: Any = None) -> dict[str, DType]:
        on_device(device)
        defaults = {"real floating": F64, "complex floating": np.dtype(complex)}
        return defaults | {"integral": I64, "indexing": I64}

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes, which leaves out float16 and bfloat16."""
        on_device(device)
        listed = map(np.dtype, _STANDARD)
        return {dtype.name: dtype for dtype in listed if kind is None or isdtype(dtype, kind)}


def _dtype_of(x: Any) -> DType:
    return dtypes.supported(x.dtype if isinstance(x, Array | np.ndarray | np.generic) else x)
