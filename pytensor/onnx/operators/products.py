"""Matrix products and determinants."""

from __future__ import annotations

from ...core.array import Array
from ...from_numpy.einsum import einsum
from ...from_numpy.solving import det
from ...functions.products import matmul
from ..broadcasting import aligned, stretched
from .table import operator

operator("Det")(det)


@operator("MatMul")
def _matmul(a: Array, b: Array) -> Array:
    return matmul(*aligned(a, b, core=2))


@operator("Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
) -> Array:
    left, right = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    return gemm_of(matmul(left, right), c, alpha, beta)


def gemm_of(product: Array, c: Array | None, alpha: float, beta: float) -> Array:
    result = _scaled(product, alpha)
    if c is None or beta == 0:
        return result
    return result + _scaled(stretched(c, result._shape), beta)


def _scaled(x: Array, factor: float) -> Array:
    return x if factor == 1 else x * factor


@operator("Einsum")
def _einsum(*xs: Array, equation: str) -> Array:
    return einsum(equation, *xs)
