"""Signatures such as `"f32[n, 768], f32[768], f32"`."""

from __future__ import annotations

import re

from . import dtypes
from .errors import located
from .expr import MAX_SIZE, Size, symbol
from .shapes import require_now, valid
from .types import TensorType

#: The most arguments that an op may take, and the most results that it may give.
MAX_OPERANDS = 256

_ENTRY = r"\s*(?:(?:np|numpy)\.)?([A-Za-z]\w*)\s*(?:\[([^\[\]]*)\])?\s*(?:,|$)"


def parse_signature(text: str) -> tuple[TensorType, ...]:
    """The type of each argument."""
    if not isinstance(text, str):
        raise TypeError(f'a signature is a string such as "f32[n, 3], f32", got {text!r}')
    types, rest = [], text.replace("\ufeff", " ").strip()
    try:
        while rest:
            if not (match := re.match(_ENTRY, rest)):
                raise ValueError(f"expected a type such as f32[n, 3] or f32 at {rest!r}")
            dtype, sizes = dtypes.parse(match[1]), match[2]
            types.append(TensorType(dtype, _shape(sizes or ""), scalar=sizes is None))
            rest = rest[match.end() :].lstrip()
    except (TypeError, ValueError) as error:
        raise located(error, f"in the signature {text!r}") from None
    return tuple(types)


def _shape(text: str) -> tuple[Size, ...]:
    entries = text.strip().removesuffix(",").split(",") if text.strip() else []
    return valid(require_now, tuple(_size(entry.strip()) for entry in entries))


def _size(text: str) -> Size:
    if text.isascii() and text.isidentifier():
        return symbol(text)
    if text.isascii() and text.isdigit() and len(text) < 100 and int(text) <= MAX_SIZE:
        return int(text)
    raise ValueError(f"a size is an ASCII name or a whole number up to 2**60, got {text!r}")
