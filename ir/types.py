"""The one type of the tensor IR."""

from __future__ import annotations

from typing import NamedTuple

from . import dtypes
from .dtypes import DType
from .expr import symbol
from .shapes import Shape

#: The one size of a vector whose length is not part of its type. See `ops/growing.py`.
UNSIZED = symbol("?")


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape = ()
    #: An argument that the caller passes as a Python number. To ops it is a 0-d tensor.
    scalar: bool = False

    def __str__(self) -> str:
        """As in a signature: `f32[n, 768]`, `f32[]` or `f32`."""
        sizes = "" if self.scalar else f"[{', '.join(map(str, self.shape))}]"
        return dtypes.name(self.dtype) + sizes

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def is_unsized(self) -> bool:
        return self.shape == (UNSIZED,)
