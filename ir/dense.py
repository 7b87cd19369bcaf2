"""MLIR's spelling of constant tensors: `dense<[1.0, 2.0]> : tensor<2xf32>`. Every bit survives."""

from __future__ import annotations

import math
import re
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import blobs, dtypes
from .dtypes import BOOL, C64, C128, DType
from .limits import check_constant_bytes

#: An element's token, two joined by a comma, a string of hex digits, or a list in brackets.
Literal: TypeAlias = "str | list[Literal]"

_LISTED = 32
_ELEMENTS = {BOOL: "i1", C64: "complex<f32>", C128: "complex<f64>"}


def text(array: NDArray[Any]) -> str:
    if blobs.is_fill(array):
        body = _nested(array.flat[0])
    elif array.size > _LISTED and array.dtype != BOOL:
        body = f'"0x{array.tobytes().hex().upper()}"'
    else:
        body = _nested(array) if array.size else ""
    return f"dense<{body}> : {_type_text(array)}"


def reference(array: NDArray[Any]) -> str:
    """To a blob, by its name."""
    return f"dense_resource<{blobs.name_of(array)}> : {_type_text(array)}"


def _type_text(array: NDArray[Any]) -> str:
    element = _ELEMENTS.get(array.dtype) or dtypes.name(array.dtype).replace("u", "ui")
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{element}>"


def _nested(array: Any) -> str:
    if array.ndim:
        return f"[{', '.join(map(_nested, array))}]"
    if array.dtype.kind == "c":
        return f"({_nested(array.real)},{_nested(array.imag)})"
    if dtypes.kind(array.dtype) != "f":
        return str(array.item()).lower()
    if not np.isfinite(array):
        return f"0x{array.view(f'u{array.itemsize}').item():X}"
    for spelling in (repr(float(str(array[()]))), repr(float(array))):
        if array.dtype.type(float(spelling)) == array:
            break
    return spelling if "." in spelling else spelling.replace("e", ".0e")


def parse_type(type: str) -> tuple[DType, tuple[int, ...]]:
    """Such as `2x3xf32`."""
    *sizes, element = re.split(r"(?<!comple)x", type)
    element = next((dtype.name for dtype in _ELEMENTS if _ELEMENTS[dtype] == element), element)
    if not all(map(str.isdigit, sizes)) or not element.isidentifier():
        raise ValueError(f"expected a type such as tensor<2x3xf32>, got tensor<{type}>")
    return dtypes.supported(dtypes.parse(element.replace("ui", "u"))), tuple(map(int, sizes))


def parse(literal: Literal | None, type: str, taken: int) -> NDArray[Any]:
    """The array for what `dense<...>` holds, if anything.

    `taken` is the number of bytes in the constants before it.
    """
    dtype, shape = parse_type(type)
    count = math.prod(shape)
    check_constant_bytes(taken + count * dtype.itemsize)
    elements, nesting = ([], ()) if literal is None else _flattened(literal)
    if isinstance(literal, str) and literal.startswith('"0x'):
        flat = _from_hex(literal[3:-1], dtype, count)
    else:
        flat = np.array([_number(token, dtype) for token in elements], dtype)
    if flat.size != count and not (flat.size == 1 and not nesting):
        raise ValueError(f"tensor<{type}> needs {count} elements, got {flat.size}")
    if nesting and count and nesting != shape:
        raise ValueError(f"the elements of tensor<{type}> are nested in the shape {nesting}")
    array = flat.reshape(shape) if flat.size == count else np.broadcast_to(flat[0], shape)
    return array if blobs.is_fill(array) else array.copy()


def _flattened(literal: Literal) -> tuple[list[str], tuple[int, ...]]:
    """The tokens in order, and the shape that their brackets give."""
    if isinstance(literal, str):
        return [literal], ()
    parts = list(map(_flattened, literal))
    if len({shape for _, shape in parts}) > 1:
        raise ValueError("the rows of a dense tensor must have one length")
    return [x for tokens, _ in parts for x in tokens], (len(parts), *(parts[0][1] if parts else ()))


def _from_hex(digits: str, dtype: DType, count: int) -> NDArray[Any]:
    """MLIR packs eight bools into a byte, or gives each its own."""
    data = np.frombuffer(bytes.fromhex(digits), np.uint8)
    if dtype != BOOL:
        return data.view(dtype)
    packed = data.size == (count + 7) // 8 < count
    return (np.unpackbits(data, bitorder="little")[:count] if packed else data).astype(BOOL)


def _number(token: str, dtype: DType) -> Any:
    try:
        if dtype == BOOL:
            return {"true": True, "false": False, "1": True, "0": False}[token]
        if dtype.kind == "c":
            real, imag = (_number(part, dtypes.real_part(dtype)) for part in token.split(","))
            return np.stack([real, imag]).view(dtype)[0]
        if dtypes.kind(dtype) != "f":
            return dtype.type(int(token, 16 if "0x" in token else 10))
        if token.startswith("0x"):
            return np.array(int(token, 16), f"u{dtype.itemsize}").view(dtype)
        with np.errstate(over="ignore"):
            return dtype.type(float(token))
    except (KeyError, OverflowError, ValueError):
        raise ValueError(f"{token[:40]} is not a value of {dtypes.name(dtype)}") from None
