"""Numbers, names and ops as a reader wants them."""

from __future__ import annotations

import os

from ...ir import dtypes
from ...ir.definition import Trait
from ...ir.errors import Location
from ...ir.graph import Operation
from ...ir.types import TensorType
from ..kernel_ir.nodes import Buffer
from ..kernel_ir.text import counted


def amount(size: int) -> str:
    """A number of bytes."""
    for unit, scale in (("TB", 10**12), ("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            tenths = (10 * size + scale // 2) // scale
            return f"{tenths // 10}.{tenths % 10} {unit}"
    return counted(size, "byte")


def op_name(op: Operation) -> str:
    if "dtype" in op.attributes:
        return f"{op.name} to {dtypes.name(op['dtype'])}"
    if op.has(Trait.LOOP):
        return f"{op.name} loop"
    if op.name in ("map", "reduce"):  # Users know these only by their functions.
        return str(op["fn"])
    return f"{op.name} {op['fn']}" if "fn" in op.attributes else op.name


def type_of(buffer: Buffer) -> str:
    return str(TensorType(buffer.dtype, buffer.shape, buffer.kind == "scalar"))


def printable(text: str) -> str:
    """Text that can neither steer a terminal nor be illegal in XML."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def shortened(text: str, length: int) -> str:
    text = printable(text)
    return text if len(text) <= length else f"{text[: length - 3]}..."


def place_of(at: Location | None) -> str:
    return f"{os.path.basename(at.file)}:{at.line}" if at else "?"
