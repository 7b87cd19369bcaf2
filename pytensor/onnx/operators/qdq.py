"""A product of two dequantised tensors is that of their bytes, times their scales."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ....ir.dtypes import F32, I8, U8
from ....ir.expr import Size, bounds, product
from ...core.array import Array
from ...core.operands import as_axis, converted
from ...functions.manipulation import reshape
from .axes import along
from .products import gemm_of
from .quantised import conv_integer, matmul_integer, spread

#: No sum of so many products of two differences of bytes overflows i32.
_DEEPEST = 1 << 15


class _Bytes(NamedTuple):
    """What DequantizeLinear was given."""

    steps: Array
    scale: Array
    zero: Array | None
    #: The one along which its scale changes, if any.
    axis: int | None

    def transposed(self, flag: int) -> _Bytes:
        axis = None if self.axis is None else self.steps.ndim - 1 - self.axis
        return self._replace(steps=self.steps.T, axis=axis) if flag else self


class Dequantised:
    """The tensors of one run of a model that came from bytes."""

    def __init__(self) -> None:
        #: By the tensor's identity, which lasts as it is held too.
        self._sources: dict[int, tuple[Array, _Bytes]] = {}

    def note(
        self, real: Array, steps: Array, scale: Array, zero: Array | None = None, **attributes: Any
    ) -> None:
        """The result of a DequantizeLinear, with what that was given."""
        are_plain = real.dtype == scale.dtype == F32 and not attributes.get("block_size")
        if are_plain and steps.dtype in (I8, U8) and (zero is None or zero._shape == scale._shape):
            is_single = scale._shape in ((), (1,))
            axis = None if is_single else as_axis(attributes.get("axis", 1), steps.ndim)
            self._sources[id(real)] = real, _Bytes(steps, scale, zero, axis)

    def product(
        self, kind: str, inputs: Sequence[Any], attributes: Mapping[str, Any]
    ) -> Array | None:
        """The result of a node, if it is such a product."""
        if kind not in _PRODUCTS or not all(id(x) in self._sources for x in inputs[:2]):
            return None
        a, b = (self._sources[id(x)][1] for x in inputs[:2])
        return _PRODUCTS[kind](a, b, *inputs[2:], **attributes) if a.axis is None else None


def _scaled(sums: Array, a: _Bytes, b: _Bytes, axis: int) -> Array:
    return converted(sums, F32) * (reshape(a.scale, ()) * spread(b.scale, sums, axis))


def _is_shallow(depth: Size) -> bool:
    return bounds(depth)[1] <= _DEEPEST


def _conv(x: _Bytes, w: _Bytes, bias: Array | None = None, **window: Any) -> Array | None:
    if w.axis not in (None, 0) or not _is_shallow(product(w.steps._shape[1:])):
        return None
    y = _scaled(conv_integer(x.steps, w.steps, x.zero, w.zero, **window), x, w, 1)
    return y if bias is None else y + along(bias, 1, y.ndim)


def _matmul(a: _Bytes, b: _Bytes) -> Array | None:
    rank = b.steps.ndim
    if rank < 2 or b.axis not in (None, rank - 1) or not _is_shallow(b.steps._shape[-2]):
        return None
    return _scaled(matmul_integer(a.steps, b.steps, a.zero, b.zero), a, b, -1)


def _gemm(
    a: _Bytes, b: _Bytes, c: Array | None = None, *, transA: int, transB: int, **factors: float
) -> Array | None:
    found = _matmul(a.transposed(transA), b.transposed(transB))
    return None if found is None else gemm_of(found, c, **factors)


_PRODUCTS: dict[str, Callable[..., Array | None]] = {
    "Conv": _conv,
    "MatMul": _matmul,
    "Gemm": _gemm,
}
