"""MLIR's spelling of constant tensors: `dense<[1.0, 2.0]> : tensor<2xf32>`. Every bit survives."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import dtypes
from .dtypes import BOOL, DType

_LISTED = 32


def text(array: NDArray[Any]) -> str:
    if array.size > _LISTED and array.dtype != BOOL:
        body = f'"0x{array.tobytes().hex().upper()}"'
    else:
        body = _nested(array) if array.size else ""
    element = {"b": "i1", "u": f"ui{array.itemsize * 8}"}.get(array.dtype.kind)
    sizes = "".join(f"{size}x" for size in array.shape)
    return f"dense<{body}> : tensor<{sizes}{element or dtypes.name(array.dtype)}>"


def _nested(array: Any) -> str:
    if array.ndim:
        return f"[{', '.join(map(_nested, array))}]"
    if array.dtype.kind != "f":
        return str(array.item()).lower()
    if not np.isfinite(array):
        return f"0x{array.view(f'u{array.itemsize}').item():X}"
    for spelling in (str(array[()]), repr(array.item())):
        if array.dtype.type(float(spelling)) == array:
            break
    return spelling if "." in spelling else spelling.replace("e", ".0e")


def parse(elements: list[str], type: str) -> NDArray[Any]:
    """The array whose element tokens are `elements`, and whose type is such as `2x3xf32`."""
    *sizes, element = type.split("x")
    dtype = BOOL if element == "i1" else dtypes.parse(element.replace("ui", "u"))
    shape = tuple(map(int, sizes))
    count = math.prod(shape)
    if elements and elements[0].startswith('"0x'):
        flat = np.frombuffer(bytes.fromhex(elements[0][3:-1]), np.uint8)
        if dtype == BOOL and flat.size != count:
            flat = np.unpackbits(flat, bitorder="little")[:count]
        flat = flat != 0 if dtype == BOOL else flat.view(dtype)
    else:
        flat = np.array([_number(token, dtype) for token in elements], dtype)
    if flat.size not in (1, count):
        raise ValueError(f"tensor<{type}> needs {count} elements, got {flat.size}")
    return np.resize(flat, shape)


def _number(token: str, dtype: DType) -> Any:
    if dtype == BOOL:
        return token == "true" or (token != "false" and int(token) != 0)
    if dtype.kind != "f":
        return int(token, 0)
    if token.startswith("0x"):
        return np.array(int(token, 16), f"u{dtype.itemsize}").view(dtype)
    return float(token)
