"""One kernel as it is being written: its lines, and the parameters that they have asked for."""

from __future__ import annotations

from typing import NamedTuple

from ...ir import dtypes
from ...ir.dtypes import BOOL, U8, DType
from ...ir.expr import Size, Symbol
from ..kernel_ir.nodes import Buffer
from .geometry import BLOCK, KERNEL_NAME
from .writer import Writer


class DeviceKernel(NamedTuple):
    source: str
    #: What the host passes: a buffer's address, a scalar argument's value, or a size.
    arguments: list[Buffer | Size]
    blocks: Size
    #: The elements in a thread's widest vector.
    width: int = 1
    #: The threads of a block.
    block: int = BLOCK


class Source(Writer):
    def __init__(self) -> None:
        super().__init__()
        self._parameters: dict[Buffer | Size, str] = {}

    def parameter(self, x: Buffer | Size, hint: str = "size") -> str:
        """The host computes whatever is the same for all threads. A constant wraps to 64 bits."""
        if isinstance(x, int):
            return str((x + 2**63) % 2**64 - 2**63)
        if x not in self._parameters:
            own = x.name if isinstance(x, Buffer) else x.text if isinstance(x, Symbol) else hint
            self._parameters[x] = self.name(own)
        return self._parameters[x]

    def finish(self, blocks: Size, width: int = 1, block: int = BLOCK) -> DeviceKernel:
        listed = (f'{name}: "{_annotation(x)}"' for x, name in self._parameters.items())
        source = "\n".join([f"def {KERNEL_NAME}({', '.join(listed)}):", *self.lines, ""])
        return DeviceKernel(source, list(self._parameters), blocks, width, block)


def in_memory(dtype: DType) -> DType:
    return U8 if dtype == BOOL else dtype


def _annotation(x: Buffer | Size) -> str:
    if not isinstance(x, Buffer):
        return "i64"
    return dtypes.name(in_memory(x.dtype)) + "*" * (x.kind != "scalar")
